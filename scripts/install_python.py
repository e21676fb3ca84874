"""Installs the image's version of Python into a folder, so that tests and benchmarks run on what is deployed."""

import asyncio
import sys

import rattler


async def main(folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["python=3.13"], virtual_packages=machine)
    await rattler.install(records, target_prefix=folder, show_progress=False)


asyncio.run(main(sys.argv[1]))
