"""Reading a group's log of settled decisions."""

from collections.abc import AsyncIterator

from denband.serving.keys import GroupKeys
from denband.serving.records import OFFSET_BYTES, Entry, offset_bytes
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import members

FEWEST_ENTRIES, MOST_ENTRIES = 8, 512
PAGE_BYTES = 2**18


async def entries(store: Store, keys: GroupKeys, start: int, end: int) -> AsyncIterator[tuple[int, int, Entry]]:
    """What is still kept between two offsets: each entry's offset, the next one's, and the entry."""
    limit = FEWEST_ENTRIES
    while start < end:
        (page,) = await store.read(members(keys.log, offset_bytes(start), offset_bytes(end), limit))
        for member in page:
            offset = int.from_bytes(member[:OFFSET_BYTES])
            start = offset + len(member)
            yield offset, start, codec.decode(member[OFFSET_BYTES:], Entry)
        if len(page) < limit:
            return
        limit = min(max(PAGE_BYTES * limit // sum(map(len, page)), 1), MOST_ENTRIES)
