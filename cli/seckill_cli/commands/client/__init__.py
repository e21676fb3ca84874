"""The commands that work on a running Seckill, wherever it is."""
