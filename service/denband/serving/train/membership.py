"""Shares the partitions among the live workers, so that each group's ensemble stays in one worker's memory."""

import os
import time
from hashlib import blake2b

from denband.serving.state.keys import PARTITIONS, WORKERS
from denband.store.interface import Store
from denband.store.operations import add, members, remove, remove_range

LEASE_SECONDS = 3.0
_TIME_BYTES = 6


class Membership:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._id = os.urandom(8)
        self._lease = self._id
        self.workers: list[bytes] = []
        self.partitions: list[int] = []

    async def renew(self) -> None:
        now = time.time()
        old, self._lease = self._lease, _stamp(now + LEASE_SECONDS) + self._id
        (leases,) = await self._store.read(
            remove(WORKERS, [old]),
            remove_range(WORKERS, b"", _stamp(now)),
            add(WORKERS, [self._lease]),
            members(WORKERS),
        )
        workers = sorted({lease[_TIME_BYTES:] for lease in leases})
        if workers != self.workers:
            self.workers = workers
            self.partitions = [partition for partition, owner in enumerate(owners(workers)) if owner == self._id]

    async def leave(self) -> None:
        await self._store.run([remove(WORKERS, [self._lease])])


def owners(workers: list[bytes]) -> list[bytes]:
    """Rendezvous hashing with a cap: shares are even, and few partitions move when a worker comes or goes."""
    room = dict.fromkeys(workers, -(-PARTITIONS // len(workers)))
    chosen = []
    for partition in range(PARTITIONS):
        owner = max(
            (each for each in workers if room[each]), key=lambda each: blake2b(b"%c%b" % (partition, each)).digest()
        )
        room[owner] -= 1
        chosen.append(owner)
    return chosen


def _stamp(moment: float) -> bytes:
    return int(moment * 1000).to_bytes(_TIME_BYTES)
