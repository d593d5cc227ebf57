"""Features registered by id, and each worker's cache of those that requests have named."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from random import Random
from typing import Any

from msgspec import json, structs

from denband import limits
from denband.errors import InvalidInputError, NotFoundError, UnreadableStateError
from denband.features.item import Item
from denband.features.offer import Candidate
from denband.serving import pacing
from denband.serving.pacing import chunks, chunks_within
from denband.serving.state import Transaction, items
from denband.serving.state.keys import placement_id
from denband.serving.state.placements import Placement, Placements
from denband.store.chunks import READ_BYTES
from denband.store.interface import Store

CACHE_BYTES = 96 * 2**20
ENTRY_BYTES = 200
# A full cache drops this share of a placement's items, chosen at random. Dropping the oldest would drop each just
# before it is needed, whenever requests go round a few more items than fit.
EVICTED_SHARE = 1 / 64
# How many items go to the store, or come from it, in one transaction.
AT_ONCE = 200
# In microseconds: for each byte of a cached item that is offered, and for an item whose size is not known yet.
OFFERED_BYTE_COST = 0.001
UNKNOWN_ITEM_COST = 4.0
# For each byte of an item that is checked and encoded.
CHECKED_BYTE_COST = 0.1

# An id that is not registered has None.
Found = dict[str, Item | None]


@dataclass(slots=True)
class _Cache:
    """One placement's items, as of a revision."""

    epochs: tuple[bytes, bytes]
    revision: int
    items: Found = field(default_factory=dict)
    nbytes: int = 0
    # The reads under way. An id that changes leaves this too, so that what was read before the change is not kept.
    loading: dict[str, asyncio.Task[Found]] = field(default_factory=dict)

    def drop(self, ids: Iterable[str]) -> None:
        for item_id in ids:
            self.loading.pop(item_id, None)
            if item_id in self.items:
                self.nbytes -= _size_of(self.items.pop(item_id))

    def clear(self) -> None:
        self.items, self.loading, self.nbytes = {}, {}, 0


class Catalogue:
    def __init__(self, store: Store, placements: Placements) -> None:
        self._store, self._placements = store, placements
        self._caches: dict[bytes, _Cache] = {}
        self._rng = Random()

    def cached(self, placement: bytes) -> Mapping[str, Item | None] | None:
        """What is known so far; an id that has not been fetched is missing. None if nothing was ever registered."""
        if not self._placements.get(placement).items_revision:
            return None
        cache = self._caches.get(placement)
        return cache.items if cache else {}

    def item_cost(self, placement: bytes) -> float:
        """About how many microseconds each of the placement's items adds to a request that names it."""
        cache = self._caches.get(placement)
        if cache and cache.items:
            return OFFERED_BYTE_COST * cache.nbytes / len(cache.items)
        return UNKNOWN_ITEM_COST if self._placements.get(placement).items_revision else 0.0

    async def fetch(self, placement: bytes, ids: list[str], field: str, most_bytes: int) -> Found:
        """The caller's own mapping, which no eviction changes. Requests for the same items share the reads."""
        found: Found = {}
        total, turn = 0, pacing.Turn()
        # No item has a longer id, and the offer will refuse it.
        found |= {item_id: None for item_id in ids if len(item_id) > limits.NAME_LENGTH}
        for chunk in chunks(ids, AT_ONCE):
            while missing := [item_id for item_id in chunk if item_id not in found]:
                fetched = await self._fetch_some(placement, missing)
                found |= fetched
                total += sum([item.nbytes for item in fetched.values() if item])
                if total > most_bytes:
                    raise InvalidInputError(field, f"name more than {most_bytes:,} bytes of registered items")
            await turn.give_way()
        return found

    async def sync(self) -> None:
        """Forget the items that have changed since they were fetched."""
        for placement, cache in list(self._caches.items()):
            latest = self._placements.get(placement).items_revision
            if cache.epochs != self._epochs(placement):
                self._caches.pop(placement, None)
            elif cache.revision != latest:
                await self._drop_changed(placement, cache, latest)

    async def register(self, placement: str, candidates: list[Candidate]) -> None:
        sent_bytes = sum([len(candidate.features or b"") for candidate in candidates])
        members = await pacing.run(sent_bytes * CHECKED_BYTE_COST, _members, candidates)
        await self._check_room(placement_id(placement), list(members))
        for ids in chunks_within(members, lambda item_id: len(members[item_id]), READ_BYTES, AT_ONCE):
            await self._change(placement, ids, [members[item_id] for item_id in ids])

    async def look_up(self, placement: str, item_id: str) -> Any:
        (found,) = await self._store.read(items.get(placement_id(placement), item_id))
        if not found:
            raise NotFoundError("no item has this id")
        return items.decode(found[0])

    async def remove(self, placement: str, item_id: str) -> None:
        await self.look_up(placement, item_id)
        await self._change(placement, [item_id], [])

    def _epochs(self, placement: bytes) -> tuple[bytes, bytes]:
        return self._placements.epoch, self._placements.get(placement).epoch

    async def _fetch_some(self, placement: bytes, ids: list[str]) -> Found:
        """Those that are cached, and as many of the others as one read brings."""
        cache = self._cache_of(placement)
        found = {item_id: cache.items[item_id] for item_id in ids if item_id in cache.items}
        unread = [item_id for item_id in ids if item_id not in found]
        if unasked := [item_id for item_id in unread if item_id not in cache.loading]:
            cache.loading |= dict.fromkeys(unasked, asyncio.create_task(self._load(placement, cache, unasked)))
        reads = {item_id: cache.loading[item_id] for item_id in unread}
        await asyncio.shield(asyncio.gather(*set(reads.values())))
        return found | {item_id: read.result()[item_id] for item_id, read in reads.items() if item_id in read.result()}

    def _cache_of(self, placement: bytes) -> _Cache:
        if placement not in self._caches:
            self._caches[placement] = _Cache(self._epochs(placement), self._placements.get(placement).items_revision)
        return self._caches[placement]

    async def _load(self, placement: bytes, cache: _Cache, ids: list[str]) -> Found:
        """As many of the items as fit in one read."""
        loaded: Found = {}
        try:
            members = await self._store.read(*(items.get(placement, item_id) for item_id in ids))
            cost = sum([len(found[0]) for found in members if found]) * CHECKED_BYTE_COST
            loaded = await pacing.run(cost, _decoded, ids, members)
        finally:
            unchanged = [item_id for item_id in ids if cache.loading.get(item_id) is asyncio.current_task()]
            for item_id in unchanged:
                del cache.loading[item_id]
        for item_id in loaded.keys() & unchanged:
            cache.items[item_id] = loaded[item_id]
            cache.nbytes += _size_of(loaded[item_id])
        self._evict()
        return loaded

    def _evict(self) -> None:
        """The placement that takes the most makes room, so that it cannot crowd out the others."""
        while sum([cache.nbytes for cache in self._caches.values()]) > CACHE_BYTES:
            cache = max(self._caches.values(), key=lambda cache: cache.nbytes)
            cache.drop(self._rng.sample(list(cache.items), ceil(len(cache.items) * EVICTED_SHARE)))

    async def _drop_changed(self, placement: bytes, cache: _Cache, latest: int) -> None:
        known = cache.revision
        (changes,) = await self._store.read(items.get_changes(placement, known, latest))
        if len(changes) != latest - known:
            cache.clear()
        try:
            for change in changes:
                cache.drop(items.decode_change(placement, change))
        except UnreadableStateError:
            cache.clear()
        cache.revision = latest

    async def _check_room(self, placement: bytes, ids: list[str]) -> None:
        (held,) = await self._store.read(items.count(placement))
        if held + len(ids) > limits.ITEMS:
            replaced = 0
            for chunk in chunks(ids, AT_ONCE):
                replaced += sum(await self._store.read(*(items.exists(placement, item_id) for item_id in chunk)))
            if held + len(ids) - replaced > limits.ITEMS:
                raise InvalidInputError("items", f"a placement holds at most {limits.ITEMS:,} items; delete some")

    async def _change(self, name: str, ids: Sequence[str], members: Sequence[bytes]) -> None:
        def revised(placement: Placement) -> tuple[Placement, Transaction]:
            revision = placement.items_revision + 1
            writes = items.change(placement_id(name), revision, ids, members)
            return structs.replace(placement, items_revision=revision), writes

        await self._placements.update(name, revised)
        await self.sync()


class ItemChecker:
    """Checks the items of one call, in order."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._list_length: int | None = None

    def check(self, candidate: Candidate) -> tuple[str, Any, Item]:
        """Its id, its features as JSON values, and those encoded."""
        place, item_id = f"items[{len(self._ids)}]", str(candidate.id)
        item = Item.of(candidate.features, f"{place}.features")
        features = json.decode(candidate.features) if candidate.features else None
        if features is None:
            raise InvalidInputError(f"{place}.features", "is missing")
        if item_id in self._ids:
            raise InvalidInputError(f"{place}.id", "appears twice")
        if not 0 < len(item_id) <= limits.NAME_LENGTH:
            raise InvalidInputError(f"{place}.id", f"must have 1 to {limits.NAME_LENGTH} characters")
        if item.stored_bytes > limits.ITEM_BYTES:
            cause = f"take {item.stored_bytes:,} bytes, and the limit for a registered item is {limits.ITEM_BYTES:,}"
            raise InvalidInputError(f"{place}.features", cause)
        if item.vector:
            self._list_length = self._list_length or len(features)
            if len(features) != self._list_length:
                shorter, longer = sorted((len(features), self._list_length))
                cause = f"lists of {shorter} and of {longer} numbers cannot be ranked together"
                raise InvalidInputError(f"{place}.features", cause)
        self._ids.add(item_id)
        return item_id, features, item


def _members(candidates: list[Candidate]) -> dict[str, bytes]:
    checked = map(ItemChecker().check, pacing.with_pauses(candidates))
    return {item_id: items.member(item_id, features) for item_id, features, _ in checked}


def _decoded(ids: list[str], members: list[list[bytes]]) -> Found:
    """Without the items that the store did not reach, because it had read enough."""
    decoded: Found = {}
    total = 0
    for item_id, found in pacing.with_pauses(zip(ids, members, strict=True)):
        if total >= READ_BYTES:
            break
        decoded[item_id] = Item.of(items.decode(found[0]), "features") if found else None
        total += sum(map(len, found))
    return decoded


def _size_of(item: Item | None) -> int:
    return ENTRY_BYTES + (item.nbytes if item else 0)
