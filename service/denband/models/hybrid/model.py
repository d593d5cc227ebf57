"""One group's learner: a policy for the most useful features, and the long tail for the rest."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from denband.features.offer import Offer
from denband.features.vectors import WIDEST_PLAIN, stacked
from denband.models.explanations import (
    MOST_CONTRIBUTIONS,
    Change,
    Contribution,
    Explanation,
    Shift,
)
from denband.models.hybrid.columns import Columns
from denband.models.hybrid.contributions import weightiest, weightiest_in_tail
from denband.models.hybrid.positions import Positions
from denband.models.hybrid.scorer import HybridScorer, identifying_rows, policy_class
from denband.models.hybrid.shown import Shown
from denband.models.hybrid.tail import BLANK, Lookup, Tail
from denband.models.model import Observation
from denband.policies.policy import MOST_CHANGE_POINTS, Expert, Floats, Policy, Ranker, State

_NO_COLUMNS = Columns()
# For `nbytes`: about how many matrices are kept by a policy that does not say.
_MATRICES = 16
_CHANGE_BYTES = 500
_OVERHEAD_BYTES = 4_000
_read_changes = msgspec.msgpack.Decoder(list[Change]).decode


class HybridModel:
    """Its state depends on the sequence of rewards alone, however they are batched, saved and loaded."""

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
        return _OVERHEAD_BYTES + policy + (self._tail.nbytes if self._tail else 0) + _CHANGE_BYTES * len(self._changes)

    def experts(self) -> list[Expert]:
        return self.policy.experts()

    def learn(self, observations: Sequence[Observation]) -> Floats:
        rows = self._plain_rows(observations) if observations else None
        if rows is None:
            return np.array([self._learn_one(observation) for observation in observations])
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
        explanations = []
        for index in indices:
            row, offset = rows[index], 0.0 if moments is None else float(moments[0, index])
            audits = [msgspec.structs.replace(audit, mean=audit.mean + offset) for audit in self.policy.audit(row)]
            shown = Shown(offer.ids[index], offer.stored_features(index), offer.stored_context)
            features = self._contributions(row, shown) if self.policy.contextual else []
            explanations.append(Explanation(audits, features, self.policy.affected(row)))
        return explanations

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

    def _plain_rows(self, arms: Sequence[Observation]) -> Floats | None:
        """The whole batch as rows, if the policy alone can learn it."""
        if not self.policy.contextual:
            if not self._columns.width:
                self.policy.grow(1)
                self._name(0, "id")
            return identifying_rows([each.arm for each in arms])
        self._make_room_for_list(arms[0].features)
        size = 4 * self._columns.list_length
        vectors = [
            each.features
            for each in arms
            if type(each.features) is bytes and len(each.features) == size and not (each.context or each.slot)
        ]
        if len(vectors) < len(arms) or self._tail:
            return None
        matrix = stacked(vectors)
        return self._columns.rows(len(arms), matrix)[0] if self._names else matrix

    def _learn_one(self, observation: Observation) -> float:
        features, context = observation.features, observation.context
        slot, reward = observation.slot, float(observation.reward)
        self._make_room_for_list(features)
        if slot:
            self._positions = self._positions or Positions()
            for column, name in self._positions.add_steps(self.policy, slot):
                self._name(column, name)
        if type(features) is bytes and len(features) == 4 * self._columns.list_length and not context:
            predicted = self._teach(self._columns.rows(1, stacked([features]))[0], 0.0, slot, reward)[0]
            self._note_changes()
            return predicted
        return self._learn_crosses(Shown(observation.arm, features, context), slot, reward)

    def _learn_crosses(self, shown: Shown, slot: int, reward: float) -> float:
        if self._tail is None:
            self._tail = Tail()
            self._tail.hold_constant(self.policy)
            self._name(self._tail.constant_column, "constant")
        tail = self._tail
        reward = tail.screen(reward, self.policy)
        rows, listed = self._columns.rows(1, shown.matrix)
        crosses, offset, _ = met = tail.meet(shown, listed, rows[0])
        predicted, exposure = self._teach(rows, offset, slot, reward)
        deserving = tail.learn(met, reward, predicted, exposure, bare=shown.bare)
        self._note_changes()
        if deserving >= 0:
            column = tail.promote(int(crosses["entry"][deserving]), self.policy)
            self._name(column, shown.names(crosses[[deserving]])[0])
        tail.tidy(self.policy)
        return predicted

    def _teach(self, rows: Floats, offset: float, slot: int, reward: float) -> tuple[float, float]:
        """Give the policy one reward. Returns its prediction and the slot's exposure."""
        exposure = 1.0
        if slot and self._positions:
            offset, exposure = self._positions.place(self.policy, rows[0], self._blank(), offset, slot)
        return self.policy.learn(rows, np.array((reward,)), np.array((offset,))).item(), exposure

    def _make_room_for_list(self, features: object) -> None:
        if not self._columns.list_length and type(features) is bytes and len(features) <= 4 * WIDEST_PLAIN:
            start, length = self._columns.width, len(features) // 4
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

    def _contributions(self, row: Floats, shown: Shown) -> list[Contribution]:
        blank = self._blank()
        found = weightiest((row - blank) * self.policy.weights()[0], lambda columns: map(self._name_of, columns))
        # A policy may have an intercept of its own, so the constant is read from a blank row's score.
        if constant := self.policy.score(blank[None])[0].item():
            found.append(Contribution("constant", constant))
        if self._tail:
            found += weightiest_in_tail(shown, self._tail.lookup(), self._columns.rows(1, shown.matrix)[1])
        return sorted(found, key=lambda feature: -abs(feature.contribution))[:MOST_CONTRIBUTIONS]
