"""python -m seckill_operator. Settings come from SECKILL_* variables."""

from seckill.runtime.process import run_process
from seckill_operator.main import main

if __name__ == "__main__":
    run_process("operator", main)
