"""Gauges for each event, read from its resource at the scrape, so that they end when it does."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seckill_operator.desired.spec import time_ms
from seckill_operator.desired.status import is_ready
from seckill_operator.kube.informer import Informer


class EventGauges(Collector):
    def __init__(self, events: Informer) -> None:
        self._events = events

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"seckill_event_{name}", meaning, labels=["event", *labels])

        ready = family("ready", "1 while the condition Ready holds for the current generation.")
        starts = family("start_timestamp_seconds", "When the sale opens.")
        ends = family("end_timestamp_seconds", "When the sale closes.")
        phase = family("phase", "1, for the phase that the event is in.", "phase")
        workers = family("workers", "Worker replicas, wanted and ready.", "state")
        for name, resource in list(self._events.objects.items()):
            spec, status = resource["spec"], resource["status"]
            ready.add_metric([name], is_ready(resource))
            starts.add_metric([name], time_ms(spec["startsAt"]) / 1000)
            ends.add_metric([name], time_ms(spec["endsAt"]) / 1000)
            workers.add_metric([name, "wanted"], status.get("workers", 0))
            workers.add_metric([name, "ready"], status.get("readyWorkers", 0))
            if "phase" in status:
                phase.add_metric([name, status["phase"]], 1)
        yield from (ready, starts, ends, phase, workers)
