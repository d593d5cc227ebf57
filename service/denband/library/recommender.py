"""The service's selection and models in the caller's process, behind `Client`'s calls."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from itertools import islice
from random import Random
from threading import Lock
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec import ValidationError, convert, json, msgpack

from denband.answers import Receipt, Recommendation
from denband.client import calls
from denband.client.calls import Call, Json
from denband.errors import InvalidInputError, NotFoundError
from denband.evaluation.arms.counts import ArmCounts
from denband.features.item import Registered
from denband.features.offer import Offer
from denband.library import events
from denband.library.decisions import Decisions, Remembered, event_bytes
from denband.library.groups import Group
from denband.library.pools import PoolModels
from denband.library.seeding import seeded
from denband.models.events.blend import AnyBlend, EventsBlend, explain_own
from denband.models.model import Model
from denband.models.sharing.blend import Blend
from denband.serving.admin.asking import GROUPS_ASKED, AskedGroup, ask
from denband.serving.admin.totals import by_traffic
from denband.serving.catalogue import ItemChecker
from denband.serving.decide.choosing import add_explanations, choose, constraints_for, ranked_indices
from denband.serving.decision_ids import PREFIX, KeyClock, check_is_repeat, check_own_id
from denband.serving.decoding import decode_json, invalid_input
from denband.serving.requests import (
    DEFAULT_NAME,
    Feedback,
    Items,
    Name,
    Recommend,
    Shown,
    check_list_length,
    no_group,
    slot_of,
    slots_of,
)
from denband.serving.state.events.declared import undeclared
from denband.serving.state.log import Settled
from denband.serving.state.metrics import Total
from denband.serving.state.own_ids import candidates_digest
from denband.serving.state.placements import Placement, configured
from denband.serving.state.waiting import Decision

P = ParamSpec("P")
T = TypeVar("T")

_LATEST_OUTCOMES = 1_000
_NO_DECISION = "its decision has not arrived yet, or is too old to be remembered"


def _arguments_of(
    build: Callable[P, Call[T]],
) -> Callable[[Callable[["Recommender", Call[T]], T]], Callable[Concatenate["Recommender", P], T]]:
    """Give a method the arguments of one of `Client`'s, and pass it the call that `Client` would have sent."""

    def decorate(handle: Callable[["Recommender", Call[T]], T]) -> Callable[Concatenate["Recommender", P], T]:
        @wraps(build, assigned=("__name__", "__annotations__"))
        def method(recommender: "Recommender", /, *args: P.args, **kwargs: P.kwargs) -> T:
            return handle(recommender, build(*args, **kwargs))

        method.__doc__ = handle.__doc__
        return method

    return decorate


class Recommender:
    """Takes `Client`'s arguments and gives its answers, with no server or store. Safe to share between threads.

    Each reward is learned at once. There is no window, so silence teaches nothing: send the zeros too.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._rng = seeded(seed)
        self._salt = self._rng.randbytes(16)
        self._clock = KeyClock(Random())
        self._placements: dict[str, Placement] = {}
        self._items: dict[str, Registered] = {}
        # By placement and then by name.
        self._groups: dict[str, dict[str, Group]] = {}
        self._pools = PoolModels()
        self._decisions = Decisions()
        self._pages = 0
        self._lock = Lock()

    @_arguments_of(calls.recommend)
    def recommend(self, call: Call[Recommendation]) -> Recommendation:
        """Rank the candidates, and say which to show."""
        request = decode_json(call.content(), Recommend)
        check_own_id(request.decision_id)
        with self._lock:
            return self._recommend(request, str(request.decision_id))

    @_arguments_of(calls.feedback)
    def feedback(self, call: Call[Receipt]) -> Receipt:
        """Learn a reward. The first for each slot and event stands."""
        if call.foregone is not None:
            return call.foregone
        outcome = decode_json(call.content(), Feedback)
        _refuse_issued_id(outcome.decision_id)
        arm = None if outcome.arm is None else str(outcome.arm)
        with self._lock:
            remembered = self._decisions.get(outcome.decision_id)
            if remembered is None:
                names = {name for each in self._placements.values() for name in each.settings.events}
                if outcome.event and outcome.event not in names:
                    raise undeclared(outcome.event, names)
                is_first = self._decisions.hold(outcome.decision_id, arm, outcome.event, float(outcome.reward))
                return Receipt("held" if is_first else "duplicate", _NO_DECISION)
            if not self._learn(remembered, arm, outcome.event, float(outcome.reward)):
                return Receipt("duplicate")
        return Receipt("learned" if call.query.get("wait") else "accepted")

    @_arguments_of(calls.shown)
    def shown(self, call: Call[Receipt]) -> Receipt:
        """Check a confirmation. Nothing comes of it, since a slot without a reward teaches nothing here anyway."""
        if call.foregone is not None:
            return call.foregone
        request = decode_json(call.content(), Shown)
        _refuse_issued_id(request.decision_id)
        with self._lock:
            remembered = self._decisions.get(request.decision_id)
        if remembered is None:
            return Receipt("held", _NO_DECISION)
        slots_of(request.seen or [], remembered.decision.arms)
        return Receipt("accepted")

    def group(self, name: str = DEFAULT_NAME, placement: str = DEFAULT_NAME) -> Json:
        """A group's counts, experts and change points."""
        _check_name("name", name)
        _check_name("placement", placement)
        with self._lock:
            return _as_json(self._group(placement, name).view())

    def arms(self, placement: str = DEFAULT_NAME, group: str | None = None) -> Json:
        """Who wins, for whom and why: in a placement, or in one of its groups."""
        _check_name("name", placement)
        with self._lock:
            groups = self._groups.get(placement, {}) if group is None else {group: self._group(placement, group)}
            taught = [summary for each in groups.values() if (summary := each.summary()).learned]
            total, sources = Total(ArmCounts(), time.time(), 0.0), []
            total.value.absorb((each.arm_counts() for each in groups.values()), total.time)
            for summary in by_traffic(taught, GROUPS_ASKED):
                asked, known = groups[summary.group], self._placement(placement)
                blend = _blend(known, asked, self._pools.for_page(known, self._groups[placement], asked))
                latest = list(islice(reversed(asked.log), _LATEST_OUTCOMES))[::-1]
                sources.append(AskedGroup(summary, blend, asked.list_length, latest, asked.arm_counts().features))
            return _as_json(ask(total, len(taught), sources, self._items.get(placement, {})))

    def configure(self, placement: str = DEFAULT_NAME, **changes: Any) -> Json:
        """Change some of a placement's settings, and return them all."""
        _check_name("name", placement)
        changes = decode_json(calls.configure(placement, **changes).content(), dict[str, Any])
        with self._lock:
            old = self._placement(placement)
            try:
                new = configured(old, changes)
            except ValidationError as error:
                raise invalid_input(error) from None
            self._placements[placement] = new
            is_switched = new.policy_revision != old.policy_revision
            if is_switched:
                for group in self._groups.get(placement, {}).values():
                    group.switch(new)
            if is_switched or not new.settings.shares:
                self._pools.drop(placement)
        return _as_json(new.settings)

    def register_items(self, placement: str, items: Mapping[Any, Any]) -> Json:
        """Register features by id, so that requests can send ids alone."""
        _check_name("name", placement)
        candidates = decode_json(calls.register_items(placement, items).content(), Items).items
        assert isinstance(candidates, list)
        checked = {item_id: item for item_id, _, item in map(ItemChecker().check, candidates)}
        with self._lock:
            self._items.setdefault(placement, Registered()).update(checked)
        return {"stored": len(checked)}

    def _placement(self, name: str) -> Placement:
        return self._placements.get(name) or Placement(name)

    def _group(self, placement: str, name: str) -> Group:
        if name not in self._groups.get(placement, {}):
            raise no_group(placement, name)
        return self._groups[placement][name]

    def _recommend(self, request: Recommend, decision_id: str) -> Recommendation:
        """Changes nothing until the request is known to be valid."""
        placement = self._placement(request.placement)
        offer = Offer(request.candidates, request.context, self._items.get(request.placement))
        constraints = constraints_for(request, offer)
        groups = self._groups.get(request.placement, {})
        group = groups.get(request.group) or Group(placement, request.group)
        check_list_length(group.list_length, offer.list_length)
        pool = self._pools.for_page(placement, groups, group)
        blend = _blend(placement, group, pool)
        answer, decision = choose(request, offer, constraints, blend, placement.settings, self._salt, self._rng)
        candidates = candidates_digest(offer.ids)
        if first := self._decisions.get(decision_id):
            check_is_repeat(
                same_group=first.group is group,
                same_candidates=first.candidates == candidates,
                same_rules=first.decision.rules == decision.rules,
            )
            return msgpack.decode(first.answer, type=Recommendation)

        answer.decision_id, answer.recorded = decision_id, True
        if request.explain:
            _explain(answer, offer, blend, group.model, pool)
        self._groups.setdefault(request.placement, groups)[request.group] = group
        self._pools.keep(request.placement, pool)
        group.list_length = group.list_length or offer.list_length
        group.decisions += 1
        self._pages += 1
        self._remember(answer, decision, group, candidates)
        return answer

    def _remember(self, answer: Recommendation, decision: Decision, group: Group, candidates: bytes) -> None:
        """Also learns the rewards that came first. `candidates` is their digest."""
        # The caller may change the answer's list of arms. There is no report or export that would need the rest.
        decision.arms, decision.evidence, decision.others = list(answer.arms), None, None
        slots = set(range(len(answer.arms)))
        remembered = Remembered(group, self._clock.next(), decision, candidates, msgpack.encode(answer), slots)
        remembered.event_bytes = event_bytes(len(slots), len(self._placement(group.placement).settings.events))
        self._decisions.add(answer.decision_id, remembered)
        for (arm, event), reward in self._decisions.take_held(answer.decision_id).items():
            # As in the service, a held reward that fits no slot is let go.
            with suppress(InvalidInputError):
                self._learn(remembered, arm, event, reward)

    def _learn(self, remembered: Remembered, arm: str | None, event: str | None, reward: float) -> bool:
        """False if the arm's slot has already had a reward for this event."""
        group, decision = remembered.group, remembered.decision
        slot, settings = slot_of(arm, decision.arms), self._placement(group.placement).settings
        settled = None
        if declared := settings.declared:
            event, silence = declared.named(event), settings.missing_reward
            settled = events.reported(remembered, slot, event, reward, declared, silence, self._pages)
        elif event:
            raise undeclared(event, [])
        elif slot in remembered.unanswered:
            rewards: list[float | None] = [None] * len(decision.arms)
            rewards[slot] = reward
            settled = Settled(remembered.key, decision, rewards)
        if settled is None:
            return False
        group.learn(settled, settings)
        self._pools.learn(group, settled)
        if remembered.unanswered == {slot}:
            group.count_settled(dropped=False)
        remembered.unanswered.discard(slot)
        return True


def _blend(placement: Placement, group: Group, pool: Model | None) -> AnyBlend:
    own, declared = group.model.view(), placement.settings.declared
    plain = Blend(group.name, own, pool.view(), group.pool_weight) if pool else Blend(group.name, own)
    return EventsBlend(plain, events.weighting(declared)) if declared else plain


def _explain(answer: Recommendation, offer: Offer, blend: AnyBlend, own: Model, pool: Model | None) -> None:
    indices = ranked_indices(answer, offer)
    explanations = explain_own(blend, offer, indices, own)
    if pool and blend.weight:
        explanations = blend.explain(offer, indices, explanations, pool)
    add_explanations(answer, explanations)


def _refuse_issued_id(decision_id: str) -> None:
    if decision_id.startswith(PREFIX):
        raise NotFoundError("this recommender never issued that decision_id")


def _check_name(field: str, name: str) -> None:
    try:
        convert(name, Name)
    except ValidationError as error:
        raise InvalidInputError(field, invalid_input(error).cause) from None


def _as_json(answer: object) -> Json:
    return json.decode(json.encode(answer), type=Json)
