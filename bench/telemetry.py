"""What default telemetry adds to the servers' CPU for each request, with a collector running.

Two stacks take turns: one exports spans to Jaeger and is scraped by Prometheus, the other does neither. The figure is
the whole machine's CPU, so Jaeger and Prometheus are frozen during the other stack's turn, and count during their own.
"""

import os
import signal
import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from unittest.mock import patch

import click
import psutil

from bench.load import expect, purchase_path, rush, warm_up
from bench.sales import PLENTY, open_sale, own_stack, stack_processes, wait_until_stored

# Spans leave every 5 s by default. Sooner costs a little more, and puts the export inside the run that caused it.
OBSERVED = {"OTEL_BSP_SCHEDULE_DELAY": "1000"}


@dataclass
class Side:
    env: Mapping[str, str]
    event: str

    def cpu_us(self, seconds: float) -> float:
        with patch.dict(os.environ, self.env):
            result = expect(rush(purchase_path(self.event), duration=f"{seconds}s"), 202, 409)
            wait_until_stored(self.event)
        return float(result["server_cpu_us"])

    @contextmanager
    def without_observers(self) -> Iterator[None]:
        with patch.dict(os.environ, self.env):
            observers = [each for name, each in stack_processes().items() if name in ("jaeger", "prometheus")]
        try:
            _send(observers, signal.SIGSTOP)
            yield
        finally:
            _send(observers, signal.SIGCONT)


def _send(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def added_percents(plain: Side, observed: Side, pairs: int, seconds: float) -> list[float]:
    def without() -> float:
        with observed.without_observers():
            return plain.cpu_us(seconds)

    added = []
    for pair in range(pairs):
        if pair % 2:
            off, on = without(), observed.cpu_us(seconds)
        else:
            on, off = observed.cpu_us(seconds), without()
        added.append(100 * (on / off - 1))
        print(f"pair {pair + 1}: {off} µs without, {on} µs with, {added[-1]:+.1f}%", flush=True)
    return added


@click.command(help=__doc__)
@click.option("--pairs", default=10, show_default=True, type=click.IntRange(2))
@click.option("--seconds", default=3.0, show_default=True)
@click.option("--warm-up", "warm_up_s", default=15.0, show_default=True, help="Seconds of load that are not counted.")
@click.option("--stock", default=PLENTY, help="By default every request wins; 1000 measures a sold-out crowd.")
def main(pairs: int, seconds: float, warm_up_s: float, stock: int) -> None:
    sides = []
    with ExitStack() as cleanup:
        for settings in ({"OTEL_SDK_DISABLED": "true"}, OBSERVED):
            outer = dict(os.environ)
            cleanup.enter_context(own_stack(settings, observe=settings is OBSERVED))
            event = cleanup.enter_context(open_sale(stock, workers={"max": 1}))
            warm_up(event)
            sides.append(Side(dict(os.environ), event))
            sides[-1].cpu_us(warm_up_s)
            # The next stack must not inherit this one's variables.
            cleanup.enter_context(patch.dict(os.environ, outer, clear=True))
        added = added_percents(*sides, pairs, seconds)
    low, median, high = statistics.quantiles(added, method="inclusive")
    spread = f"quartiles {low:+.1f}% and {high:+.1f}%, range {min(added):+.1f}% to {max(added):+.1f}%"
    print(f"telemetry adds {median:+.1f}% to server_cpu_us: median of {pairs} pairs; {spread}")


if __name__ == "__main__":
    main()
