"""Compiles, or loads from numba's cache, all that the policies run, so that no request waits for it."""

from itertools import product
from random import Random
from typing import Any

from msgspec import json

from denband.features.offer import Candidate, Offer
from denband.models.model import Observation
from denband.models.registry import new_model, scorer_from_state
from denband.models.sharing.blend import Blend
from denband.policies.registry import POLICY_NAMES
from denband.selection.selecting import select
from denband.store import codec

_REQUESTS = [
    (b'[{"id": "a", "features": [0.1, 0.9]}, {"id": "b", "features": [0.7, 0.2]}]', None),
    (b'[{"id": "a", "features": {"price": 2, "tags": ["new"]}}, {"id": "b"}]', {"device": "phone", "new": True}),
]
_ROUNDS = 80


def warm_up() -> None:
    for policy, (candidates, context) in product(POLICY_NAMES, _REQUESTS):
        offer, model = Offer(json.decode(candidates, type=list[Candidate]), context), new_model(policy, {})
        shown = [turn % 2 for turn in range(_ROUNDS)]
        model.learn([Observation.of(offer, arm, 0, float(arm)) for arm in shown])
        model.learn([Observation.of(offer, 0, 1, 0.0)])
        Blend("", model.scorer(), model.scorer(), 0.5).score(offer)
        model.experts()
        model.view().expected(model.view().score(offer)[1], 1)
        model.explain(offer, [0])
        select(0 * model.scorer().score(offer)[0], Random())
        scorer_from_state(codec.decode(codec.encode(model.scorer().state()), dict[str, Any])).score(offer)
