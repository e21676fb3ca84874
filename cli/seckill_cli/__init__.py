"""The `seckill` command and the local stack."""
