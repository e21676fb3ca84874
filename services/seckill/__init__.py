"""The Seckill services."""
