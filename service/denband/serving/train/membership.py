"""Shares the partitions among the live workers, so that each group's ensemble stays in one worker's memory."""

import os
import time
from hashlib import blake2b
from math import ceil

from denband.serving.state import workers as leases
from denband.serving.state.keys import PARTITIONS
from denband.store.interface import Store

LEASE_SECONDS = 3.0


class Membership:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._id = os.urandom(8)
        self._lease = self._id
        self.workers: list[bytes] = []
        self.partitions: list[int] = []

    async def renew(self) -> None:
        now = time.time()
        old, self._lease = self._lease, leases.lease(self._id, now + LEASE_SECONDS)
        (live,) = await self._store.read(*leases.renew(old, self._lease, now))
        workers = sorted(set(map(leases.holder, live)))
        if workers != self.workers:
            self.workers = workers
            self.partitions = [partition for partition, owner in enumerate(owners(workers)) if owner == self._id]

    async def leave(self) -> None:
        await self._store.run([leases.release(self._lease)])


def owners(workers: list[bytes]) -> list[bytes]:
    """Rendezvous hashing with a cap: shares are even, and few partitions move when a worker comes or goes."""
    room = dict.fromkeys(workers, ceil(PARTITIONS / len(workers)))
    chosen = []
    for partition in range(PARTITIONS):
        draws = {worker: blake2b(b"%c%b" % (partition, worker)).digest() for worker in workers if room[worker]}
        owner = max(draws, key=draws.__getitem__)
        room[owner] -= 1
        chosen.append(owner)
    return chosen
