"""Each placement's shadow report, as series."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from msgspec import Struct, structs
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from denband.api.metrics.cardinality import GroupsByPlacement
from denband.errors import DenbandError
from denband.evaluation.intervals import Verdict
from denband.evaluation.report import Report
from denband.serving.service import Service
from denband.serving.state.metrics import MergedReports, read_reports, write_reports

# A scrape merges up to this many groups' sums itself. More are merged in the background.
GROUPS_AT_ONCE = 100
FRESH_SECONDS = 60


class Lifts:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._merging: asyncio.Task[None] | None = None

    async def reports(self, groups: GroupsByPlacement) -> dict[str, Report]:
        shadowed = {name: [summary for summary in summaries if summary.in_shadow] for name, summaries in groups.items()}
        if sum(map(len, shadowed.values())) <= GROUPS_AT_ONCE:
            return await self._merge(shadowed)
        # The result goes through the store, so that a worker that is seldom scraped is no further behind.
        merged = await read_reports(self._service.store)
        if time.time() - merged.time > FRESH_SECONDS and (self._merging is None or self._merging.done()):
            self._merging = asyncio.create_task(self._merge_and_share(shadowed))
        return merged.reports

    def close(self) -> None:
        if self._merging:
            self._merging.cancel()

    async def _merge(self, shadowed: GroupsByPlacement) -> dict[str, Report]:
        report = self._service.inspector.report
        return {name: await report(summaries, by_group=False) for name, summaries in shadowed.items() if summaries}

    async def _merge_and_share(self, shadowed: GroupsByPlacement) -> None:
        with suppress(DenbandError):
            reports = await self._merge(shadowed)
            await write_reports(self._service.store, MergedReports(time.time(), reports))


def lift_families(reports: dict[str, Report]) -> Iterator[Metric]:
    labels = ["placement", "period", "bound"]
    shadow = GaugeMetricFamily(
        "denband_shadow_lift", "The estimated gain in mean reward over the ranker.", labels=labels
    )
    rollout = GaugeMetricFamily("denband_rollout_lift", "The gain measured between a rollout's sides.", labels=labels)
    verdicts = GaugeMetricFamily(
        "denband_shadow_verdict", "1 for the report's verdict.", labels=["placement", "period", "verdict"]
    )
    for placement, overall in sorted(reports.items()):
        for period, findings in (("all", overall), ("recent", overall.recent)):
            for verdict in get_args(Verdict):
                verdicts.add_metric([placement, period, verdict], verdict == findings.verdict)
            _add_bounds(shadow, [placement, period], findings.lift)
            if findings.rollout:
                _add_bounds(rollout, [placement, period], findings.rollout.lift)
    yield from (shadow, rollout, verdicts)


def _add_bounds(family: GaugeMetricFamily, labels: list[str], lift: Struct | None) -> None:
    if lift is not None:
        for bound, value in structs.asdict(lift).items():
            family.add_metric([*labels, bound], value)
