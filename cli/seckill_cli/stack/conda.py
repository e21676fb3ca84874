"""Installs packages from conda-forge: conda.py NAME PREFIX SPEC... On failure, its output is the reason.

rattler's native threads cannot be stopped, and crash an interpreter that shuts down while they still call into it. So
rattler runs only in this process, which skips the shutdown. `make` runs it before Seckill can be imported.
"""

import asyncio
import os
import sys

import rattler


async def install(name: str, prefix: str, *specs: str) -> None:
    print(f"Looking up {name}", file=sys.stderr)
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    size_mb = sum(record.size or 0 for record in records) / 1e6
    print(f"Installing {name} ({size_mb:.0f} MB, once) into {prefix}", file=sys.stderr)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except BaseException as error:  # rattler's errors share no base class, and Ctrl-C must skip the shutdown too.
        print(str(error) or type(error).__name__, flush=True)
        os._exit(1)
    os._exit(0)
