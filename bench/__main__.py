"""Runs benchmarks, all by default, on a throwaway stack. They need Go and a quiet machine; all take about an hour."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import click

from bench.support.load import YARDSTICK
from bench.support.sales import own_stack

_MODULES = sorted(
    {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - {"__main__", "support"}
)
COMMANDS = {"compare": [str(YARDSTICK / "compare")], **{name: ["-m", f"bench.{name}"] for name in _MODULES}}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(COMMANDS)))
def main(names: tuple[str, ...]) -> None:
    failed = []
    with own_stack():
        for name in names or COMMANDS:
            print(f"\n== {name}", flush=True)
            if subprocess.run([sys.executable, *COMMANDS[name]], check=False).returncode:
                failed.append(name)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


main()
