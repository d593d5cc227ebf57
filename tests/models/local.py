from random import Random

from denband.features.item import Item
from denband.features.offer import Offer
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.registry import DEFAULT_POLICY
from denband.selection.selecting import select


class Local:
    """A model, driven as the service drives it."""

    def __init__(self, seed, catalogue=None, policy=DEFAULT_POLICY):
        self.model, self._rng = new_model(policy, {}), Random(seed)
        self._items = catalogue and {arm: Item.of(features, arm) for arm, features in catalogue.items()}

    def choose(self, candidates, context, count=1):
        self._offer = Offer(candidates, context, self._items)
        self._shown = select(self.model.view().score(self._offer)[0], self._rng, count).shown
        return self._shown

    def learn(self, rewards):
        self.model.learn(
            [Observation.of(self._offer, arm, slot, rewards[slot]) for slot, arm in enumerate(self._shown)]
        )

    def means(self, candidates):
        return self.model.view().score(Offer(candidates))[1]
