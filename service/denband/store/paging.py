"""Reading a set that may be too large for one call."""

from collections.abc import AsyncIterator

from denband.store.interface import Store
from denband.store.operations import members

FEWEST_MEMBERS, MOST_MEMBERS = 8, 1_024
PAGE_BYTES = 2**18


async def pages(store: Store, key: bytes, low: bytes = b"", high: bytes = b"") -> AsyncIterator[list[bytes]]:
    """The members in a range, in pages of about the same size in bytes. Each page is read at a moment of its own."""
    limit = FEWEST_MEMBERS
    while True:
        (page,) = await store.read(members(key, low, high, limit))
        if page:
            yield page
        if len(page) < limit:
            return
        low = page[-1] + b"\0"
        limit = min(max(PAGE_BYTES * limit // sum(map(len, page)), 1), MOST_MEMBERS)
