"""Each placement's shadow report, as series."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from msgspec import Struct, structs
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from denband.api.metrics.roster import Census
from denband.errors import DenbandError, UnreadableStateError
from denband.evaluation.intervals import Verdict
from denband.evaluation.report import Report
from denband.serving.service import Service
from denband.serving.state.keys import METRICS_REPORTS
from denband.store import codec
from denband.store.operations import get, put

# A scrape merges up to this many groups' sums itself. More are merged in the background.
GROUPS_AT_ONCE = 100
FRESH_SECONDS = 60


class Merged(Struct):
    time: float = 0.0
    reports: dict[str, Report] = {}


class Lifts:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._merging: asyncio.Task[None] | None = None

    async def reports(self, census: Census) -> dict[str, Report]:
        shadowed = {name: [summary for summary in summaries if summary.in_shadow] for name, summaries in census.items()}
        if sum(map(len, shadowed.values())) <= GROUPS_AT_ONCE:
            return await self._merge(shadowed)
        # The result goes through the store, so that a worker that is seldom scraped is no further behind.
        (stored,) = await self._service.store.read(get(METRICS_REPORTS))
        merged = Merged()
        with suppress(UnreadableStateError):
            merged = codec.decode(stored or b"", Merged)
        if time.time() - merged.time > FRESH_SECONDS and (self._merging is None or self._merging.done()):
            self._merging = asyncio.create_task(self._merge_and_share(shadowed))
        return merged.reports

    def close(self) -> None:
        if self._merging:
            self._merging.cancel()

    async def _merge(self, shadowed: Census) -> dict[str, Report]:
        report = self._service.inspector.report
        return {name: await report(summaries, by_group=False) for name, summaries in shadowed.items() if summaries}

    async def _merge_and_share(self, shadowed: Census) -> None:
        with suppress(DenbandError):
            reports = await self._merge(shadowed)
            await self._service.store.run([put(METRICS_REPORTS, codec.encode(Merged(time.time(), reports)))])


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
            for family, lift in ((shadow, findings.lift), (rollout, findings.rollout and findings.rollout.lift)):
                for bound, value in structs.asdict(lift).items() if lift else ():
                    family.add_metric([placement, period, bound], value)
    yield from (shadow, rollout, verdicts)
