"""Starts one process: python -m seckill ROLE. This is the only place where services are put together."""

import argparse
from functools import partial
from importlib import import_module

from seckill.runtime.process import run_process

ROLES = {
    "gateway": "seckill.gateway.main",
    "inventory": "seckill.inventory.main",
    "order": "seckill.order_process",
    "worker": "seckill.order.worker",
    "image": "seckill.image.main",
    "migrate": "seckill.migrations.main",
}
WRITE_TO_DATABASE = ("order", "worker")

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m seckill", description="Settings come from SECKILL_* variables.")
    parser.add_argument("role", choices=ROLES)
    role = parser.parse_args().role
    main = import_module(ROLES[role]).main
    if role in WRITE_TO_DATABASE:
        from seckill.migrations.owner_guard import run_as_owner  # the other roles never load SQLAlchemy

        main = partial(run_as_owner, main)
    run_process(role, main)
