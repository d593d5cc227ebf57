"""Small jobs that between them call every compiled function which the service runs."""

from collections.abc import Callable
from itertools import product
from random import Random
from typing import Any

from msgspec import json

from denband.features.offer import Candidate, Offer
from denband.models.model import Observation
from denband.models.registry import new_model, scorer_from_state
from denband.models.sharing.blend import Blend
from denband.models.untaught import run_upgrading_code, untaught_scorers
from denband.policies.registry import DEFAULT_POLICY, POLICY_NAMES, policy_named
from denband.selection.ranking import Ranking
from denband.selection.selecting import select
from denband.store import codec

_LISTS = b'[{"id": "a", "features": [0.1, 0.9]}, {"id": "b", "features": [0.7, 0.2]}]', None
_NAMED = b'[{"id": "a", "features": {"price": 2, "tags": ["new"]}}, {"id": "b"}]', {"device": "phone", "new": True}
# Enough for a step in the level to be sought.
_ROUNDS = 160

_Request = tuple[bytes, dict[str, Any] | None]


def _offer(request: _Request) -> Offer:
    candidates, context = request
    return Offer(json.decode(candidates, type=list[Candidate]), context)


def _choose() -> None:
    """All that a page runs while nothing has been learned."""
    blank = new_model(DEFAULT_POLICY, {}).scorer()
    for offer in map(_offer, (_LISTS, _NAMED)):
        scores = Blend("", blank).score(offer).scores
        select(scores, Random())
        Ranking(scores).levels()


def _score() -> None:
    """The rest of what a page may run."""
    for scorer, offer in product(untaught_scorers(list_length=2), map(_offer, (_LISTS, _NAMED))):
        scorer.expected(Blend("", scorer, scorer, 0.5).score(offer).means, 1)


def _learn(request: _Request) -> None:
    offer = _offer(request)
    for policy in POLICY_NAMES:
        model = new_model(policy, {})
        shown = [turn % 2 for turn in range(_ROUNDS)]
        model.learn([Observation.of(offer, arm, 0, float(arm)) for arm in shown])
        model.learn([Observation.of(offer, 0, 1, 0.0)])
        model.experts()
        model.view().expected(model.view().score(offer)[1], 1)
        model.explain(offer, [0])
        scorer_from_state(codec.decode(codec.encode(model.scorer().state()), dict[str, Any])).score(offer)


def _learn_names() -> None:
    _learn(_NAMED)
    run_upgrading_code()


def _learn_lists() -> None:
    _learn(_LISTS)
    policy_named(DEFAULT_POLICY)(1).reset(0)


CHOOSING, SCORING = "choosing", "scoring"
EXERCISES: dict[str, Callable[[], None]] = {
    CHOOSING: _choose,
    SCORING: _score,
    "learning-names": _learn_names,
    "learning-lists": _learn_lists,
}
# One process compiles each, in order. Exercises that share kernels belong together, since kernels are not cached.
BATCHES = (CHOOSING, SCORING, "learning-names"), ("learning-lists",)
