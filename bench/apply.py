"""How long `kubectl apply` takes to become Ready, for one event, for an edit and for many events at once."""

import json
import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import click

from bench.support.sales import PATIENCE_S, stack_process, wait_until
from seckill_cli.client.shop import Shop

READY = '.status.conditions[?(@.type=="Ready")]'
WATCH_LINE = "{.metadata.name} {.metadata.generation} {" + READY + ".observedGeneration} {" + READY + '.status}{"\\n"}'


@contextmanager
def event_names(count: int) -> Iterator[list[str]]:
    """Deletes the events afterwards, and keeps their clean-up out of the next measurement."""
    names, shop = [f"bench-{uuid.uuid4().hex[:8]}" for _ in range(count)], Shop.from_environment()
    try:
        yield names
    finally:
        delete = ["kubectl", "delete", "--wait=false", "--ignore-not-found", "seckillevent", *names]
        subprocess.run(delete, check=True, stdout=subprocess.DEVNULL)
        wait_until(lambda: {sale["name"] for sale in shop.get("events")["events"]}.isdisjoint(names), "the clean-up", 1)


def apply_seconds(names: list[str], *, generation: int = 1, items: int = 1) -> float:
    """From starting kubectl until the last of these scheduled events is Ready. Each generation has another stock."""
    spec = {
        "startsAt": "2098-01-01T00:00:00Z",
        "endsAt": "2099-01-01T00:00:00Z",
        "items": [{"sku": f"shoe-{number}", "stock": 1000 * generation} for number in range(items)],
        "deletionPolicy": "Delete",
    }
    kind = {"apiVersion": "seckill.dev/v1alpha1", "kind": "SeckillEvent"}
    events = [{**kind, "metadata": {"name": name}, "spec": spec} for name in names]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": events})
    awaited = {f"{name} {generation} {generation} True" for name in names}
    watch = ["kubectl", "get", "seckillevents", "-w", f"--request-timeout={PATIENCE_S}s", f"-o=jsonpath={WATCH_LINE}"]
    started = time.monotonic()
    subprocess.run(["kubectl", "apply", "-f", "-"], input=manifest, text=True, check=True, stdout=subprocess.DEVNULL)
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watching:
        try:
            for line in watching.stdout or ():
                awaited.discard(line.strip())
                if not awaited:
                    return time.monotonic() - started
        finally:
            watching.kill()
    raise SystemExit(f"{len(awaited)} events did not become Ready.")


def one_event_seconds(rounds: int, items: int = 1) -> tuple[float, float]:
    """The medians for a new event, and for an edit of its stock."""
    with event_names(rounds) as names:
        created = [apply_seconds([name], items=items) for name in names]
        edited = [apply_seconds([name], items=items, generation=2) for name in names]
    return statistics.median(created), statistics.median(edited)


def many_events(count: int, idle_s: float) -> tuple[float, float]:
    """The seconds until all are Ready, and the share of a core that the operator then takes."""
    operator = stack_process("operator")
    with event_names(count) as names:
        seconds = apply_seconds(names)
        time.sleep(idle_s / 4)
        return seconds, operator.cpu_percent(idle_s) / 100


@click.command(help=__doc__)
@click.option("--events", default=100, show_default=True, help="Also measured with a tenth as many.")
@click.option("--rounds", default=5, show_default=True)
@click.option("--idle-s", default=10.0, show_default=True, help="How long to watch the idle operator's CPU.")
def main(events: int, rounds: int, idle_s: float) -> None:
    for items in (1, 1000):
        created, edited = one_event_seconds(rounds, items)
        print(f"One event with {items:,} item(s): Ready after {created:.2f} s, an edit after {edited:.2f} s")
    for count in (max(1, events // 10), events):
        seconds, idle = many_events(count, idle_s)
        print(f"{count} events at once: Ready after {seconds:.2f} s; the idle operator takes {idle:.1%} of a core")


if __name__ == "__main__":
    main()
