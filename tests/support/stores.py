"""Opening a store directly, and waiting for it."""

import asyncio
import time
from contextlib import aclosing, suppress

import pytest

from denband.errors import UnavailableError
from denband.store.opening import open_store

KEY, OTHER = b"denband:{t}:key", b"denband:{t}:other"

# A cluster refuses a transaction whose keys are in several partitions, which the other stores take.
also_on_cluster = pytest.mark.parametrize("store", ["redis", "sqlite", "cluster"], indirect=True)


def opened(url, **options):
    return aclosing(open_store(url, None, patience=5, **options))


def opened_file(directory):
    return aclosing(open_store(None, directory, patience=5))


async def until_available(call, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(UnavailableError):
            return await call()
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


def fill(disk):
    """Take all the room that is left, as another program might. Returns the file that holds it."""
    hog = disk / "hog"
    with suppress(OSError), hog.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4_096))
    return hog
