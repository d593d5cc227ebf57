"""Reading a set that may be too large for one call."""

from collections.abc import AsyncIterator

from denband.store.interface import Store
from denband.store.operations import members

FEWEST_MEMBERS, MOST_MEMBERS = 8, 1_024
CHUNK_BYTES = 2**18


async def read_in_chunks(store: Store, key: bytes, low: bytes = b"", high: bytes = b"") -> AsyncIterator[list[bytes]]:
    """The members in a range, in chunks of about the same size in bytes. Each is read at a moment of its own."""
    limit = FEWEST_MEMBERS
    while True:
        (chunk,) = await store.read(members(key, low, high, limit))
        if chunk:
            yield chunk
        if len(chunk) < limit:
            return
        low = chunk[-1] + b"\0"
        mean_bytes = sum(map(len, chunk)) / len(chunk)
        limit = min(max(int(CHUNK_BYTES / mean_bytes), 1), MOST_MEMBERS)
