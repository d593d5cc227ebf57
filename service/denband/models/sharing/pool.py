"""A placement's pool: one model that learns from all its groups, with the group as a feature of the context.

The model learns a prior for each field, so the spread of such weights as id × group is how much groups are seen to
differ. A group thus departs from the others as far as that, and its own rewards, justify.
"""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import msgpack

from denband.features.item import Item
from denband.features.offer import Offer
from denband.models.explanations import Announcements, Explanation
from denband.models.model import Model, Observation, Scorer
from denband.models.sharing.contexts import stored_in_group
from denband.models.sharing.screening import Screen
from denband.policies.policy import Expert, Floats, State

_MEMBER_BYTES = 250


class Pool:
    """A `Model` whose observations name their groups. Its offers must come through `contexts`."""

    def __init__(self, blank: State, load: Callable[[State], Model], state: State | None = None) -> None:
        """`load` makes a model of its state, and `blank` is that of one that has learned nothing."""
        self._blank, self._load = blank, load
        self._model = load(state["pooled"] if state else blank)
        self._screen = msgpack.decode(state["screen"], type=Screen) if state else Screen()
        self.name = self._model.name
        # Changes are announced by the groups that see them.
        self.announcements, self.level_is_off = Announcements(), False

    @property
    def learned(self) -> int:
        return self._screen.seen

    @property
    def nbytes(self) -> int:
        return self._model.nbytes + _MEMBER_BYTES * len(self._screen.members)

    def experts(self) -> list[Expert]:
        return self._model.experts()

    def learn(self, observations: Sequence[Observation]) -> Floats:
        """For an odd group's reward, the prediction is the reward itself."""
        predictions = np.array([each.reward for each in observations], np.float64)
        for place, each in enumerate(observations):
            reward = self._screen.admit(each.group, each.reward)
            if reward is not None:
                predictions[place] = self._learn_admitted(each, reward)
            if self._screen.review():
                self._model = self._load(self._blank)
        return predictions

    def scorer(self) -> Scorer:
        return self._model.scorer()

    def view(self) -> Scorer:
        return self._model.view()

    def explain(self, offer: Offer, indices: Sequence[int]) -> list[Explanation]:
        return self._model.explain(offer, indices)

    def state(self) -> State:
        return {"pooled": self._model.state(), "blank": self._blank, "screen": msgpack.encode(self._screen)}

    def _learn_admitted(self, observation: Observation, reward: float) -> float:
        """Returns the prediction, which is all that is made of most of a dissenter's rewards."""
        group = observation.group
        context = stored_in_group(observation.context, group)
        shown = Observation(observation.arm, observation.features, context, observation.slot, reward)
        predicted = self._model.learn([shown]).item() if self._screen.take_turn(group) else self._predict(shown)
        self._screen.compare(group, reward, predicted)
        return predicted

    def _predict(self, shown: Observation) -> float:
        view, offer = self._model.view(), Offer([shown.arm], None, {shown.arm: Item.from_stored(shown.features)})
        _, means = view.score(offer.in_context(Item.from_stored(shown.context)))
        return view.expected(means, shown.slot).item()
