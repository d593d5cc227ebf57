"""Features registered by id, and each worker's cache of those that requests have named."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import json, structs

from denband import limits
from denband.errors import InvalidInputError, NotFoundError, UnreadableStateError
from denband.features.offer import Candidate, Item
from denband.serving.pacing import chunks, paced
from denband.serving.state import keys
from denband.serving.state.placements import Placement, Placements
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

CACHE_BYTES = 96 * 2**20
ENTRY_BYTES = 200
# A worker that has missed more changes than this drops its whole cache for the placement.
KEPT_CHANGES = 256


class Catalogue:
    def __init__(self, store: Store, placements: Placements) -> None:
        self._store, self._placements = store, placements
        self._cached: dict[bytes, dict[str, Item | None]] = {}
        self._revisions: dict[bytes, int] = {}
        self._nbytes = 0
        self._epoch = b""

    def items(self, placement_id: bytes, placement: Placement) -> Mapping[str, Item | None] | None:
        """What is known so far; an id that has not been fetched is missing. None if nothing was ever registered."""
        return self._cached.get(placement_id, {}) if placement.items_revision else None

    async def fetch(self, placement_id: bytes, ids: list[str], *, urgent: bool) -> Mapping[str, Item | None]:
        if self._nbytes > CACHE_BYTES:
            self._cached, self._nbytes = {}, 0
        self._revisions.setdefault(placement_id, self._placements.by_id[placement_id].items_revision)
        cached = self._cached.setdefault(placement_id, {})
        while missing := [item_id for item_id in ids if item_id not in cached]:
            reads = [op.members(keys.items(placement_id), *_range(item_id)) for item_id in missing]
            for item_id, found in zip(missing, await self._store.read(*reads, urgent=urgent), strict=True):
                item = cached[item_id] = Item.of(_features(found[0]), "features") if found else None
                self._nbytes += ENTRY_BYTES + (item.nbytes if item else 0)
        return cached

    async def sync(self) -> None:
        """Forget the items that have changed since they were fetched."""
        if self._epoch != self._placements.epoch:
            self._epoch, self._cached, self._revisions, self._nbytes = self._placements.epoch, {}, {}, 0
        for placement_id, known in list(self._revisions.items()):
            placement = self._placements.by_id.get(placement_id)
            latest = placement.items_revision if placement else 0
            if latest == known:
                continue
            span = _change_key(placement_id, known + 1), _change_key(placement_id, latest + 1)
            (changes,) = await self._store.read(op.members(keys.ITEM_CHANGES, *span))
            cached = self._cached.get(placement_id, {})
            if len(changes) != latest - known:
                cached.clear()
            try:
                for change in changes:
                    for item_id in codec.decode(change[len(span[0]) :], list[str]):
                        cached.pop(item_id, None)
            except UnreadableStateError:
                cached.clear()
            self._revisions[placement_id] = latest

    async def register(self, placement: str, items: list[Candidate]) -> None:
        encoded, lengths = {}, set()
        async for index, item in paced(enumerate(items)):
            checked = Item.of(item.features, f"items[{index}].features")
            features = json.decode(item.features) if item.features else None
            if features is None:
                raise InvalidInputError(f"items[{index}].features", "is missing")
            if not 0 < len(item_id := str(item.id)) <= limits.NAME_LENGTH or item_id in encoded:
                cause = "appears twice" if item_id in encoded else f"must have 1 to {limits.NAME_LENGTH} characters"
                raise InvalidInputError(f"items[{index}].id", cause)
            if checked.vector:
                lengths.add(len(features))
            if len(lengths) > 1:
                cause = f"lists of {min(lengths)} and of {max(lengths)} numbers cannot be ranked together"
                raise InvalidInputError(f"items[{index}].features", cause)
            encoded[item_id] = _range(item_id)[0] + codec.encode(features)
        key = keys.items(keys.placement_id(placement))
        (held,) = await self._store.read(op.count(key))
        if held + len(encoded) > limits.ITEMS:
            replaced = sum(await self._store.read(*(op.count(key, *_range(item_id)) for item_id in encoded)))
            if held + len(encoded) - replaced > limits.ITEMS:
                raise InvalidInputError("items", f"a placement holds at most {limits.ITEMS:,} items; delete some")
        for ids in chunks(list(encoded)):
            await self._change(placement, ids, op.add(key, [encoded[item_id] for item_id in ids]))

    async def look_up(self, placement: str, item_id: str) -> Any:
        (found,) = await self._store.read(op.members(keys.items(keys.placement_id(placement)), *_range(item_id)))
        if not found:
            raise NotFoundError("no item has this id")
        return _features(found[0])

    async def remove(self, placement: str, item_id: str) -> None:
        await self.look_up(placement, item_id)
        await self._change(placement, [item_id])

    async def _change(self, name: str, ids: Sequence[str], *additions: op.Operation) -> None:
        placement_id = keys.placement_id(name)

        def revised(placement: Placement) -> tuple[Placement, list[op.Operation]]:
            revision = placement.items_revision + 1
            return structs.replace(placement, items_revision=revision), [
                *(op.remove_range(keys.items(placement_id), *_range(item_id)) for item_id in ids),
                *additions,
                op.add(keys.ITEM_CHANGES, [_change_key(placement_id, revision) + codec.encode(ids)]),
                op.remove_range(
                    keys.ITEM_CHANGES, placement_id, _change_key(placement_id, max(revision - KEPT_CHANGES, 0))
                ),
            ]

        await self._placements.update(name, revised)
        await self.sync()


def _range(item_id: str) -> tuple[bytes, bytes]:
    """An item's member begins with its id, after the id's length, so that no id is a prefix of another."""
    encoded = item_id.encode()
    prefix = len(encoded).to_bytes(2) + encoded
    return prefix, op.after(prefix)


def _features(member: bytes) -> Any:
    return codec.decode(member[2 + int.from_bytes(member[:2]) :], object)


def _change_key(placement_id: bytes, revision: int) -> bytes:
    return placement_id + revision.to_bytes(8)
