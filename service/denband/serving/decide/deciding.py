"""/recommend: rank the candidates, choose what to show, and record the decision."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from random import Random
from typing import TypeVar

from cachetools import TTLCache
from msgspec import Raw, structs

from denband import limits
from denband.answers import Recommendation
from denband.errors import (
    NoRoomError,
    NotFoundError,
    UnavailableError,
    UnreadableStateError,
)
from denband.features.item import Item
from denband.features.offer import Offer, unfeatured_ids
from denband.models.events.blend import AnyBlend, EventsBlend, explain_own
from denband.models.model import Model
from denband.models.sharing.blend import Blend
from denband.selection.constraints import Constraints
from denband.serving import decision_ids, pacing
from denband.serving.catalogue import Catalogue
from denband.serving.decide.blending import Blender
from denband.serving.decide.choosing import add_explanations, choose, constraints_for, ranked_indices
from denband.serving.decision_ids import KeyClock
from denband.serving.groups import Groups, ServingCopy
from denband.serving.patience import while_store_answers
from denband.serving.requests import Recommend, check_list_length
from denband.serving.served import Served
from denband.serving.sharing.following import Pools
from denband.serving.state import items, own_ids, pieces, schedule, waiting
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import GroupKeys, keys_named, pool_keys
from denband.serving.state.own_ids import AFTERLIFE_SECONDS, Claim
from denband.serving.state.placements import UNKNOWN, Placements, Settings
from denband.serving.state.waiting import Decision
from denband.serving.train.ensembles import Ensembles
from denband.store import codec
from denband.store.interface import Store

# In memory an item can take twice what it does as stored, which is what an offer is limited in.
MOST_ITEM_BYTES = 5 * limits.BODY_BYTES
WARNING_SECONDS = 60
MOST_WARNINGS = 20
# In microseconds. A request that is read this quickly is scored quickly too, whatever its context.
SLIGHT_COST = 150
CANDIDATE_COST = 1
LIST_BYTE_COST = 0.006
# `distinct` decodes each candidate's features, which makes it this many times as costly.
DISTINCT_TO_OFFERING = 5
EXPLAINED_ARM_COST = 500
# Explaining an arm also costs this many times as much as scoring it.
EXPLAINING_TO_SCORING = 20

T = TypeVar("T")

log = logging.getLogger("denband")


class Decider:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        groups: Groups,
        pools: Pools,
        catalogue: Catalogue,
        ensembles: Ensembles,
        served: Served,
    ) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._catalogue, self._ensembles, self._served = catalogue, ensembles, served
        self._pools, self._blender = pools, Blender(store, groups, pools, ensembles)
        self._rng = Random()
        self._clock = KeyClock(self._rng)
        # An explanation may wait long for its group's learner, and must not keep other pages waiting too.
        self._places, self._places_to_explain = pacing.Places(), pacing.Places()
        # How many pages this worker has been asked for.
        self.pages = 0
        self._warned: TTLCache[str, bool] = TTLCache(MOST_WARNINGS, WARNING_SECONDS)

    async def recommend(self, request: Recommend, body_bytes: int = 0) -> Recommendation:
        """Always answers valid input: without the store, from the last known copy and with `recorded` false."""
        decision_ids.check_own_id(request.decision_id)
        self.pages += 1
        keys = keys_named(request.placement, request.group)
        candidate_cost = CANDIDATE_COST + self._catalogue.item_cost(keys.placement)
        if request.distinct:
            candidate_cost *= DISTINCT_TO_OFFERING
        byte_cost = LIST_BYTE_COST if _has_plain_lists(request) else pacing.JSON_BYTE_COST
        cost = body_bytes * byte_cost + len(request.candidates) * candidate_cost
        if cost <= pacing.MOST_INLINE_COST:
            return await self._recommend(request, keys, cost)
        places = self._places_to_explain if request.explain else self._places
        async with places.for_cost(cost):
            return await self._recommend(request, keys, cost)

    async def _recommend(self, request: Recommend, keys: GroupKeys, cost: float) -> Recommendation:
        """`cost` is that of reading the request's features."""
        knows_placements, constraints = self._placements.synced, None
        try:
            offer, can_record = await _offer(request, self._catalogue.cached(keys.placement), cost), True
        except KeyError:
            offer, can_record = await self._offer_of_items(request, keys, cost)
        if request.pinned or request.distinct:
            constraints = await pacing.run(cost, constraints_for, request, offer, knows_placements and can_record)
        # A look at the pool then shares its trip to the store with the look at the group.
        self._pools.look(keys.placement)
        crossing_cost = offer.cost if cost > SLIGHT_COST else 0.0
        if request.context:
            cost += crossing_cost

        while True:
            copy = self._groups.fresh(keys, offer.list_length)
            if copy is None:
                copy, can_record = await self._open(request, keys, offer, can_record, cost)
            blend: AnyBlend = await self._blender.blend(keys, request.group, copy, try_store=can_record)
            settings = self._placements.settings(keys.placement)
            # A pool scores every offer in a context.
            choosing_cost = cost + (crossing_cost if blend.pool else 0)
            if isinstance(blend, Blend) and settings.declared:
                blend = EventsBlend(blend, settings.declared.weighting)
                choosing_cost += (len(settings.events) - 1) * offer.cost
            answer, decision, stored = await pacing.run(
                choosing_cost, self._choose, request, offer, constraints, blend, settings
            )
            if request.explain and can_record:
                await self._explain(keys, offer, blend, answer, cost)
            key = self._clock.next()
            if copy is None or not can_record or copy.header.damage:
                return self._with_id(answer, keys, key, decision)
            try:
                member: bytes | None = key + stored
                if len(stored) > pieces.LARGEST_WHOLE_BYTES:
                    member = await self._stub_member(keys, copy, key, decision, stored)
                if member is None:
                    recorded = None
                elif decision.own_id is None:
                    recorded = await self._record(keys, copy, key, decision, member, answer)
                else:
                    recorded = await self._record_under_own_id(keys, copy, decision, member, answer, offer.ids)
            except (UnavailableError, UnreadableStateError):
                return self._with_id(answer, keys, key, decision)
            if recorded is not None:
                return recorded
            # The group was forgotten, restored or stopped since this worker last looked, so the choice is void.
            copy.fresh_until = 0

    def _choose(
        self, request: Recommend, offer: Offer, constraints: Constraints | None, blend: AnyBlend, settings: Settings
    ) -> tuple[Recommendation, Decision, bytes]:
        """The answer, the decision, and the decision encoded."""
        answer, decision = choose(request, offer, constraints, blend, settings, self._placements.salt, self._rng)
        return answer, decision, codec.encode(decision)

    async def _stub_member(
        self, keys: GroupKeys, copy: ServingCopy, key: bytes, decision: Decision, stored: bytes
    ) -> bytes | None:
        """Store a large decision in pieces, unless it repeats an own id. None if the group has changed."""
        if decision.own_id is not None:
            _, found = await own_ids.find(self._store, decision.own_id, urgent=True)
            if found.claim:
                return waiting.decision_member(key, pieces.stub_of(decision, stored))
        stub = await pieces.write(self._store, keys, copy.stored_header, key, decision, stored, urgent=True)
        return None if stub is None else waiting.decision_member(key, stub)

    async def _record(
        self, keys: GroupKeys, copy: ServingCopy, key: bytes, decision: Decision, member: bytes, answer: Recommendation
    ) -> Recommendation | None:
        transaction = (
            HEADER.require(keys, copy.stored_header),
            waiting.add_decision(keys, member),
            schedule.wake(keys),
        )
        if await self._store.run(transaction, urgent=True) is None:
            return None
        answer.recorded = True
        return self._with_id(answer, keys, key, decision)

    async def _record_under_own_id(
        self,
        keys: GroupKeys,
        copy: ServingCopy,
        decision: Decision,
        member: bytes,
        answer: Recommendation,
        ids: list[str],
    ) -> Recommendation | None:
        """The first answer that was given for the id."""
        own_id, settings = str(decision.own_id), self._placements.settings(keys.placement)
        mine = Claim(
            group=keys.id,
            stored_header=copy.stored_header,
            member=member,
            held=[],
            lifetime=settings.waiting_seconds + AFTERLIFE_SECONDS,
            recommendation=structs.replace(answer, decision_id=own_id, recorded=True),
            candidates=own_ids.candidates_digest(ids),
        )
        first = await own_ids.take(self._store, own_id, mine, settings.longest_window, bool(settings.events))
        if first is not mine:
            if waiting.decode_decision(member).piece_bytes:
                await self._store.run(pieces.remove_unlogged(keys, mine.key), urgent=True)
            _check_is_repeat(first, mine, ids)
        try:
            delivered = await own_ids.deliver(self._store, first, urgent=True)
        except UnavailableError:
            self._served["unrecorded", keys.placement] += 1
            return structs.replace(first.recommendation, recorded=False)
        if not delivered:
            await own_ids.withdraw(self._store, own_id, first)
            return None
        self._served[answer.mode if first is mine else "repeated", keys.placement] += 1
        return first.recommendation

    def _with_id(self, answer: Recommendation, keys: GroupKeys, key: bytes, decision: Decision) -> Recommendation:
        flags = decision_ids.flags_of(decision)
        answer.decision_id = decision.own_id or decision_ids.issue(self._placements.salt, keys.id, key, flags)
        self._served[answer.mode if answer.recorded else "unrecorded", keys.placement] += 1
        return answer

    async def _offer_of_items(self, request: Recommend, keys: GroupKeys, cost: float) -> tuple[Offer, bool]:
        """The offer, once registered items are fetched, and whether the store could be reached for them."""
        ids = unfeatured_ids(request.candidates)
        fetching = asyncio.create_task(self._catalogue.fetch(keys.placement, ids, "candidates", MOST_ITEM_BYTES))
        try:
            found, can_record = await while_store_answers(self._store, [items.count(keys.placement)], fetching), True
        except (UnavailableError, UnreadableStateError):
            known = self._catalogue.cached(keys.placement) or {}
            found, can_record = {each: known.get(each) for each in ids}, False
        return await _offer(request, found, cost), can_record

    async def _open(
        self, request: Recommend, keys: GroupKeys, offer: Offer, try_store: bool, cost: float
    ) -> tuple[ServingCopy | None, bool]:
        """The group's copy and True; or, failing that, the last one known and False."""
        if request.logged and keys.id not in self._groups.copies:
            # A request that will be refused must not create its group.
            blank = Blend(request.group, self._groups.blank)
            await pacing.run(cost, self._choose, request, offer, None, blank, UNKNOWN.settings)
        if try_store:
            try:
                copy = await self._groups.open(keys, request.placement, request.group, offer.list_length, urgent=True)
            except NoRoomError as error:
                self._warn_of_no_room(request.placement, error)
            except (UnavailableError, UnreadableStateError):
                pass
            else:
                return copy, True
        last_known = self._groups.copies.get(keys.id)
        if last_known:
            check_list_length(last_known.header.list_length, offer.list_length)
        return last_known, False

    def _warn_of_no_room(self, placement: str, error: NoRoomError) -> None:
        if placement not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned[placement] = True
            log.warning(
                "Pages of a new %s of %r are answered, but not recorded: %s", error.field, placement, error.cause
            )

    async def _explain(
        self, keys: GroupKeys, offer: Offer, blend: AnyBlend, answer: Recommendation, scoring_cost: float
    ) -> None:
        arm_cost = EXPLAINED_ARM_COST + EXPLAINING_TO_SCORING * scoring_cost / len(offer.ids)
        cost, indices = scoring_cost + len(answer.ranking) * arm_cost, ranked_indices(answer, offer)
        with suppress(NotFoundError, UnavailableError, UnreadableStateError):
            explanations = await self._consult(keys, cost, partial(explain_own, blend, offer, indices))
            if blend.weight:
                with_pool = partial(blend.explain, offer, indices, explanations)
                # The pool may have gone since it scored the page.
                with suppress(NotFoundError, UnavailableError, UnreadableStateError):
                    explanations = await self._consult(pool_keys(keys.placement), cost, with_pool)
            add_explanations(answer, explanations)

    async def _consult(self, keys: GroupKeys, cost: float, ask: Callable[[Model], T]) -> T:
        """Loading the ensemble may take a while, but is given up if the store stalls."""

        async def with_ensemble() -> T:
            async with self._ensembles.reading(keys) as ensemble:
                return await pacing.run(cost + ensemble.backlog_cost, lambda: ask(ensemble.own_model()))

        asking = asyncio.create_task(with_ensemble())
        try:
            return await while_store_answers(self._store, [HEADER.get(keys)], asking)
        finally:
            if asking.cancel():
                await asyncio.wait([asking])


def _has_plain_lists(request: Recommend) -> bool:
    """Judged by the first candidate. Numbers are read several times as fast as names."""
    features = getattr(request.candidates[0], "features", None)
    if request.context or type(features) is not Raw:
        return False
    text = memoryview(features)
    return text[0] == ord("[") and text[-2] != ord("}")


def _offer(request: Recommend, registered: Mapping[str, Item | None] | None, cost: float) -> Awaitable[Offer]:
    return pacing.run(cost, Offer, request.candidates, request.context, registered)


def _check_is_repeat(first: Claim, repeat: Claim, ids: list[str]) -> None:
    # Without a digest, all that can be checked is that the first answer is still a possible one.
    same = first.candidates == repeat.candidates if first.candidates else set(first.recommendation.arms) <= set(ids)
    same_rules = waiting.decode_decision(first.member).rules == waiting.decode_decision(repeat.member).rules
    decision_ids.check_is_repeat(same_group=first.group == repeat.group, same_candidates=same, same_rules=same_rules)
