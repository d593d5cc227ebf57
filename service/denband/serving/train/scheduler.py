"""Visits the groups that have news or a window ending. Idle groups are on no schedule and cost nothing."""

import asyncio
import time
from collections.abc import Iterator

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.state import schedule
from denband.serving.state.keys import group_keys
from denband.serving.state.schedule import appointment, group_of
from denband.serving.train.learner import Learner
from denband.store.interface import Store

MOST_DUE = 512
# A visit that is cut short, even by kill -9, is made again after this long.
RETRY_SECONDS = 2.0
DAMAGED_RETRY_SECONDS = 30.0
# Few visits at once keep requests' latency low; a long list gets more, so that it ends.
FEWEST_AT_ONCE = 6
MOST_WAVES = 16

# When each group that was visited is due again: 0 at once, None never.
NextDue = dict[bytes, float | None]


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
        due, failure = await self._read_due(partitions, now)
        retries = await asyncio.gather(*(self._put_off(partition, due[partition], now) for partition in due))
        next_due = await self._visit_all([group_of(retry) for of_partition in retries for retry in of_partition])
        await asyncio.gather(*(self._book(*each, next_due) for each in zip(due, retries, strict=True)))
        if failure:
            raise failure
        return 0 in next_due.values() or any(len(appointments) == MOST_DUE for appointments in due.values())

    async def _read_due(self, partitions: list[int], now: float) -> tuple[dict[int, list[bytes]], BaseException | None]:
        """The appointments by partition, and any error. A shard that is down must not hold up the others."""
        reads = (self._store.read(schedule.get_due(partition, now, MOST_DUE)) for partition in partitions)
        due, failure = {}, None
        for partition, outcome in zip(partitions, await asyncio.gather(*reads, return_exceptions=True), strict=True):
            if isinstance(outcome, BaseException):
                failure = outcome
            elif outcome[0]:
                due[partition] = outcome[0]
        return due, failure

    async def _put_off(self, partition: int, appointments: list[bytes], now: float) -> list[bytes]:
        """Turn appointments into retries before the visit reads anything, so that later news makes a new one."""
        retries = list({appointment(group_of(member), now + RETRY_SECONDS) for member in appointments})
        await self._store.run(schedule.replace(partition, appointments, retries))
        return retries

    async def _visit_all(self, groups: list[bytes]) -> NextDue:
        next_due: NextDue = {}
        queue = iter(groups)
        at_once = min(len(groups), max(FEWEST_AT_ONCE, len(groups) // MOST_WAVES))
        await asyncio.gather(*(self._visit_each(queue, next_due) for _ in range(at_once)))
        return next_due

    async def _visit_each(self, groups: Iterator[bytes], next_due: NextDue) -> None:
        for group in groups:
            try:
                position = await self._learner.visit(group_keys(group))
                next_due[group] = position.due if position else None
            except UnavailableError:
                continue
            except UnreadableStateError:
                next_due[group] = time.time() + DAMAGED_RETRY_SECONDS

    async def _book(self, partition: int, retries: list[bytes], next_due: NextDue) -> None:
        """Replace the retries of the visits that were finished with their next appointments."""
        withdrawn, booked = [], []
        for retry in retries:
            group = group_of(retry)
            if group not in next_due:
                continue
            withdrawn.append(retry)
            if earlier := self._booked.pop(group, None):
                withdrawn.append(earlier)
            due = next_due[group]
            if due is not None:
                booked.append(appointment(group, due))
            if due:
                self._booked[group] = booked[-1]
        if withdrawn:
            await self._store.run(schedule.replace(partition, withdrawn, booked))
