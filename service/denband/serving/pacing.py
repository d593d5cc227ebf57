"""The one way in which long work makes room for pages: `run`.

Work comes with an estimate of its cost, in microseconds. What is cheap runs on the event loop, and the rest in a
thread. There is a thread each for short requests, long requests and learning, so none of them queues behind another.
"""

import asyncio
import heapq
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from denband.serving.warming import until_compiled

T = TypeVar("T")
# Work in steps: a generator that yields the cost of each step just before it takes it.
Steps = Iterator[float]

MOST_INLINE_COST = 2_000
# A request's work up to this runs on the event loop too, one piece to a round. A thread would add half to its cost.
MOST_QUEUED_COST = 4_000
MOST_SHORT_COST = 25_000
# Of reading JSON, which is cheaper for numbers and dearer for names; and of packing or unpacking a stored record.
JSON_BYTE_COST = 0.03
RECORD_BYTE_COST = 0.002
TURN_SECONDS = 0.002
# A page takes several rounds of the event loop, so a job that gives way stays away for longer than one.
REST_SECONDS = 0.002
# One turn is at most about half of the event loop's time. A job that has shared it for this long needs one of its own.
SHARED_TURN_SECONDS = 0.2
# The event loop gives up the interpreter at every system call, and by default would wait 5 ms to get it back.
SWITCH_SECONDS = 0.00002
# How many groups, items or rewards go to the store at a time, so that a page's call is not kept behind them.
AT_ONCE = 16
_PAUSE_EVERY_SECONDS = 0.001
_PAUSE_SECONDS = 0.0003
_SORTED_AT_ONCE = 2_048
_SORTING_COST = 3


def _thread(name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"denband-{name}", sys.setswitchinterval, (SWITCH_SECONDS,))


_SHORT, _LONG, _LEARNING = _thread("short"), _thread("long"), _thread("learning")


@lru_cache(maxsize=1)
def _queue_of(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def run(cost: float, work: Callable[..., T], *arguments: Any, learning: bool = False) -> T:
    """Even a caller that is cancelled stays until the work has stopped, so a lock that it holds covers the work."""
    if cost <= MOST_INLINE_COST:
        return work(*arguments)
    if cost <= MOST_QUEUED_COST and not learning:
        async with _queue_of(asyncio.get_running_loop()):
            await asyncio.sleep(0)
            return work(*arguments)
    thread = _LEARNING if learning else _SHORT if cost <= MOST_SHORT_COST else _LONG
    job = thread.submit(work, *arguments)
    try:
        return await asyncio.wrap_future(job)
    finally:
        while not job.cancel() and not job.done():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(TURN_SECONDS)


def with_pauses(items: Iterable[T]) -> Iterator[T]:
    """For a thread's loop of many short numpy calls.

    Each lets go of the interpreter, too briefly for the event loop to take it, but long enough to restart its wait.
    """
    pause_at = time.monotonic() + _PAUSE_EVERY_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            time.sleep(_PAUSE_SECONDS)
            pause_at = time.monotonic() + _PAUSE_EVERY_SECONDS


class Turn:
    """One job's turn on the event loop, for a job whose many cheap steps add up. Its tasks may share it.

    Many jobs that each had a turn would hold a page up for all of them in a row, so they take turns `within` one.
    """

    def __init__(self, within: "Turn | None" = None) -> None:
        now = time.monotonic()
        self._ends = now + TURN_SECONDS
        self._resting = asyncio.Lock()
        self._within, self._within_until = within, now + SHARED_TURN_SECONDS

    async def give_way(self) -> None:
        """Let other work run, if the turn is over."""
        now = time.monotonic()
        if self._within and now < self._within_until:
            await self._within.give_way()
        elif now > self._ends:
            # Tasks go on one at a time, since the first may use up the whole of the next turn.
            async with self._resting:
                if time.monotonic() > self._ends:
                    await asyncio.sleep(REST_SECONDS)
                    self._ends = time.monotonic() + TURN_SECONDS

    async def learn(self, steps: Steps) -> None:
        """Groups share the learning thread step by step, so none waits for all that another has to learn."""
        await until_compiled()
        cost: float | None = 0.0
        while cost is not None:
            await self.give_way()
            cost = await run(cost, next, steps, None, learning=True)


class Places:
    """Bounds how many costly requests are under way, since a short list of ids can stand for megabytes."""

    def __init__(self) -> None:
        self._short, self._long = asyncio.Semaphore(16), asyncio.Semaphore(2)

    def for_cost(self, cost: float) -> asyncio.Semaphore:
        return self._short if cost <= MOST_SHORT_COST else self._long


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """Act on a bounded number at a time. After a failure no more are begun."""
    pending, turn = list(items)[::-1], Turn()

    async def work() -> None:
        try:
            while pending:
                await action(pending.pop())
                await turn.give_way()
        finally:
            pending.clear()

    await asyncio.gather(*(work() for _ in range(min(len(pending), AT_ONCE))))


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Wait until they have stopped, however they end."""
    stopping = list(tasks)
    for task in stopping:
        task.cancel()
    await asyncio.gather(*stopping, return_exceptions=True)


def chunks(items: Sequence[T], size: int = AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def chunks_within(items: Iterable[T], size_of: Callable[[T], int], most_bytes: int, most: int) -> Iterator[list[T]]:
    """Chunks that are bounded in bytes as well as in number. An item that is larger than the bound goes alone."""
    chunk: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if chunk and (total + size > most_bytes or len(chunk) == most):
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += size
    if chunk:
        yield chunk


async def in_order(items: Sequence[T], key: Callable[[T], Any]) -> list[T]:
    """Sorted chunks are merged, since one call of `sorted` would keep the interpreter to itself until it ended."""

    def merged() -> list[T]:
        runs = [sorted(chunk, key=key) for chunk in chunks(items, _SORTED_AT_ONCE)]
        return list(heapq.merge(*runs, key=key))

    return await run(len(items) * _SORTING_COST, merged)
