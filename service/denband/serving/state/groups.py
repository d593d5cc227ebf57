"""Creating and forgetting groups, and each worker's serving copies of them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from msgspec import structs

from denband import limits
from denband.errors import InvalidInputError, UnreadableStateError
from denband.models.model import Scorer
from denband.models.registry import new_model, scorer_from_state
from denband.policies.registry import DEFAULT_POLICY
from denband.serving.state import keys as layout
from denband.serving.state.decision_ids import KeyClock
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements
from denband.serving.state.records import VERSION_BYTES, Birth, Ledger, Summary, version
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store
from denband.store.paging import pages

FRESH_SECONDS = 0.1
CACHE_BYTES = 64 * 2**20
COPY_OVERHEAD_BYTES = 2_000

log = logging.getLogger("denband")


@dataclass(slots=True)
class ServingCopy:
    # As stored, so that a write can require that the group is still this one.
    stored_birth: bytes
    birth: Birth
    version: bytes
    # None until the group has learned something.
    scorer: Scorer | None
    fresh_until: float


class Groups:
    def __init__(self, store: Store, placements: Placements, clock: KeyClock) -> None:
        self._store, self._placements, self._clock = store, placements, clock
        self.copies: LRUCache[bytes, ServingCopy] = LRUCache(
            CACHE_BYTES, lambda copy: COPY_OVERHEAD_BYTES + (copy.scorer.nbytes if copy.scorer else 0)
        )
        self._refreshing: dict[bytes, asyncio.Future[None]] = {}
        self.blank = new_model(DEFAULT_POLICY, {}).scorer()

    async def open(
        self, keys: GroupKeys, placement: str, group: str, list_length: int | None, *, urgent: bool
    ) -> ServingCopy:
        """The group's current copy. Creates the group if need be, and holds it to one length of feature list."""
        if not urgent:
            # It may wait long, so no page queues behind it.
            return await self._open(keys, placement, group, list_length, urgent)
        while pending := self._refreshing.get(keys.id):
            await asyncio.shield(pending)
            copy = self.copies.get(keys.id)
            if copy and copy.fresh_until > time.monotonic() and list_length in (None, copy.birth.list_length):
                return copy
        finished = self._refreshing[keys.id] = asyncio.get_running_loop().create_future()
        try:
            return await self._open(keys, placement, group, list_length, urgent)
        finally:
            del self._refreshing[keys.id]
            finished.set_result(None)

    def install(self, keys: GroupKeys, stored_birth: bytes, new_version: bytes, scorer: Scorer) -> None:
        """Serve what this worker has just learned, without waiting to read it back."""
        copy = self.copies.get(keys.id)
        if copy and new_version > copy.version and stored_birth == copy.stored_birth:
            copy.version, copy.scorer = new_version, scorer
            self.copies[keys.id] = copy

    async def forget(self, keys: GroupKeys) -> bool:
        existed = op.count(keys.summaries, keys.id, op.after(keys.id))
        # The visit finds nothing, and frees the ensemble in its learner's memory.
        outcome = await self._store.run([existed, *erasing(keys), op.add(keys.agenda, keys.wake)], durable=True)
        self.copies.pop(keys.id, None)
        return outcome != [0]

    async def _open(
        self, keys: GroupKeys, placement: str, group: str, list_length: int | None, urgent: bool
    ) -> ServingCopy:
        while True:
            copy = await self._refresh(keys, urgent)
            if copy is None:
                if created := await self._create(keys, placement, group, list_length, urgent):
                    return created
                continue
            check_length(copy, list_length)
            if list_length in (None, copy.birth.list_length) or copy.birth.damage:
                return copy
            claimed = codec.encode(structs.replace(copy.birth, list_length=list_length))
            claim = [op.require_value(keys.birth, copy.stored_birth), op.put(keys.birth, claimed)]
            await self._store.run(claim, urgent=urgent)

    async def _refresh(self, keys: GroupKeys, urgent: bool) -> ServingCopy | None:
        fresh_until = time.monotonic() + FRESH_SECONDS
        known = self.copies.get(keys.id)
        held = known.version if known else b""
        stored, published, not_older = await self._store.read(
            op.get(keys.birth), op.members(keys.scorer, op.after(held)), op.count(keys.scorer, held), urgent=urgent
        )
        # After a failover the store may be behind this worker's copy.
        if stored is None or (known and (stored != known.stored_birth or not not_older)):
            self.copies.pop(keys.id, None)
            return stored and await self._refresh(keys, urgent)
        copy = known or ServingCopy(stored, codec.decode(stored, Birth), b"", None, 0)
        copy.fresh_until = fresh_until
        if published and published[-1][:VERSION_BYTES] > copy.version:
            copy.version, state = published[-1][:VERSION_BYTES], published[-1][VERSION_BYTES:]
            try:
                with codec.rebuilding():
                    copy.scorer = scorer_from_state(codec.decode(state, dict[str, Any])) if state else None
            except UnreadableStateError as error:
                log.error("The serving copy of the group with id %s awaits its next reward: %s", keys.id.hex(), error)
        elif known:
            return known
        self.copies[keys.id] = copy
        return copy

    async def _create(
        self, keys: GroupKeys, placement: str, group: str, list_length: int | None, urgent: bool
    ) -> ServingCopy | None:
        await asyncio.gather(self._check_room(keys, urgent), self._placements.sync(urgent=urgent))
        settings = (await self._placements.ensure(placement, urgent=urgent)).settings
        birth = Birth(self._clock.next(), list_length)
        copy = ServingCopy(codec.encode(birth), birth, version(birth.key, 0), None, time.monotonic() + FRESH_SECONDS)
        transaction = [
            op.require_value(keys.birth, None),
            op.require_count(keys.summaries, keys.id, op.after(keys.id), 0),
            op.put(keys.birth, copy.stored_birth),
            op.put(keys.ledger, codec.encode(Ledger(birth.key))),
            op.add(keys.scorer, [copy.version]),
            op.add(keys.summaries, [keys.id + codec.encode(Summary(placement, group, settings.policy))]),
        ]
        if await self._store.run(transaction, urgent=urgent) is None:
            reads = op.get(keys.birth), op.count(keys.summaries, keys.id, op.after(keys.id))
            if await self._store.read(*reads, urgent=urgent) == [None, 1]:
                raise UnreadableStateError("stored state is damaged: part of the group is missing")
            return None
        self.copies[keys.id] = copy
        return copy

    async def _check_room(self, keys: GroupKeys, urgent: bool) -> None:
        (here,) = await self._store.read(op.count(keys.summaries), urgent=urgent)
        # Groups spread evenly, so the other partitions matter only when this one is well on its way.
        if 2 * here * layout.PARTITIONS >= limits.GROUPS:
            counts = await asyncio.gather(*(self._store.read(op.count(key), urgent=urgent) for key in layout.SUMMARIES))
            if sum(found for (found,) in counts) >= limits.GROUPS:
                raise InvalidInputError("group", f"there are already {limits.GROUPS:,} groups, the limit; delete some")


async def group_ids(store: Store) -> AsyncIterator[bytes]:
    for key in layout.SUMMARIES:
        async for page in pages(store, key):
            for member in page:
                yield member[: layout.GROUP_ID_BYTES]


def erasing(keys: GroupKeys) -> list[op.Operation]:
    deletions = [op.delete(key) for key in keys.values + keys.sets]
    return [*deletions, op.remove_range(keys.summaries, keys.id, op.after(keys.id))]


def check_length(copy: ServingCopy, list_length: int | None) -> None:
    expected = copy.birth.list_length
    if expected is not None and list_length not in (None, expected):
        raise InvalidInputError(
            "candidates[].features",
            f"has {list_length} numbers, but this group has learned from lists of {expected}. To start anew, use"
            " another placement or group, or forget this one with DELETE /groups/{group}",
        )
