"""Warm starts: decisions from before the service, with their rewards, go straight to the log."""

import time
from collections import defaultdict
from collections.abc import Mapping
from hashlib import blake2b
from typing import Annotated

from msgspec import Meta, Struct, json

from denband.errors import InvalidInputError, UnreadableStateError
from denband.features.item import Item
from denband.features.offer import Offer, unfeatured_ids
from denband.serving.catalogue import Catalogue
from denband.serving.decision_ids import KeyClock
from denband.serving.groups import Groups
from denband.serving.pacing import paced
from denband.serving.requests import History, PastDecision
from denband.serving.state import log, schedule
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys, keys_named, placement_id
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.placements import Placements
from denband.serving.state.waiting import Decision
from denband.store.interface import Store

_sorted_json = json.Encoder(order="sorted").encode


class Imported(Struct, omit_defaults=True):
    stored: Annotated[int, Meta(description="Decisions that had a reward to learn, and were logged.")]
    repeated: Annotated[int, Meta(description="Decisions that an earlier, equal call had logged.")] = 0


class Importer:
    def __init__(
        self, store: Store, placements: Placements, groups: Groups, catalogue: Catalogue, clock: KeyClock
    ) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._catalogue, self._clock = catalogue, clock

    async def add(self, placement: str, history: History) -> Imported:
        """Nothing is logged unless every decision is valid. A call that is sent again logs only what is missing."""
        await self._placements.sync()
        items = await self._registered_items(placement_id(placement), history.decisions)
        by_group: defaultdict[str, list[Settled]] = defaultdict(list)
        lengths: dict[str, int] = {}
        call = blake2b(_sorted_json(history.batch_id), digest_size=16)
        async for index, past in paced(enumerate(history.decisions)):
            try:
                decision = _checked_decision(past, items, lengths)
            except InvalidInputError as error:
                raise InvalidInputError(f"decisions[{index}].{error.field}", error.cause) from None
            call.update(_sorted_json(past))
            if any(reward is not None for reward in past.rewards):
                by_group[past.group].append(Settled(self._clock.next(), decision, past.rewards))

        for group in by_group:
            await self._open(placement, group, lengths.get(group))
        imported = Imported(stored=0)
        for group, settled in by_group.items():
            for number, entry in enumerate(log.outcomes(time.time(), settled)):
                if await self._append(keys_named(placement, group), entry, call.digest() + number.to_bytes(2)):
                    imported.stored += len(entry.settled)
                else:
                    imported.repeated += len(entry.settled)
        return imported

    async def _registered_items(
        self, placement: bytes, decisions: list[PastDecision]
    ) -> Mapping[str, Item | None] | None:
        if not self._placements.get(placement).items_revision:
            return None
        ids = {arm for past in decisions for arm in unfeatured_ids(past.candidates)}
        return await self._catalogue.fetch(placement, list(ids), urgent=False)

    async def _open(self, placement: str, group: str, list_length: int | None) -> None:
        copy = await self._groups.open(keys_named(placement, group), placement, group, list_length, urgent=False)
        if copy.header.damage:
            raise UnreadableStateError(f"group {group!r} has stopped learning: {copy.header.damage}")

    async def _append(self, keys: GroupKeys, entry: Outcomes, digest: bytes) -> bool:
        """False if the entry with this digest was logged before."""
        while True:
            stored, is_imported = await self._store.read(PROGRESS.get(keys), log.is_imported(keys, digest))
            if stored is None:
                raise UnreadableStateError("a group was forgotten meanwhile, or part of it is missing")
            transaction = [PROGRESS.require(keys, stored)]
            if not is_imported:
                progress = PROGRESS.decode(stored)
                progress.decisions += len(entry.settled)
                progress.answered += len(entry.settled)
                _, writes = log.append(keys, progress, [entry])
                transaction += (*writes, log.add_imported(keys, digest), schedule.wake(keys))
            # The earlier call may have failed before its write was durable, so a repeat waits for that too.
            if await self._store.run(transaction, durable=True) is not None:
                return not is_imported


def _checked_decision(past: PastDecision, items: Mapping[str, Item | None] | None, lengths: dict[str, int]) -> Decision:
    """`lengths` collects the length of each group's plain lists."""
    offer = Offer(past.candidates, past.context, items)
    slots = len(offer.ids)
    if len(past.rewards) != slots:
        raise InvalidInputError("rewards", f"has {len(past.rewards)} for {slots} candidates")
    if offer.list_length and lengths.setdefault(past.group, offer.list_length) != offer.list_length:
        cause = f"has {offer.list_length} numbers, but the group's earlier lists have {lengths[past.group]}"
        raise InvalidInputError("candidates[].features", cause)
    features = [offer.stored_features(slot) for slot in range(slots)]
    return Decision(offer.ids, features, offer.stored_context, [None] * slots, "history")
