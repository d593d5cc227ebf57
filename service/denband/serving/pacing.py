"""Long loops share the event loop with pages."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.002
# How many groups or items one transaction may touch, so that a page's call to the store is not kept behind it.
AT_ONCE = 200


class Turn:
    """One job's turn on the event loop."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + TURN_SECONDS

    async def give_way(self) -> None:
        """Let other work run, if the turn is over."""
        if time.monotonic() > self._ends:
            await asyncio.sleep(0)
            self._ends = time.monotonic() + TURN_SECONDS


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other work every few milliseconds."""
    turn = Turn()
    for item in items:
        yield item
        await turn.give_way()


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + AT_ONCE] for start in range(0, len(items), AT_ONCE))
