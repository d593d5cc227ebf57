"""One group's learner: a policy for the most useful features, and the long tail for the rest."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from denband.features.offer import Offer
from denband.features.vectors import STORED, WIDEST_PLAIN, stacked
from denband.models.explanations import (
    MOST_CONTRIBUTIONS,
    Change,
    Contribution,
    Explanation,
    Shift,
)
from denband.models.hybrid.columns import Columns
from denband.models.hybrid.contributions import weightiest, weightiest_in_tail
from denband.models.hybrid.scorer import HybridScorer, identifying_rows, policy_class
from denband.models.hybrid.shown import Shown, ShownContext
from denband.models.hybrid.tail import BLANK, Lookup, Tail
from denband.models.model import Observation
from denband.models.positions import Positions
from denband.policies.policy import MOST_CHANGE_POINTS, Expert, Floats, Policy, Ranker, State

_NO_COLUMNS = Columns()
_NO_CONTEXT = ShownContext(None)
# For `nbytes`: about how many matrices are kept by a policy that does not say.
_MATRICES = 16
_CHANGE_BYTES = 500
_OVERHEAD_BYTES = 4_000
_read_changes = msgspec.msgpack.Decoder(list[Change]).decode


class HybridModel:
    """A `Model`. The policy has columns for plain lists, for position bias and for the most useful crosses."""

    def __init__(self, policy: str, parameters: dict[str, float]) -> None:
        self._begin(policy_class(policy)(0, **parameters))

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def learned(self) -> int:
        return self.policy.learned

    @property
    def changes(self) -> int:
        return self.policy.changes

    @property
    def nbytes(self) -> int:
        policy = getattr(self.policy, "nbytes", 0) or 8 * _MATRICES * self._columns.width**2
        tail = self._tail.nbytes if self._tail else 0
        return _OVERHEAD_BYTES + policy + tail + _CHANGE_BYTES * len(self._changes)

    def experts(self) -> list[Expert]:
        return self.policy.experts()

    def learn(self, observations: Sequence[Observation]) -> Floats:
        if not observations:
            return np.empty(0)
        rows = self._plain_rows(observations) if self.policy.contextual else self._identifying_rows(observations)
        if rows is None:
            return self._learn_one_by_one(observations)
        predictions = self.policy.learn(rows, np.array([each.reward for each in observations], np.float64))
        self._note_changes()
        return predictions

    def view(self) -> HybridScorer:
        return self._scorer(self.policy, self._tail.lookup() if self._tail else BLANK)

    def scorer(self) -> HybridScorer:
        return self._scorer(self.policy.ranker(), self._tail.snapshot() if self._tail else BLANK)

    def change_points(self) -> list[Change]:
        return list(self._changes)

    def explain(self, offer: Offer, indices: Sequence[int]) -> list[Explanation]:
        if not self.policy.learned:
            return [Explanation([], [], affected=False) for _ in indices]
        rows, moments = self.view().encode(offer)
        offsets = np.zeros(len(rows)) if moments is None else moments[0]
        context = ShownContext(offer.stored_context)
        return [
            self._explanation(
                Shown(offer.ids[index], offer.stored_features(index), context), rows[index], offsets[index].item()
            )
            for index in indices
        ]

    def state(self) -> State:
        return {
            "name": self.policy.name,
            "policy": self.policy.state(),
            "columns": list(msgspec.structs.astuple(self._columns)),
            "names": list(self._names),
            "positions": self._positions and msgspec.to_builtins(self._positions),
            "changes": msgspec.msgpack.encode(self._changes),
            "tail": self._tail.state() if self._tail else None,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls.__new__(cls)
        model._begin(policy_class(state["name"]).from_state(state["policy"]))
        model._columns, model._names = Columns(*state["columns"]), list(state["names"])
        model._positions = msgspec.convert(state["positions"], Positions | None)
        model._changes = _read_changes(state["changes"])
        model._tail = state["tail"] and Tail.from_state(state["tail"])
        return model

    def _begin(self, policy: Policy) -> None:
        self.policy = policy
        self._columns = _NO_COLUMNS
        # The names of the columns that are not a plain list's, in order.
        self._names: list[str] = []
        self._positions: Positions | None = None
        self._changes: list[Change] = []
        self._announced = policy.changes
        self._tail: Tail | None = None

    def _scorer(self, ranker: Ranker, tail: Lookup) -> HybridScorer:
        policy = self.policy
        bias = self._positions.bias(policy, self._blank()) if self._positions else None
        return HybridScorer(
            policy.name, ranker if policy.learned else None, policy.contextual, self._columns, tail, bias
        )

    def _identifying_rows(self, observations: Sequence[Observation]) -> Floats:
        if not self._columns.width:
            self.policy.grow(1)
            self._name(0, "id")
        return identifying_rows([observation.arm for observation in observations])

    def _plain_rows(self, observations: Sequence[Observation]) -> Floats | None:
        """The whole batch as rows, if the policy alone can learn it."""
        if self._tail:
            return None
        self._make_room_for_list(observations[0].features)
        vectors = []
        for observation in observations:
            vector = self._plain_vector(observation)
            if vector is None or observation.slot:
                return None
            vectors.append(vector)
        matrix = stacked(vectors)
        return self._columns.rows(len(matrix), matrix) if self._names else matrix

    def _plain_vector(self, observation: Observation) -> bytes | None:
        """Its features, if they are a list that has columns and there is no context to cross them with."""
        features, size = observation.features, STORED.itemsize * self._columns.list_length
        return features if type(features) is bytes and len(features) == size and not observation.context else None

    def _learn_one_by_one(self, observations: Sequence[Observation]) -> Floats:
        predictions = np.empty(len(observations))
        context = _NO_CONTEXT
        for place, observation in enumerate(observations):
            # The slots of one decision share one context, which may be large.
            if observation.context is not context.stored:
                context = ShownContext(observation.context)
            predictions[place] = self._learn_one(observation, context)
        return predictions

    def _learn_one(self, observation: Observation, context: ShownContext) -> float:
        slot, reward = observation.slot, float(observation.reward)
        self._make_room_for_list(observation.features)
        if slot:
            self._positions = self._positions or Positions()
            for column, name in self._positions.add_steps(self.policy, slot):
                self._name(column, name)
        vector = self._plain_vector(observation)
        if vector is None:
            return self._learn_crosses(Shown(observation.arm, observation.features, context), slot, reward)
        predicted, _ = self._teach(self._columns.rows(1, stacked([vector])), 0.0, slot, reward)
        self._note_changes()
        return predicted

    def _learn_crosses(self, shown: Shown, slot: int, reward: float) -> float:
        tail = self._tail or self._start_tail()
        reward = tail.screen(reward, self.policy)
        rows = self._columns.rows(1, shown.matrix)
        met = tail.meet(shown, self._columns.holds(shown.matrix), rows[0])
        crosses, offset, _ = met
        predicted, exposure = self._teach(rows, offset, slot, reward)
        deserving = tail.learn(met, reward, predicted, exposure, bare=shown.bare)
        self._note_changes()
        if deserving >= 0:
            column = tail.promote(int(crosses["entry"][deserving]), self.policy)
            self._name(column, shown.names(crosses[[deserving]])[0])
        tail.tidy(self.policy)
        return predicted

    def _start_tail(self) -> Tail:
        self._tail = Tail()
        self._tail.hold_constant(self.policy)
        self._name(self._tail.constant_column, "constant")
        return self._tail

    def _teach(self, rows: Floats, offset: float, slot: int, reward: float) -> tuple[float, float]:
        """Give the policy one reward. Returns its prediction and the slot's exposure."""
        exposure = 1.0
        if slot and self._positions:
            offset, exposure = self._positions.place(self.policy, rows[0], self._blank(), offset, slot)
        return self.policy.learn(rows, np.array((reward,)), np.array((offset,))).item(), exposure

    def _make_room_for_list(self, features: object) -> None:
        """The first plain list that is narrow enough gets columns."""
        if self._columns.list_length or type(features) is not bytes:
            return
        start, length = self._columns.width, len(features) // STORED.itemsize
        if length <= WIDEST_PLAIN:
            self.policy.grow(start + length)
            self._columns = Columns(start + length, start, length)

    def _blank(self) -> Floats:
        """The row of an arm with no features."""
        row = np.zeros(self._columns.width)
        if self._tail:
            row[self._tail.constant_column] = 1
        return row

    def _name(self, column: int, name: str) -> None:
        """Name a column that the policy has just gained, or has given to another feature."""
        place = self._columns.place(column)
        self._names[place : place + 1] = [name]
        self._columns = msgspec.structs.replace(self._columns, width=self.policy.width)

    def _name_of(self, column: int) -> str:
        return self._columns.name(column, self._names)

    def _note_changes(self) -> None:
        new = self.policy.changes - self._announced
        if not new:
            return
        self._announced += new
        for point in self.policy.change_points[-new:]:
            moved = [Shift(self._name_of(column), float(shift)) for column, shift in point.moved]
            self._changes.append(Change(point.detected_at, point.began_at, point.expert, point.reused, moved))
        del self._changes[:-MOST_CHANGE_POINTS]
        if self._tail:
            self._tail.forget()

    def _explanation(self, shown: Shown, row: Floats, offset: float) -> Explanation:
        """`offset` is what the tail adds to the arm's mean."""
        audits = [msgspec.structs.replace(audit, mean=audit.mean + offset) for audit in self.policy.audit(row)]
        features = self._contributions(shown, row) if self.policy.contextual else []
        return Explanation(audits, features, self.policy.affected(row))

    def _contributions(self, shown: Shown, row: Floats) -> list[Contribution]:
        blank = self._blank()
        weights, _ = self.policy.weights()
        found = weightiest((row - blank) * weights, lambda columns: map(self._name_of, columns))
        # A policy may have an intercept of its own, so the constant is read from a blank row's score.
        if constant := self.policy.score(blank[None])[0].item():
            found.append(Contribution("constant", constant))
        if self._tail:
            found += weightiest_in_tail(shown, self._tail.lookup(), self._columns.holds(shown.matrix))
        return sorted(found, key=lambda feature: -abs(feature.contribution))[:MOST_CONTRIBUTIONS]
