"""Gathers the text of /metrics."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from denband.api.metrics.arms import arm_families
from denband.api.metrics.cardinality import cost_of, read_groups_and_series
from denband.api.metrics.groups import group_families, placement_families
from denband.api.metrics.lifts import lift_families
from denband.api.metrics.traffic import Traffic
from denband.errors import DenbandError
from denband.serving import pacing
from denband.serving.service import Service

# Well inside Prometheus's own limit of ten seconds.
STORE_SECONDS = 3
# How old a total over many groups may be.
FRESH_SECONDS = 60
# In microseconds: of making a group's own series, and of writing a sample.
LABELLED_COST = 30
SAMPLE_COST = 5


@dataclass
class OneFamily(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


class Scraper:
    def __init__(self, service: Service, traffic: Traffic) -> None:
        self._service, self._traffic = service, traffic

    async def text(self) -> bytes:
        stored = await self._stored()
        up = GaugeMetricFamily("denband_store_up", "1 if the store answered this scrape.", stored is not None)
        writable = GaugeMetricFamily(
            "denband_store_writable",
            "1 if the store takes decisions and rewards. One that is full, or short of replicas, does not.",
            self._service.heartbeat.trouble is None,
        )
        families = [up, writable, *self._traffic.families(self._service), *(stored or ())]
        return await pacing.run(SAMPLE_COST * sum(len(family.samples) for family in families), _text, families)

    async def _stored(self) -> list[Metric] | None:
        """Nothing without the store: one worker's last reading may be below another's, and would count as a reset."""
        with suppress(DenbandError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                groups, series = await read_groups_and_series(self._service)
                shadowed = {name: [each for each in found if each.in_shadow] for name, found in groups.items()}
                reports = await self._service.inspector.reports.of_placements(shadowed, FRESH_SECONDS)
                arms = await self._service.standings.totals.of_placements(groups, FRESH_SECONDS)
            families = chain(
                group_families(groups, series),
                placement_families(groups, series, time.time()),
                lift_families(reports),
                arm_families(arms),
            )
            labelled = sum(len(each.labelled) for each in series.values())
            return await pacing.run(cost_of(groups) + LABELLED_COST * labelled, list, families)
        return None


def _text(families: list[Metric]) -> bytes:
    return b"".join(generate_latest(OneFamily(family)) for family in families)
