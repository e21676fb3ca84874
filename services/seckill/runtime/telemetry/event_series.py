"""A process outlives many sales, so the series of an event must end when the event does."""

from collections.abc import Container

from prometheus_client.metrics import MetricWrapperBase


def forget_other_events(existing: Container[str], *metrics: MetricWrapperBase) -> None:
    """For metrics whose label `event` or `queue` names an event."""
    for metric in metrics:
        samples = [sample for family in metric.collect() for sample in family.samples]
        named = {
            (label, each.labels[label]) for each in samples for label in ("event", "queue") if label in each.labels
        }
        for label, event in named:
            if event not in existing:
                metric.remove_by_labels({label: event})
