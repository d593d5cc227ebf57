"""Reading a group's log of settled decisions."""

from collections.abc import AsyncIterator

from denband.serving.state.keys import GroupKeys
from denband.serving.state.records import MARK_BYTES, OFFSET_BYTES, Entry, offset_bytes
from denband.store import codec
from denband.store.interface import Store
from denband.store.paging import pages


def read(member: bytes) -> tuple[int, int, Entry]:
    """An entry's offset, the next one's, and the entry."""
    offset = int.from_bytes(member[:OFFSET_BYTES])
    return offset, offset + len(member), codec.decode(member[MARK_BYTES:], Entry)


async def entries(store: Store, keys: GroupKeys, start: int, end: int) -> AsyncIterator[tuple[int, int, Entry]]:
    """What is still kept between two offsets."""
    if start < end:
        async for page in pages(store, keys.log, offset_bytes(start), offset_bytes(end)):
            for member in page:
                yield read(member)
