"""/recommend: rank the candidates, choose what to show, and record the decision."""

import time
from random import Random

from msgspec import structs

from denband.answers import Recommendation
from denband.errors import InvalidInputError, NotFoundError, UnavailableError, UnreadableStateError
from denband.features.offer import Offer, unfeatured_ids
from denband.serving.decide.choosing import choose, explain
from denband.serving.events import Events
from denband.serving.requests import Recommend
from denband.serving.state import decision_ids
from denband.serving.state.catalogue import Catalogue
from denband.serving.state.decision_ids import UNCONFIRMED, KeyClock
from denband.serving.state.groups import Groups, ServingCopy, check_length
from denband.serving.state.keys import GroupKeys, keys_named
from denband.serving.state.placements import UNKNOWN, Placement, Placements, Settings
from denband.serving.state.records import Decision
from denband.serving.state.tickets import AFTERLIFE_SECONDS, Filing, Tickets
from denband.serving.train.learner import Learner
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import add, require_value


class Decider:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        groups: Groups,
        catalogue: Catalogue,
        tickets: Tickets,
        learner: Learner,
        events: Events,
    ) -> None:
        self._store, self._placements, self._groups, self._catalogue = store, placements, groups, catalogue
        self._tickets, self._learner, self._events = tickets, learner, events
        self._rng = Random()
        self._clock = KeyClock(self._rng)

    async def recommend(self, request: Recommend) -> Recommendation:
        """Always answers valid input: without the store, from the last known copy and with `recorded` false."""
        if request.decision_id is not None and request.decision_id.startswith(decision_ids.PREFIX):
            raise InvalidInputError("decision_id", f"ids that start with {decision_ids.PREFIX} are the service's own")
        keys = keys_named(request.placement, request.group)
        placement = self._placements.by_id.get(keys.placement, UNKNOWN)
        try:
            offer = Offer(request.candidates, request.context, self._catalogue.items(keys.placement, placement))
            reachable = True
        except KeyError:
            offer, reachable = await self._offer_of_items(request, keys, placement)

        while True:
            copy = self._groups.copies.get(keys.id)
            if not (
                copy and copy.fresh_until > time.monotonic() and offer.list_length in (None, copy.birth.list_length)
            ):
                copy, reachable = await self._open(request, keys, offer, reachable)
                placement = self._placements.by_id.get(keys.placement, UNKNOWN)
            answer, decision = choose(
                request,
                offer,
                (copy and copy.scorer) or self._groups.blank,
                placement.settings,
                self._placements.salt,
                self._rng,
            )
            if request.explain and reachable:
                await self._explain(keys, offer, answer)
            key = self._clock.next()
            try:
                if not (copy and reachable) or copy.birth.damage:
                    break
                if request.decision_id is not None:
                    filed = await self._file(request.decision_id, keys, copy, key, decision, answer, placement.settings)
                    if filed is not None:
                        return filed
                    continue
                transaction = (
                    require_value(keys.birth, copy.stored_birth),
                    add(keys.decisions, (key + codec.encode(decision),)),
                    add(keys.agenda, keys.wake),
                )
                if await self._store.run(transaction, urgent=True) is not None:
                    answer.recorded = True
                    break
                # The group was forgotten, restored or stopped since this worker last looked.
                copy.fresh_until = 0
            except (UnavailableError, UnreadableStateError):
                break

        flags = decision_ids.flags_of(decision) | (0 if answer.recorded else UNCONFIRMED)
        answer.decision_id = request.decision_id or decision_ids.issue(self._placements.salt, keys.id, key, flags)
        self._events[answer.mode if answer.recorded else "unrecorded", keys.placement] += 1
        return answer

    async def _offer_of_items(self, request: Recommend, keys: GroupKeys, placement: Placement) -> tuple[Offer, bool]:
        """The offer, once registered items are fetched, and whether the store could be reached for them."""
        ids = unfeatured_ids(request.candidates)
        try:
            items = await self._catalogue.fetch(keys.placement, ids, urgent=True)
        except (UnavailableError, UnreadableStateError):
            known = self._catalogue.items(keys.placement, placement) or {}
            return Offer(request.candidates, request.context, {each: known.get(each) for each in ids}), False
        return Offer(request.candidates, request.context, items), True

    async def _open(
        self, request: Recommend, keys: GroupKeys, offer: Offer, reachable: bool
    ) -> tuple[ServingCopy | None, bool]:
        if request.logged and keys.id not in self._groups.copies:
            # A request that will be refused must not create its group.
            choose(request, offer, self._groups.blank, UNKNOWN.settings, self._placements.salt, self._rng)
        if reachable:
            try:
                copy = await self._groups.open(keys, request.placement, request.group, offer.list_length, urgent=True)
            except (UnavailableError, UnreadableStateError):
                pass
            else:
                return copy, True
        if last_known := self._groups.copies.get(keys.id):
            check_length(last_known, offer.list_length)
        return last_known, False

    async def _file(
        self,
        decision_id: str,
        keys: GroupKeys,
        copy: ServingCopy,
        key: bytes,
        decision: Decision,
        answer: Recommendation,
        settings: Settings,
    ) -> Recommendation | None:
        """The first answer that was given for this id. None if the group was forgotten and the choice is void."""
        window = settings.reward_window_seconds
        promised = structs.replace(answer, decision_id=decision_id, recorded=True)
        mine = Filing(
            keys.id, copy.stored_birth, key + codec.encode(decision), [], window + AFTERLIFE_SECONDS, promised
        )
        filing = await self._tickets.claim(decision_id, mine, window)
        try:
            filed = await self._tickets.file(filing, urgent=True)
        except UnavailableError:
            self._events["unrecorded", keys.placement] += 1
            return structs.replace(filing.recommendation, recorded=False)
        if not filed:
            await self._tickets.withdraw(decision_id, filing)
            copy.fresh_until = 0
            return None
        self._events[answer.mode if filing is mine else "repeated", keys.placement] += 1
        return filing.recommendation

    async def _explain(self, keys: GroupKeys, offer: Offer, answer: Recommendation) -> None:
        try:
            model = await self._learner.model_soon(keys)
        except (NotFoundError, UnavailableError, UnreadableStateError):
            return
        explain(answer, offer, model)
