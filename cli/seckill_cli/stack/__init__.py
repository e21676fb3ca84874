"""The local stack: real servers and Seckill's processes on loopback ports, with no root and no Docker."""
