"""How long `seckill orders export` takes, and the memory of each process that the orders pass through."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

from bench.support.sales import sold_out_sale, stack_process, wait_until


def export_figures(orders: int) -> tuple[float, dict[str, list[float]]]:
    """The seconds, and each process's resident megabytes over that time."""
    with sold_out_sale(orders) as event, TemporaryDirectory() as folder:
        path, started = Path(folder, "orders.csv"), time.monotonic()
        command = psutil.Popen(["seckill", "orders", "export", event, "--output", path])
        processes = {"command": command, "gateway": stack_process("gateway"), "order": stack_process("order")}
        megabytes: dict[str, list[float]] = {name: [] for name in processes}

        def has_ended() -> bool:
            for name, process in processes.items():
                with suppress(psutil.NoSuchProcess):
                    megabytes[name].append(process.memory_info().rss / 1e6)
            return command.poll() is not None

        wait_until(has_ended, "the export", 0.05)
        seconds = time.monotonic() - started
        if command.returncode or path.read_bytes().count(b"\n") != orders + 1:
            raise SystemExit("The export is not whole.")
    return seconds, megabytes


@click.command(help=__doc__)
@click.option("--orders", default=1_000_000, show_default=True)
def main(orders: int) -> None:
    seconds, megabytes = export_figures(orders)
    print(f"{orders:,} orders were exported in {seconds:.1f} s")
    for name, samples in megabytes.items():
        early = max(samples[: len(samples) // 4 + 1])
        print(f"{name}: at most {early:.0f} MB in the first quarter, and {max(samples):.0f} MB in all")


if __name__ == "__main__":
    main()
