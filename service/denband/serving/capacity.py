"""Holds each placement to its limit on groups, at a cost that does not grow with their number."""

import time

from cachetools import LRUCache

from denband import limits
from denband.errors import NoRoomError
from denband.serving.state import summaries
from denband.store.interface import Store

# A count lasts until this worker has added this share of the groups that there were, or this many.
RECOUNT_SHARE = 1 / 32
LEAST_BETWEEN_COUNTS = 64
# How long a placement that is full is taken to stay so.
FULL_SECONDS = 2.0


class Capacity:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By placement: how many groups this worker may add before it counts again, and until when it may add none.
        self._allowances: LRUCache[bytes, int] = LRUCache(limits.PLACEMENTS)
        self._full_until: dict[bytes, float] = {}

    async def reserve(self, placement: bytes, *, urgent: bool) -> None:
        """Take the room for one more group, or raise `NoRoomError`."""
        if not self._allowances.get(placement) and time.monotonic() >= self._full_until.get(placement, 0):
            await self._count(placement, urgent)
        if not self._allowances.get(placement):
            raise NoRoomError("group", f"the placement already has {limits.GROUPS:,} groups, the limit; delete some")
        self._allowances[placement] -= 1

    def release(self, placement: bytes) -> None:
        """A group has been removed. An allowance still holds, so groups that come and go are not counted each time."""
        self._full_until.pop(placement, None)

    async def _count(self, placement: bytes, urgent: bool) -> None:
        groups = await summaries.count(self._store, placement, urgent=urgent)
        room = max(limits.GROUPS - groups, 0)
        self._allowances[placement] = min(room, max(int(groups * RECOUNT_SHARE), LEAST_BETWEEN_COUNTS))
        if not room:
            self._full_until[placement] = time.monotonic() + FULL_SECONDS
