"""Visits the groups that have news or a window ending. Idle groups are on no schedule and cost nothing."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from math import inf

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.pacing import cancel_all
from denband.serving.state import schedule
from denband.serving.state.keys import group_keys
from denband.serving.state.schedule import appointment, group_of
from denband.serving.train.learner import Learner
from denband.store.interface import Store

MOST_DUE = 512
# A visit that is cut short, even by kill -9, is made again after this long.
RETRY_SECONDS = 2.0
DAMAGED_RETRY_SECONDS = 30.0
# Few visits at once keep pages' latency low. A long list gets more, as far as it needs them to keep up with the pages.
FEWEST_AT_ONCE = 3
PAGES_A_SECOND_FOR_ONE_MORE = 100
MOST_WAVES = 16
USUAL_AT_ONCE = 6
# A visit that takes longer than this goes on outside the rounds, so that other groups do not wait for it.
LONG_VISIT_SECONDS = 0.25
# Each has an ensemble in memory.
MOST_LONG_VISITS = 64

# When each group that was visited is due again: 0 at once, None never.
NextDue = dict[bytes, float | None]


@dataclass(slots=True)
class _Visiting:
    """What one of a round's tasks is doing."""

    group: bytes = b""
    # When its visit began, if it is making one.
    since: float = inf
    is_long: bool = False


class Scheduler:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        # The appointment that this worker last made for each group, to withdraw it on an earlier visit.
        self._booked: dict[bytes, bytes] = {}
        self._partitions: list[int] = []
        self._tasks: dict[asyncio.Task[None], _Visiting] = {}
        # When the long visits that are under way began, by group.
        self.long_visits: dict[bytes, float] = {}

    async def aclose(self) -> None:
        await cancel_all(self._tasks)

    async def round(self, partitions: list[int], pages_a_second: float = 0.0) -> bool:
        """Visit every group that is due. True if more is due at once."""
        if partitions != self._partitions:
            # Nothing else would remove the groups that have gone to another worker.
            self._partitions, self._booked = partitions, {}
        now = time.time()
        due, failure = await self._read_due(partitions, now)
        retries = await asyncio.gather(*(self._put_off(partition, due[partition], now) for partition in due))
        groups = [group_of(retry) for of_partition in retries for retry in of_partition]
        needed = FEWEST_AT_ONCE + int(pages_a_second / PAGES_A_SECOND_FOR_ONE_MORE)
        next_due = await self._visit_all(groups, min(max(USUAL_AT_ONCE, len(groups) // MOST_WAVES), needed))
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

    async def _visit_all(self, groups: list[bytes], at_once: int) -> NextDue:
        """A group whose visit is still going on is left out, and so keeps its retry."""
        next_due: NextDue = {}
        queue = deque(group for group in groups if group not in self.long_visits)
        active: set[asyncio.Task[None]] = set()
        while queue or active:
            active |= {self._start(queue, next_due) for _ in range(min(len(queue), at_once - len(active)))}
            finished, active = await asyncio.wait(active, timeout=LONG_VISIT_SECONDS)
            for task in finished:
                task.result()
            active = {task for task in active if not self._let_go(task)}
        return next_due

    def _start(self, queue: deque[bytes], next_due: NextDue) -> asyncio.Task[None]:
        visiting = _Visiting()
        task = asyncio.create_task(self._visit_each(queue, next_due, visiting))
        self._tasks[task] = visiting
        task.add_done_callback(self._tasks.pop)
        return task

    def _let_go(self, task: asyncio.Task[None]) -> bool:
        """Whether the task's visit is long, and the round may leave it behind."""
        visiting = self._tasks[task]
        if time.time() - visiting.since >= LONG_VISIT_SECONDS and len(self.long_visits) < MOST_LONG_VISITS:
            visiting.is_long = True
            self.long_visits[visiting.group] = visiting.since
        return visiting.is_long

    async def _visit_each(self, queue: deque[bytes], next_due: NextDue, visiting: _Visiting) -> None:
        while queue and not visiting.is_long:
            group = visiting.group = queue.popleft()
            visiting.since = time.time()
            try:
                next_due[group] = await self._visit(group, visiting)
            except UnavailableError:
                continue
            except UnreadableStateError:
                next_due[group] = time.time() + DAMAGED_RETRY_SECONDS
            if queue:
                await self._learner.turn.give_way()

    async def _visit(self, group: bytes, visiting: _Visiting) -> float | None:
        """When the group is due again."""
        keys = group_keys(group)
        try:
            position = await self._learner.visit(keys)
        finally:
            if visiting.is_long:
                del self.long_visits[group]
            visiting.since = inf
        if visiting.is_long:
            # Rounds have skipped the group, and left it a retry. News that came meanwhile should not wait for that.
            await self._store.run(schedule.wake_even_if_full(keys))
        return position.due if position else None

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
