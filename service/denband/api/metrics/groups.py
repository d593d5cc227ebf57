"""Series about groups. They come from the store, so every worker of every replica gives the same."""

from collections.abc import Callable, Iterator

from msgspec import structs
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from denband.api.metrics.cardinality import OTHERS, GroupsByPlacement
from denband.serving.state.metrics import PlacementSeries, SeriesByPlacement
from denband.serving.state.summaries import Summary

RECENT_SECONDS = 900

Kind = type[CounterMetricFamily] | type[GaugeMetricFamily]

_OF_A_GROUP: list[tuple[Kind, str, str, Callable[[Summary], float]]] = [
    (CounterMetricFamily, "change_points", "Changes of taste announced.", lambda group: group.changes),
    (
        GaugeMetricFamily,
        "last_change_timestamp_seconds",
        "When the last change was announced; 0 before the first.",
        lambda group: group.last_change_time,
    ),
    (GaugeMetricFamily, "experts", "Experts in the ensemble.", lambda group: len(group.experts)),
    (CounterMetricFamily, "settled_decisions", "Decisions learned or dropped.", lambda group: group.settled),
    (CounterMetricFamily, "answered_decisions", "Settled decisions that got feedback.", lambda group: group.answered),
    (
        CounterMetricFamily,
        "prediction_squared_error",
        "Squared differences between rewards and their predictions.",
        lambda group: group.squared_error_sum,
    ),
    (
        GaugeMetricFamily,
        "top_arm_ratio",
        "The share of recent decisions that went to the most shown arm.",
        lambda group: group.concentration,
    ),
]


def group_families(groups: GroupsByPlacement, all_series: SeriesByPlacement) -> Iterator[Metric]:
    rows = [
        ([placement, summary.group], summary)
        for placement, series in sorted(all_series.items())
        for summary in _labelled(placement, series, groups.get(placement, []))
    ]
    for kind, name, meaning, value in _OF_A_GROUP:
        family = kind(f"denband_{name}", meaning, labels=["placement", "group"])
        for labels, summary in rows:
            family.add_metric(labels, value(summary))
        yield family
    rewards = SummaryMetricFamily("denband_reward", "Rewards learned.", labels=["placement", "group"])
    for labels, summary in rows:
        rewards.add_metric(labels, summary.learned, summary.reward_sum)
    yield rewards


def placement_families(groups: GroupsByPlacement, all_series: SeriesByPlacement, now: float) -> Iterator[Metric]:
    changes = CounterMetricFamily(
        "denband_placement_change_points", "Changes announced in all groups, forgotten ones too.", labels=["placement"]
    )
    for placement, series in sorted(all_series.items()):
        changes.add_metric([placement], series.changes)
    yield changes
    kinds: list[tuple[str, str, Callable[[Summary], bool]]] = [
        ("groups", "Groups.", lambda group: True),
        (
            "damaged_groups",
            "Groups that cannot learn, since their state is unreadable.",
            lambda group: bool(group.damage),
        ),
        (
            "recently_changed_groups",
            f"Groups that announced a change in the last {RECENT_SECONDS // 60} minutes.",
            lambda group: now - group.last_change_time < RECENT_SECONDS,
        ),
    ]
    for name, meaning, counts in kinds:
        family = GaugeMetricFamily(f"denband_{name}", meaning, labels=["placement"])
        for placement, summaries in sorted(groups.items()):
            family.add_metric([placement], sum(map(counts, summaries)))
        yield family


def _labelled(placement: str, series: PlacementSeries, summaries: list[Summary]) -> Iterator[Summary]:
    """The groups with series of their own, then one that stands for the others. Its gauges are their highest."""
    yield from (summary for summary in summaries if summary.group in series.labelled)
    if series.reported:
        others = [summary for summary in summaries if summary.group not in series.labelled]
        yield Summary(
            placement,
            OTHERS,
            policy="",
            changes=series.pooled_changes,
            last_change_time=max((summary.last_change_time for summary in others), default=0),
            experts=max((summary.experts for summary in others), key=len, default=[]),
            concentration=max((summary.concentration for summary in others), default=0),
            **structs.asdict(series.reported),
        )
