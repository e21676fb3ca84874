"""What default telemetry adds to the servers' CPU for each request, with a collector running.

Two stacks take turns: one exports spans to Jaeger and is scraped by Prometheus, the other does neither. The figure is
the whole machine's CPU, so Jaeger and Prometheus are frozen during the other stack's turn, and count during their own.
A shared machine's speed drifts by more than what is sought, so each side of a pair is the mean of interleaved turns.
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

from bench.support.load import expect, purchase_path, rush, warm_up
from bench.support.sales import PLENTY, open_sale, own_stack, stack_processes, wait_until_stored

# Spans leave every 5 s by default. Sooner costs a little more, and puts the export inside the run that caused it.
OBSERVED = {"OTEL_BSP_SCHEDULE_DELAY": "1000"}


@dataclass
class Side:
    env: Mapping[str, str]
    stock: int
    event: str = ""

    @contextmanager
    def new_sale(self) -> Iterator[None]:
        """A sale that grew all the while would add the noise of ever larger snapshots of Redis."""
        with patch.dict(os.environ, self.env), open_sale(self.stock, workers={"max": 1}) as self.event:
            warm_up(self.event)
            self.cpu_us(1)
            yield

    def cpu_us(self, seconds: float, conns: int = 256) -> float:
        with patch.dict(os.environ, self.env):
            result = expect(rush(purchase_path(self.event), duration=f"{seconds}s", conns=conns), 202, 409)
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


def added_percents(plain: Side, observed: Side, pairs: int, turns: int, seconds: float) -> list[float]:
    def without() -> float:
        with observed.without_observers():
            return plain.cpu_us(seconds)

    added = []
    for pair in range(pairs):
        offs, ons = [], []
        with observed.new_sale(), plain.new_sale():
            for turn in range(turns):
                if (pair + turn) % 2:
                    offs.append(without())
                    ons.append(observed.cpu_us(seconds))
                else:
                    ons.append(observed.cpu_us(seconds))
                    offs.append(without())
        off, on = statistics.mean(offs), statistics.mean(ons)
        added.append(100 * (on / off - 1))
        print(f"pair {pair + 1}: {off:.1f} µs without, {on:.1f} µs with, {added[-1]:+.1f}%", flush=True)
    return added


@click.command(help=__doc__)
@click.option("--pairs", default=10, show_default=True, type=click.IntRange(2))
@click.option("--turns", default=6, show_default=True, help="Of each side, in a pair.")
@click.option("--seconds", default=1.5, show_default=True, help="Of a turn.")
@click.option("--warm-up", "warm_up_s", default=60.0, show_default=True, help="Seconds of load that are not counted.")
@click.option("--stock", default=PLENTY, help="By default every request wins; 1000 measures a sold-out crowd.")
def main(pairs: int, turns: int, seconds: float, warm_up_s: float, stock: int) -> None:
    sides = []
    with ExitStack() as cleanup:
        for settings in ({"OTEL_SDK_DISABLED": "true"}, OBSERVED):
            outer = dict(os.environ)
            cleanup.enter_context(own_stack(settings, observe=settings is OBSERVED))
            sides.append(side := Side(dict(os.environ), stock))
            with side.new_sale():
                # Kafka's compiler counts requests, and few connections make the most of them.
                side.cpu_us(warm_up_s * 0.8, conns=4)
                side.cpu_us(warm_up_s * 0.2)
            # The next stack must not inherit this one's variables.
            cleanup.enter_context(patch.dict(os.environ, outer, clear=True))
        added = added_percents(*sides, pairs, turns, seconds)
    low, median, high = statistics.quantiles(added, method="inclusive")
    spread = f"quartiles {low:+.1f}% and {high:+.1f}%, range {min(added):+.1f}% to {max(added):+.1f}%"
    print(f"telemetry adds {median:+.1f}% to server_cpu_us: median of {pairs} pairs; {spread}")


if __name__ == "__main__":
    main()
