"""Warm starts: decisions from before the service, with their rewards, go straight to the log."""

from collections import defaultdict

from msgspec import msgpack

from denband.errors import InvalidInputError, UnreadableStateError
from denband.features.offer import Offer, unfeatured_ids
from denband.serving.pacing import paced
from denband.serving.requests import PastDecision
from denband.serving.state.catalogue import Catalogue
from denband.serving.state.decision_ids import KeyClock
from denband.serving.state.groups import Groups
from denband.serving.state.keys import keys_named, placement_id
from denband.serving.state.placements import Placements
from denband.serving.state.records import Decision, Settled
from denband.serving.train import joining
from denband.store.interface import Store


class Historian:
    def __init__(
        self, store: Store, placements: Placements, groups: Groups, catalogue: Catalogue, clock: KeyClock
    ) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._catalogue, self._clock = catalogue, clock

    async def add(self, placement: str, decisions: list[PastDecision]) -> int:
        """Nothing is logged unless every decision is valid. Returns how many had a reward to learn."""
        registered = self._placements.by_id.get(placement_id(placement))
        items = None
        if registered and registered.items_revision:
            ids = {arm for past in decisions for arm in unfeatured_ids(past.candidates)}
            items = await self._catalogue.fetch(placement_id(placement), list(ids), urgent=False)

        by_group: defaultdict[str, list[Settled]] = defaultdict(list)
        lengths: dict[str, int] = {}
        async for index, past in paced(enumerate(decisions)):
            try:
                offer = Offer(past.candidates, past.context, items)
                _check(past, offer, lengths)
            except InvalidInputError as error:
                raise InvalidInputError(f"decisions[{index}].{error.field}", error.cause) from None
            if any(reward is not None for reward in past.rewards):
                packed = [
                    msgpack.encode((arm, offer.stored_features(slot), offer.stored_context))
                    for slot, arm in enumerate(offer.ids)
                ]
                decision = Decision(offer.ids, packed, [None] * len(packed), "history")
                by_group[past.group].append(Settled(self._clock.next(), decision, past.rewards))

        for group in by_group:
            await self._open(placement, group, lengths.get(group))
        for group, settled in by_group.items():
            if not await joining.append(self._store, keys_named(placement, group), settled):
                raise UnreadableStateError(f"group {group!r} was forgotten meanwhile, or its ledger is missing")
        return sum(map(len, by_group.values()))

    async def _open(self, placement: str, group: str, list_length: int | None) -> None:
        copy = await self._groups.open(keys_named(placement, group), placement, group, list_length, urgent=False)
        if copy.birth.damage:
            raise UnreadableStateError(f"group {group!r} has stopped learning: {copy.birth.damage}")


def _check(past: PastDecision, offer: Offer, lengths: dict[str, int]) -> None:
    if len(past.rewards) != len(offer.ids):
        raise InvalidInputError("rewards", f"has {len(past.rewards)} for {len(offer.ids)} candidates")
    if offer.list_length and (earlier := lengths.setdefault(past.group, offer.list_length)) != offer.list_length:
        cause = f"has {offer.list_length} numbers, but the group's earlier lists have {earlier}"
        raise InvalidInputError("candidates[].features", cause)
