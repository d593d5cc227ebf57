"""Creating and forgetting groups, and each worker's serving copies of them."""

import asyncio
import logging
import time
from dataclasses import dataclass

from cachetools import LRUCache
from msgspec import structs

from denband.errors import UnavailableError, UnreadableStateError
from denband.models.model import Scorer
from denband.models.registry import new_model, scorer_from_state
from denband.policies.registry import DEFAULT_POLICY
from denband.serving import pacing
from denband.serving.capacity import Capacity
from denband.serving.decision_ids import KeyClock
from denband.serving.requests import check_list_length
from denband.serving.state import Transaction, published, schedule, summaries
from denband.serving.state import log as group_log
from denband.serving.state.groups import HEADER, Header, Progress, erase
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements
from denband.serving.state.published import VERSION_BYTES
from denband.serving.state.summaries import Summary
from denband.serving.train.ensemble import first_entries
from denband.serving.warming import until_scorers_run
from denband.store import codec
from denband.store.interface import Store

FRESH_SECONDS = 0.1
CACHE_BYTES = 64 * 2**20
COPY_OVERHEAD_BYTES = 2_000

log = logging.getLogger("denband")


@dataclass(slots=True)
class ServingCopy:
    # As stored, so that a write can require that the group is still this one.
    stored_header: bytes
    header: Header
    version: bytes = b""
    # None until the group has published one.
    scorer: Scorer | None = None
    fresh_until: float = 0.0
    # The pool's share of the group's scores.
    pool_weight: float = 1.0
    # Whether the group has rewards, but has published no scorer because its pool ranks for it.
    is_withheld: bool = False

    def adopt(self, version: bytes, scorer: Scorer | None, pool_weight: float) -> None:
        self.version, self.scorer, self.pool_weight = version, scorer, pool_weight
        self.is_withheld = scorer is None and published.has_settled(version)


class Groups:
    def __init__(self, store: Store, placements: Placements, clock: KeyClock) -> None:
        self._store, self._placements, self._clock = store, placements, clock
        self._capacity = Capacity(store)
        self._refreshing: dict[bytes, asyncio.Future[None]] = {}
        self.copies: LRUCache[bytes, ServingCopy] = LRUCache(CACHE_BYTES, _size_of)
        self.blank = new_model(DEFAULT_POLICY, {}).scorer()
        # The placements to which this worker has added groups, for the seeder to take in turn.
        self.grown: set[bytes] = set()

    def fresh(self, keys: GroupKeys, list_length: int | None) -> ServingCopy | None:
        """The group's copy, if it can serve lists of this length without a look at the store."""
        copy = self.copies.get(keys.id)
        if copy and copy.fresh_until > time.monotonic() and list_length in (None, copy.header.list_length):
            return copy
        return None

    async def open(
        self, keys: GroupKeys, placement: str, group: str, list_length: int | None, *, urgent: bool
    ) -> ServingCopy:
        """The group's current copy. Creates the group if need be, and holds it to one length of feature list."""
        if not urgent:
            # It may wait long, so no page queues behind it.
            return await self._open(keys, placement, group, list_length, urgent)
        while pending := self._refreshing.get(keys.id):
            await asyncio.shield(pending)
            if copy := self.fresh(keys, list_length):
                return copy
        finished = self._refreshing[keys.id] = asyncio.get_running_loop().create_future()
        try:
            return await self._open(keys, placement, group, list_length, urgent)
        finally:
            del self._refreshing[keys.id]
            finished.set_result(None)

    def install(
        self,
        keys: GroupKeys,
        stored_header: bytes,
        version: bytes,
        scorer: Scorer | None,
        pool_weight: float,
        as_of: float,
    ) -> None:
        """Serve what this worker has just learned, without reading it back. `as_of` is when it was last the newest."""
        copy = self.copies.get(keys.id)
        if copy and version > copy.version and stored_header == copy.stored_header:
            copy.adopt(version, scorer, pool_weight)
            copy.fresh_until = max(copy.fresh_until, as_of + FRESH_SECONDS)
            self.copies[keys.id] = copy

    def fill_in(self, keys: GroupKeys, copy: ServingCopy, version: bytes, scorer: Scorer) -> None:
        """Give a copy the scorer that was withheld from this version."""
        if copy.version == version:
            copy.scorer, copy.is_withheld = scorer, False
            if self.copies.get(keys.id) is copy:
                self.copies[keys.id] = copy

    def expire(self, keys: GroupKeys) -> None:
        """This worker has changed the group, so its next page must look at the store."""
        if copy := self.copies.get(keys.id):
            copy.fresh_until = 0

    async def forget(self, keys: GroupKeys, along_with: Transaction | None = None) -> bool:
        """False if there was no such group."""
        # The visit finds nothing, and frees the ensemble in its learner's memory.
        transaction = [summaries.exists(keys), *erase(keys), *(along_with or []), schedule.wake(keys)]
        outcome = await self._store.run(transaction, durable=True)
        self.copies.pop(keys.id, None)
        self._capacity.release(keys.placement)
        return outcome != [0]

    async def _open(
        self, keys: GroupKeys, placement: str, group: str, list_length: int | None, urgent: bool
    ) -> ServingCopy:
        if not self._placements.synced:
            # A decision must not be recorded under a salt and settings that are not the store's.
            await self._placements.sync(urgent=urgent)
        while True:
            copy = await self.refresh(keys, urgent) or await self._create(keys, placement, group, list_length, urgent)
            if copy is None:
                continue
            check_list_length(copy.header.list_length, list_length)
            if list_length in (None, copy.header.list_length) or copy.header.damage:
                return copy
            with_length = structs.replace(copy.header, list_length=list_length)
            transaction = [HEADER.require(keys, copy.stored_header), HEADER.put(keys, with_length)]
            await self._store.run(transaction, urgent=urgent)

    async def refresh(self, keys: GroupKeys, urgent: bool) -> ServingCopy | None:
        """None if there is no such group."""
        return await self._refresh(keys, self.copies.get(keys.id), urgent)

    async def _refresh(self, keys: GroupKeys, known: ServingCopy | None, urgent: bool) -> ServingCopy | None:
        """A copy that has become void stays until its successor is loaded, so that no page finds none."""
        fresh_until = time.monotonic() + FRESH_SECONDS
        version = known.version if known else b""
        stored_header, newer, not_older = await self._store.read(
            HEADER.get(keys),
            published.get_scorer(keys, newer_than=version),
            published.count_scorers_from(keys, version),
            urgent=urgent,
        )
        if stored_header is None:
            self.copies.pop(keys.id, None)
            return None
        # After a failover the store may be behind this worker's copy.
        if known and (stored_header != known.stored_header or not not_older):
            return await self._refresh(keys, None, urgent)

        copy = known or ServingCopy(stored_header, HEADER.decode(stored_header))
        copy.fresh_until = fresh_until
        if newer and newer[-1][:VERSION_BYTES] > copy.version:
            await _load_scorer(keys, copy, newer[-1])
        elif known:
            return known
        self.copies[keys.id] = copy
        return copy

    async def _create(
        self, keys: GroupKeys, placement_name: str, group: str, list_length: int | None, urgent: bool
    ) -> ServingCopy | None:
        """None if another worker was first."""
        await self._placements.sync(urgent=urgent)
        placement = await self._placements.ensure(placement_name, urgent=urgent)
        await self._capacity.reserve(keys.placement, urgent=urgent)
        header = Header(self._clock.next(), list_length)
        version = published.version(header.created)
        _, log_writes = group_log.append(keys, Progress(header.created), first_entries(placement))
        transaction = [
            HEADER.require(keys, None),
            summaries.require_none(keys),
            HEADER.put(keys, header),
            *log_writes,
            published.add_scorer(keys, version),
            summaries.add(keys, Summary(placement_name, group, placement.settings.policy)),
        ]
        if await self._store.run(transaction, urgent=urgent) is None:
            stored_header, is_listed = await self._store.read(HEADER.get(keys), summaries.exists(keys), urgent=urgent)
            if is_listed and stored_header is None:
                raise UnreadableStateError("stored state is damaged: part of the group is missing")
            return None
        self.grown.add(keys.placement)
        copy = ServingCopy(codec.encode(header), header, version, None, time.monotonic() + FRESH_SECONDS)
        self.copies[keys.id] = copy
        return copy


async def _load_scorer(keys: GroupKeys, copy: ServingCopy, member: bytes) -> None:
    version = member[:VERSION_BYTES]
    try:
        if member != version:
            await until_scorers_run()
        loaded = await pacing.run(len(member) * pacing.RECORD_BYTE_COST, _decoded, member)
    except UnavailableError:
        # The group is then ranked as a new one, so that its pages are still recorded.
        copy.version = max(copy.version, version)
    except UnreadableStateError as error:
        log.error("The serving copy of the group with id %s awaits its next reward: %s", keys.id.hex(), error)
        copy.version = max(copy.version, version)
    else:
        # This worker may have learned more meanwhile.
        if version > copy.version:
            copy.adopt(version, *loaded)


def _decoded(member: bytes) -> tuple[Scorer | None, float]:
    """The scorer and the pool's weight."""
    with codec.rebuilding():
        state = published.decode_scorer(member)
        return (scorer_from_state(state), published.pool_weight_in(state)) if state else (None, 1.0)


def _size_of(copy: ServingCopy) -> int:
    """The scorers of many wide events may need more than the whole cache, which would refuse them."""
    return min(COPY_OVERHEAD_BYTES + (copy.scorer.nbytes if copy.scorer else 0), CACHE_BYTES)
