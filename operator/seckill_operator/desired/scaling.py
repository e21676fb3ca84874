"""How many workers an event should have, as a pure function of its spec and its recent backlog.

A worker costs a process and database connections, and each one that joins makes the others rebalance. So a rise
needs several readings that agree, and a fall needs a calm minute and takes one worker at a time.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from seckill_operator.desired.spec import Spec

HISTORY_S = 60
STEP_DOWN_EVERY_S = 30
# About how long a new pod takes to store its first order.
LOOK_AHEAD_S = 10
LEVEL_READINGS = 3
TREND_READINGS = 5
# With no worker the order service stores the backlog, seconds late. That suits a stray order and not a steady flow.
STEADY_FLOW_S = 30
# Orders spend about this long in a fetch and a transaction, however many workers there are.
IN_TRANSIT_S = 0.5


class Reading(NamedTuple):
    at_s: float
    backlog: int
    stored: int


def next_replicas(spec: Spec, *, now_ms: float, current: int, unchanged_s: float, readings: Sequence[Reading]) -> int:
    """`readings` are the latest unbroken run, oldest first, and empty while the backlog is unknown."""
    workers, live = spec.workers, spec.is_live(now_ms)
    if not readings:
        wanted = current
    elif not live and readings[-1].backlog == 0:
        wanted = 0
    elif (needed := _needed(readings, workers.target_backlog)) > current:
        wanted = needed
    elif unchanged_s >= STEP_DOWN_EVERY_S and _can_spare_one(readings, current, workers.target_backlog):
        wanted = current - 1
    else:
        wanted = current
    floor = workers.min if live or (readings and readings[-1].backlog) else 0
    return min(max(wanted, floor), workers.max, spec.event.partitions)


def _needed(readings: Sequence[Reading], target: int) -> int:
    if len(readings) < LEVEL_READINGS:
        return 0
    recent = readings[-LEVEL_READINGS:]
    in_transit = IN_TRANSIT_S * max(0, *((b.stored - a.stored) / (b.at_s - a.at_s) for a, b in pairwise(recent)))
    level, latest = min(reading.backlog for reading in recent) - in_transit, readings[-1].backlog - in_transit
    expected = level
    rates = [(b.backlog - a.backlog) / (b.at_s - a.at_s) for a, b in pairwise(readings[-TREND_READINGS:])]
    if len(readings) >= TREND_READINGS and min(rates) > 0 and latest > target / 2:
        expected = latest + min(rates) * LOOK_AHEAD_S
    elif max(rates) < 0:
        expected = latest + max(rates) * LOOK_AHEAD_S
    if expected > target:
        return ceil(expected / target)
    flow = _last(readings, STEADY_FLOW_S)
    return 1 if flow and all(reading.backlog for reading in flow) else 0


def _can_spare_one(readings: Sequence[Reading], current: int, target: int) -> bool:
    calm = _last(readings, HISTORY_S)
    return current > 0 and bool(calm) and max(reading.backlog for reading in calm) <= (current - 1) * target


def _last(readings: Sequence[Reading], seconds: float) -> list[Reading]:
    """Empty unless the readings reach that far back."""
    since = readings[-1].at_s - seconds
    return [reading for reading in readings if reading.at_s >= since] if readings[0].at_s <= since else []
