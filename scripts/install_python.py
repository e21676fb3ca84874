"""Installs conda-forge's Python, which is optimised like the image's: install_python.py VERSION FOLDER"""

import asyncio
import sys

import rattler


async def main(version: str, folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [f"python={version}"], virtual_packages=machine)
    await rattler.install(records, target_prefix=folder, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
