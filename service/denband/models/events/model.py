"""A model for each event. Weights play no part in learning, so new ones apply to all that is known."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
from msgspec import msgpack, structs

from denband.features.offer import Offer
from denband.models.events.maturing import Maturing, Unripe
from denband.models.events.observations import EventObservation, Outcome
from denband.models.events.scorer import EventScorer, EventsScorer
from denband.models.explanations import Announcements, Contribution, Explanation, later_by, merged
from denband.models.model import Model, Observation, Scorer
from denband.policies.policy import Expert, Floats, State

# The name of the only model until a slot has named its events. The first of those inherits it.
UNNAMED = ""
# An event that is no longer declared keeps its model in case it returns, while there are no more than this in all.
MOST_MODELS = 12


class _Event:
    def __init__(self, model: Model, maturing: Maturing | None = None, steady_from: int | None = 0) -> None:
        self.model, self.maturing = model, maturing
        # How much the model had learned when the rate of its late events stopped ramping up. None until then.
        self.steady_from = steady_from

    def lessons(self, seen: EventObservation, outcome: Outcome) -> list[Observation]:
        """What the model can learn now."""
        if outcome.silence is None or not outcome.window:
            reward = outcome.silence if outcome.reward is None else outcome.reward
            return [] if reward is None else [seen.earning(reward)]
        if self.maturing is None:
            self.maturing, self.steady_from = Maturing(), None
        if self.steady_from is None and self.maturing.is_steady:
            self.steady_from = self.model.learned
        if seen.delay is None:
            return self.maturing.settle(seen, outcome, outcome.silence)
        return [] if outcome.reward is None else self.maturing.arrive(seen, outcome.reward, seen.delay)


class EventsModel:
    """A `Model`. Its experts are those of the first event, and an observation that names none is of that event too."""

    def __init__(self, blank: State, load: Callable[[State], Model]) -> None:
        """`load` makes a model of its state, and `blank` is that of one that has learned nothing."""
        self._blank, self._load = blank, load
        self._events = {UNNAMED: _Event(load(blank))}
        # As the latest slot had them.
        self._weights = {UNNAMED: 1.0}
        self.name = self._first.model.name
        self.learned = 0
        self.announcements = Announcements()

    @property
    def level_is_off(self) -> bool:
        return any(event.steady_from is not None and event.model.level_is_off for _, _, event in self._weighted())

    @property
    def nbytes(self) -> int:
        return sum(each.model.nbytes + (each.maturing.nbytes if each.maturing else 0) for each in self._events.values())

    def experts(self) -> list[Expert]:
        return self._first.model.experts()

    def learn(self, observations: Sequence[Observation]) -> Floats:
        """Each prediction is of the weighted sum of those events whose windows have closed."""
        return np.array(list(map(self._learn_one, observations)), np.float64)

    def scorer(self) -> EventsScorer:
        return self._scorer(lambda model: model.scorer(), Unripe.copy)

    def view(self) -> EventsScorer:
        return self._scorer(lambda model: model.view(), lambda unripe: unripe)

    def explain(self, offer: Offer, indices: Sequence[int]) -> list[Explanation]:
        parts = [(name, weight, event.model.explain(offer, indices)) for name, weight, event in self._weighted()]
        return summed_explanations(len(indices), parts)

    def model_of(self, event: str) -> Model | None:
        return self._events[event].model if event in self._events else None

    def drop_contexts(self, before: bytes) -> None:
        for event in self._events.values():
            if event.maturing:
                event.maturing.drop_contexts(before)

    def state(self) -> State:
        events = {
            name: [each.model.state(), each.maturing and each.maturing.state(), each.steady_from]
            for name, each in self._events.items()
        }
        rest = msgpack.encode((self._weights, self.learned, self.announcements))
        return {"events": events, "blank": self._blank, "rest": rest}

    @classmethod
    def from_state(cls, state: State, load: Callable[[State], Model]) -> Self:
        model = cls(state["blank"], load)
        model._events = {
            name: _Event(load(learned), maturing and Maturing.from_state(maturing), steady_from)
            for name, (learned, maturing, steady_from) in state["events"].items()
        }
        rest = msgpack.decode(state["rest"], type=tuple[dict[str, float], int, Announcements])
        model._weights, model.learned, model.announcements = rest
        return model

    @property
    def _first(self) -> _Event:
        return self._events[next(iter(self._weights))]

    def _weighted(self) -> list[tuple[str, float, _Event]]:
        return [(name, weight, self._events[name]) for name, weight in self._weights.items() if weight]

    def _scorer(self, of_model: Callable[[Model], Scorer], of_unripe: Callable[[Unripe], Unripe]) -> EventsScorer:
        """Guardrails are among them, since they may be given a weight at any time."""
        events = {
            name: EventScorer(of_model(each.model), of_unripe(each.maturing.unripe) if each.maturing else Unripe())
            for name in self._weights
            if (each := self._events[name]).model.learned
        }
        awaited = {
            name: of_unripe(maturing.unripe)
            for name in self._weights
            if name not in events and (maturing := self._events[name].maturing)
        }
        return EventsScorer(events, self._weights, awaited)

    def _learn_one(self, observation: Observation) -> float:
        if not isinstance(observation, EventObservation):
            self.learned += 1
            name, weight = next(iter(self._weights.items()))
            return weight * self._teach(name, [observation])
        self.learned += observation.is_counted
        if observation.delay is None:
            self._declare({outcome.event: outcome.weight for outcome in observation.outcomes})
        predicted = 0.0
        for outcome in observation.outcomes:
            event = self._events.get(outcome.event)
            if event and (lessons := event.lessons(observation, outcome)):
                last = self._teach(outcome.event, lessons)
                predicted += 0.0 if outcome.window else outcome.weight * last
        return predicted

    def _declare(self, weights: dict[str, float]) -> None:
        if list(weights) != list(self._weights):
            if unnamed := self._events.pop(UNNAMED, None):
                self._events[next(iter(weights))] = unnamed
            # The declared ones go last, so that those that are dropped are the longest undeclared.
            for name in weights:
                self._events[name] = self._events.pop(name) if name in self._events else _Event(self._load(self._blank))
            for name in list(self._events)[:-MOST_MODELS]:
                del self._events[name]
        self._weights = weights

    def _teach(self, name: str, lessons: list[Observation]) -> float:
        """Returns what was predicted for the last. A guardrail's changes are no changes of taste."""
        event = self._events[name]
        announced = event.model.announcements.count
        predicted: float = event.model.learn(lessons).item(-1)
        for found in event.model.announcements.since(announced):
            if self._weights.get(name) and event.steady_from is not None and found.began_at >= event.steady_from:
                counted = later_by(self.learned - found.detected_at, found)
                self.announcements.add(structs.replace(counted, began_at=max(counted.began_at, 0), event=name))
        return predicted


def summed_explanations(arms: int, parts: list[tuple[str, float, list[Explanation]]]) -> list[Explanation]:
    """From each event's name, weight and explanations. Features are named by event, and the experts are the first's."""
    explanations = []
    for arm in range(arms):
        of_arm = [(name, weight, each[arm]) for name, weight, each in parts]
        features = [
            Contribution(f"{name}: {each.feature}" if name else each.feature, weight * each.contribution)
            for name, weight, explanation in of_arm
            for each in explanation.features
        ]
        affected = any(explanation.affected for _, _, explanation in of_arm)
        explanations.append(Explanation(of_arm[0][2].experts if of_arm else [], merged(features), affected))
    return explanations


def model_of(model: Model, event: str, weights: Mapping[str, float]) -> Model | None:
    """One event's model. One that knows no event by name stands for the first."""
    is_first = event == next(iter(weights))
    if not isinstance(model, EventsModel):
        return model if is_first else None
    return model.model_of(event) or (model.model_of(UNNAMED) if is_first else None)
