"""How a page waits for work that may rightly take longer than the store's patience."""

import asyncio
from typing import TypeVar

from denband.serving.state import Transaction
from denband.store.interface import Store

PROBE_SECONDS = 0.01

T = TypeVar("T")


async def while_store_answers(store: Store, probe: Transaction, work: asyncio.Task[T]) -> T:
    """The work's result, or `UnavailableError` as soon as the store stalls. The work goes on even then.

    `probe` is a cheap read from the part of the store that the work needs.
    """
    # Or asyncio would log that the error of work that was given up was never looked at.
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    while not work.done():
        await asyncio.wait([work], timeout=PROBE_SECONDS)
        if not work.done():
            await store.read(*probe, urgent=True)
    return work.result()
