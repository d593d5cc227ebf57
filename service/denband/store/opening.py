"""Chooses the adapter."""

from pathlib import Path

from denband.store.interface import Store
from denband.store.redis import RedisStore
from denband.store.sqlite import SQLiteStore


def open_store(redis_url: str | None, data_dir: Path, patience: float) -> Store:
    """`patience` is how many seconds an urgent transaction waits for Redis."""
    return RedisStore(redis_url, patience) if redis_url else SQLiteStore(data_dir)
