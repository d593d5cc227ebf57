"""Gathers the text of /metrics."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from denband.api.metrics.cardinality import read_groups_and_series
from denband.api.metrics.groups import group_families, placement_families
from denband.api.metrics.lifts import Lifts, lift_families
from denband.api.metrics.traffic import Traffic
from denband.errors import DenbandError
from denband.serving.service import Service

# Well inside Prometheus's own limit of ten seconds.
STORE_SECONDS = 3


@dataclass
class OneFamily(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


class Scraper:
    def __init__(self, service: Service, traffic: Traffic) -> None:
        self._service, self._traffic, self._lifts = service, traffic, Lifts(service)

    async def text(self) -> bytes:
        stored = await self._stored()
        up = GaugeMetricFamily("denband_store_up", "1 if the store answered this scrape.", stored is not None)
        writable = GaugeMetricFamily(
            "denband_store_writable",
            "1 if the store takes decisions and rewards. One that is full, or short of replicas, does not.",
            self._service.heartbeat.trouble is None,
        )
        parts = []
        for family in chain([up, writable], self._traffic.families(self._service), stored or ()):
            parts.append(generate_latest(OneFamily(family)))
            # Requests are served between families.
            await asyncio.sleep(0)
        return b"".join(parts)

    def close(self) -> None:
        self._lifts.close()

    async def _stored(self) -> Iterable[Metric] | None:
        """Nothing without the store: one worker's last reading may be below another's, and would count as a reset."""
        with suppress(DenbandError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                groups, series = await read_groups_and_series(self._service)
                reports = await self._lifts.reports(groups)
            return chain(
                group_families(groups, series), placement_families(groups, series, time.time()), lift_families(reports)
            )
        return None
