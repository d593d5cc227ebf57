"""Visits the groups that have news or a window ending. Idle groups are on no agenda and cost nothing."""

import asyncio
import time
from collections.abc import Iterator

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.state.keys import AGENDAS, GROUP_ID_BYTES, appointment, group_keys
from denband.serving.train.learner import Learner
from denband.store.interface import Store
from denband.store.operations import add, members, remove

MOST_DUE = 512
# A visit that is cut short, even by kill -9, is made again after this long.
RETRY_SECONDS = 2.0
DAMAGED_RETRY_SECONDS = 30.0
# Few visits at once keep requests' latency low; a long list gets more, so that it ends.
FEWEST_AT_ONCE = 6
MOST_WAVES = 16


class Scheduler:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        # The appointment that this worker last made for each group, to withdraw it on an earlier visit.
        self._booked: dict[bytes, bytes] = {}
        self._partitions: list[int] = []

    async def round(self, partitions: list[int]) -> bool:
        """Visit every group that is due. True if more is due at once."""
        if partitions != self._partitions:
            # Nothing else would remove the groups that have gone to another worker.
            self._partitions, self._booked = partitions, {}
        now = time.time()
        horizon = appointment(b"", now)
        found = await asyncio.gather(
            *(self._store.read(members(AGENDAS[partition], b"", horizon, MOST_DUE)) for partition in partitions),
            return_exceptions=True,
        )
        due = {
            partition: outcome[0]
            for partition, outcome in zip(partitions, found, strict=True)
            if not isinstance(outcome, BaseException) and outcome[0]
        }
        claims = dict(zip(due, await asyncio.gather(*(self._claim(each, due[each], now) for each in due)), strict=True))
        groups = [claim[-GROUP_ID_BYTES:] for claimed in claims.values() for claim in claimed]
        next_due: dict[bytes, float | None] = {}
        queue = iter(groups)
        at_once = min(len(groups), max(FEWEST_AT_ONCE, len(groups) // MOST_WAVES))
        await asyncio.gather(*(self._visit_each(queue, next_due) for _ in range(at_once)))
        await asyncio.gather(*(self._release(partition, claimed, next_due) for partition, claimed in claims.items()))
        for outcome in found:
            if isinstance(outcome, BaseException):
                raise outcome
        return 0 in next_due.values() or any(len(appointments) == MOST_DUE for appointments in due.values())

    async def _claim(self, partition: int, appointments: list[bytes], now: float) -> list[bytes]:
        """Put the appointments off before the visit reads anything, so that later news makes a new one."""
        claims = list({appointment(member[-GROUP_ID_BYTES:], now + RETRY_SECONDS) for member in appointments})
        await self._store.run([remove(AGENDAS[partition], appointments), add(AGENDAS[partition], claims)])
        return claims

    async def _visit_each(self, groups: Iterator[bytes], next_due: dict[bytes, float | None]) -> None:
        for group in groups:
            try:
                joined = await self._learner.visit(group_keys(group))
                next_due[group] = joined.due if joined else None
            except UnavailableError:
                continue
            except UnreadableStateError:
                next_due[group] = time.time() + DAMAGED_RETRY_SECONDS

    async def _release(self, partition: int, claims: list[bytes], next_due: dict[bytes, float | None]) -> None:
        finished, booked = [], []
        for claim in claims:
            if (group := claim[-GROUP_ID_BYTES:]) not in next_due:
                continue
            finished.append(claim)
            if earlier := self._booked.pop(group, None):
                finished.append(earlier)
            if (due := next_due[group]) is not None:
                booked.append(appointment(group, due))
                if due:
                    self._booked[group] = booked[-1]
        if finished:
            agenda = AGENDAS[partition]
            await self._store.run([remove(agenda, finished), *([add(agenda, booked)] if booked else [])])
