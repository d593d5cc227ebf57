"""Totals over a placement's groups, at a cost that stays bounded however often they are asked for.

A few groups are added up on the spot. Many are added up in the background, and the total goes through the store, so
that every worker gives the same.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from heapq import nlargest
from typing import Generic, TypeVar

from denband.errors import DenbandError
from denband.evaluation.tally import DAY
from denband.serving import pacing
from denband.serving.state.keys import placement_id
from denband.serving.state.metrics import Total, TotalName, read_total, write_total
from denband.serving.state.summaries import Summary
from denband.store.interface import Store

GROUPS_AT_ONCE = 100
# A total is added up again once it is this many times as old as it took to make.
AGE_TO_COST = 20
# For a new total, before an older or a partial one is given.
PATIENCE_SECONDS = 0.3
# A guess at adding up one group, until that has been timed.
_GROUP_SECONDS = 1e-4
# In microseconds, for each group.
_RANKING_COST = 0.5

T = TypeVar("T")


class Totals(Generic[T]):
    def __init__(
        self, store: Store, name: TotalName, kind: type[T], add_up: Callable[[list[Summary]], Awaitable[T]]
    ) -> None:
        self._store, self._name, self._kind, self._add_up = store, name, kind, add_up
        self._adding: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def aclose(self) -> None:
        await pacing.cancel_all(self._adding.values())

    async def for_reader(self, placement: str, groups: list[Summary]) -> Total[T]:
        """Soon. Until many groups have first been added up, it is the total of the busiest."""
        if len(groups) > GROUPS_AT_ONCE:
            total = await self._stored(placement, groups, 0.0)
            adding = self._adding.get(placement)
            if adding and (total.seconds if total else len(groups) * _GROUP_SECONDS) < PATIENCE_SECONDS:
                await asyncio.wait([adding], timeout=PATIENCE_SECONDS)
                total = await read_total(self._store, self._name, placement_id(placement), self._kind)
            if total:
                return total
        total = await self._total(await busiest(groups, GROUPS_AT_ONCE))
        total.is_partial = len(groups) > GROUPS_AT_ONCE
        return total

    async def of_placements(self, groups: dict[str, list[Summary]], fresh_seconds: float) -> dict[str, T]:
        """Those that have groups. Among many groups, a total may be this old, and is left out until it is made."""
        groups = {placement: summaries for placement, summaries in groups.items() if summaries}
        if sum(map(len, groups.values())) <= GROUPS_AT_ONCE:
            return {placement: await self._add_up(summaries) for placement, summaries in groups.items()}
        totals = {name: await self._stored(name, summaries, fresh_seconds) for name, summaries in groups.items()}
        return {placement: total.value for placement, total in totals.items() if total}

    async def _stored(self, placement: str, groups: list[Summary], fresh_seconds: float) -> Total[T] | None:
        """Begins to make the next, if that is due."""
        total = await read_total(self._store, self._name, placement_id(placement), self._kind)
        is_due = total is None or time.time() - total.time > max(AGE_TO_COST * total.seconds, fresh_seconds)
        if is_due and placement not in self._adding:
            self._adding[placement] = asyncio.create_task(self._renew(placement, groups))
            self._adding[placement].add_done_callback(lambda _: self._adding.pop(placement))
        return total

    async def _renew(self, placement: str, groups: list[Summary]) -> None:
        async with self._one_at_a_time:
            with suppress(DenbandError):
                await write_total(self._store, self._name, placement_id(placement), await self._total(groups))

    async def _total(self, groups: list[Summary]) -> Total[T]:
        began = time.time()
        value = await self._add_up(groups)
        return Total(value, began, time.time() - began)


async def busiest(groups: list[Summary], most: int) -> list[Summary]:
    return await pacing.run(len(groups) * _RANKING_COST, by_traffic, groups, most)


def by_traffic(groups: list[Summary], most: int) -> list[Summary]:
    now = time.time()
    return nlargest(most, groups, key=lambda group: traffic(group, now))


def traffic(group: Summary, now: float) -> float:
    """Its rewards, halved for each day since the last."""
    return float(group.learned * 0.5 ** min((now - group.updated) / DAY, 500))
