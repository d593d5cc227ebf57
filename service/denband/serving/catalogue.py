"""Features registered by id, and each worker's cache of those that requests have named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import json, structs

from denband import limits
from denband.errors import InvalidInputError, NotFoundError, UnreadableStateError
from denband.features.item import Item
from denband.features.offer import Candidate
from denband.serving.pacing import chunks, paced
from denband.serving.state import Transaction, items
from denband.serving.state.keys import placement_id
from denband.serving.state.placements import Placement, Placements
from denband.store.interface import Store

CACHE_BYTES = 96 * 2**20
ENTRY_BYTES = 200


@dataclass(slots=True)
class _Cache:
    """One placement's items, as of a revision. An id that is not registered has None."""

    epochs: tuple[bytes, bytes]
    revision: int
    items: dict[str, Item | None] = field(default_factory=dict)


class Catalogue:
    def __init__(self, store: Store, placements: Placements) -> None:
        self._store, self._placements = store, placements
        self._caches: dict[bytes, _Cache] = {}
        self._nbytes = 0

    def cached(self, placement: bytes) -> Mapping[str, Item | None] | None:
        """What is known so far; an id that has not been fetched is missing. None if nothing was ever registered."""
        if not self._placements.get(placement).items_revision:
            return None
        cache = self._caches.get(placement)
        return cache.items if cache else {}

    async def fetch(self, placement: bytes, ids: list[str], *, urgent: bool) -> Mapping[str, Item | None]:
        if self._nbytes > CACHE_BYTES:
            self._caches, self._nbytes = {}, 0
        if placement not in self._caches:
            self._caches[placement] = _Cache(self._epochs(placement), self._placements.get(placement).items_revision)
        cached = self._caches[placement].items
        while missing := [item_id for item_id in ids if item_id not in cached]:
            reads = [items.get(placement, item_id) for item_id in missing]
            for item_id, found in zip(missing, await self._store.read(*reads, urgent=urgent), strict=True):
                item = Item.of(items.decode(found[0]), "features") if found else None
                cached[item_id] = item
                self._nbytes += ENTRY_BYTES + (item.nbytes if item else 0)
        return cached

    async def sync(self) -> None:
        """Forget the items that have changed since they were fetched."""
        for placement, cache in list(self._caches.items()):
            latest = self._placements.get(placement).items_revision
            if cache.epochs != self._epochs(placement):
                self._caches.pop(placement, None)
            elif cache.revision != latest:
                await self._drop_changed(placement, cache, latest)

    async def register(self, placement: str, candidates: list[Candidate]) -> None:
        checker = ItemChecker()
        members = {}
        async for candidate in paced(candidates):
            item_id, features, _ = checker.check(candidate)
            members[item_id] = items.member(item_id, features)
        await self._check_room(placement_id(placement), list(members))
        for ids in chunks(list(members)):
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

    async def _drop_changed(self, placement: bytes, cache: _Cache, latest: int) -> None:
        known = cache.revision
        (changes,) = await self._store.read(items.get_changes(placement, known, latest))
        if len(changes) != latest - known:
            cache.items.clear()
        try:
            for change in changes:
                for item_id in items.decode_change(placement, change):
                    cache.items.pop(item_id, None)
        except UnreadableStateError:
            cache.items.clear()
        cache.revision = latest

    async def _check_room(self, placement: bytes, ids: list[str]) -> None:
        (held,) = await self._store.read(items.count(placement))
        if held + len(ids) > limits.ITEMS:
            replaced = sum(await self._store.read(*(items.exists(placement, item_id) for item_id in ids)))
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
        if item.vector:
            self._list_length = self._list_length or len(features)
            if len(features) != self._list_length:
                shorter, longer = sorted((len(features), self._list_length))
                cause = f"lists of {shorter} and of {longer} numbers cannot be ranked together"
                raise InvalidInputError(f"{place}.features", cause)
        self._ids.add(item_id)
        return item_id, features, item
