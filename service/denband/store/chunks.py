"""Reading a set that may be too large for one call."""

from collections.abc import AsyncIterator, Sequence
from itertools import chain

from denband.store.interface import Store
from denband.store.operations import some_members

MOST_MEMBERS = 1_024
READ_BYTES = 2**19
# A set with this many members is not small.
SMALL_SET_MEMBERS = 128


def is_cut_short(found: list[bytes]) -> bool:
    """Whether `some_members` may have left some out."""
    return sum(map(len, found)) >= READ_BYTES


async def read_if_small(store: Store, keys: Sequence[bytes]) -> list[list[bytes]] | None:
    """Each of these sets whole, in one call. None if they are too large for that."""
    sets = await store.read(*(some_members(key, b"", b"", SMALL_SET_MEMBERS) for key in keys))
    return None if SMALL_SET_MEMBERS in map(len, sets) or is_cut_short(list(chain(*sets))) else sets


async def read_in_chunks(store: Store, key: bytes, low: bytes = b"", high: bytes = b"") -> AsyncIterator[list[bytes]]:
    """The members in a range, in chunks of bounded size. Each chunk is read at a moment of its own."""
    while True:
        (chunk,) = await store.read(some_members(key, low, high, MOST_MEMBERS))
        if chunk:
            yield chunk
        if len(chunk) < MOST_MEMBERS and not is_cut_short(chunk):
            return
        low = chunk[-1] + b"\0"
