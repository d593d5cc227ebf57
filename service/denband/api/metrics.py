"""/metrics."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from denband.api.openapi import described
from denband.api.routes import Serving
from denband.serving.records import Summary

router = APIRouter()


class GroupMetrics(Collector):
    """Read from the store, so every worker gives the same."""

    def __init__(self, summaries: list[Summary]) -> None:
        self._summaries = summaries

    def collect(self) -> Iterator[Metric]:
        labels = ["placement", "group"]
        changes = CounterMetricFamily("denband_change_points", "Changes of taste announced.", labels=labels)
        last = GaugeMetricFamily("denband_last_change_timestamp_seconds", "When the last was.", labels=labels)
        experts = GaugeMetricFamily("denband_experts", "Experts in the ensemble.", labels=labels)
        for summary in self._summaries:
            values = [summary.placement, summary.group]
            changes.add_metric(values, summary.changes)
            last.add_metric(values, summary.last_change_time)
            experts.add_metric(values, len(summary.experts))
        yield from (changes, last, experts)


def observe(route: str, status: int, seconds: float) -> None:
    """The gate calls this for each request."""


@router.get(
    "/metrics", tags=["health"], response_class=Response, **described(other={200: {"content": {"text/plain": {}}}})
)
async def metrics(service: Serving) -> Response:
    """Prometheus text."""
    registry = CollectorRegistry()
    registry.register(GroupMetrics(await service.inspector.summaries()))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
