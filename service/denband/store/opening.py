"""Chooses the adapter."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import TypeVar

from denband.store.interface import Store
from denband.store.sqlite.store import SQLiteStore

T = TypeVar("T")


def open_store(redis_url: str | None, data_dir: Path, patience: float, *, refuse_risks: bool = False) -> Store:
    """`patience` is how many seconds an urgent transaction waits for Redis.

    With `refuse_risks`, transactions fail while Redis is set up to lose state, until `risks` has once found none.
    """
    if not redis_url:
        return SQLiteStore(data_dir)
    # redis-py takes a tenth of a start to import.
    from denband.store.redis.store import RedisStore

    return RedisStore(redis_url, patience, refuse_risks)


def with_store(redis_url: str | None, data_dir: Path, job: Callable[[Store], Awaitable[T]]) -> T:
    """Run one job on a store, from code that has no event loop."""

    async def run() -> T:
        async with aclosing(open_store(redis_url, data_dir, patience=1)) as store:
            return await job(store)

    return asyncio.run(run())
