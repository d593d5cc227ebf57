"""Each placement's report, as series."""

from collections.abc import Iterator
from typing import get_args

from msgspec import Struct, structs
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from denband.evaluation.intervals import Verdict
from denband.evaluation.report import Report


def lift_families(reports: dict[str, Report]) -> Iterator[Metric]:
    labels = ["placement", "period", "bound"]
    shadow = GaugeMetricFamily(
        "denband_shadow_lift", "The estimated gain in mean reward over the ranker.", labels=labels
    )
    rollout = GaugeMetricFamily("denband_rollout_lift", "The gain measured between a rollout's sides.", labels=labels)
    verdicts = GaugeMetricFamily(
        "denband_shadow_verdict", "1 for the report's verdict.", labels=["placement", "period", "verdict"]
    )
    relative = GaugeMetricFamily(
        "denband_lift_ratio", "The lift behind the verdict, as a share of the ranker's reward.", labels=labels
    )
    by_rollout = GaugeMetricFamily(
        "denband_verdict_by_rollout", "1 if the rollout decides the verdict, 0 if the shadow.", labels=labels[:2]
    )
    of_events = GaugeMetricFamily(
        "denband_event_lift", "The gain in one event's mean reward.", labels=["placement", "event", "bound"]
    )
    for placement, overall in sorted(reports.items()):
        for event, found in overall.events.items():
            _add_bounds(of_events, [placement, event], found.deciding_lift)
        for period, findings in (("all", overall), ("recent", overall.recent)):
            for verdict in get_args(Verdict):
                verdicts.add_metric([placement, period, verdict], verdict == findings.verdict)
            by_rollout.add_metric([placement, period], findings.basis == "rollout")
            _add_bounds(relative, [placement, period], findings.relative_lift)
            _add_bounds(shadow, [placement, period], findings.lift)
            if findings.rollout:
                _add_bounds(rollout, [placement, period], findings.rollout.lift)
    yield from (shadow, rollout, relative, verdicts, by_rollout, of_events)


def _add_bounds(family: GaugeMetricFamily, labels: list[str], lift: Struct | None) -> None:
    if lift is not None:
        for bound, value in structs.asdict(lift).items():
            family.add_metric([*labels, bound], value)
