"""One group's learner: a policy for the most useful features, and the long tail for the rest."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from denband.features import positions
from denband.features.crossing import crosses_of
from denband.features.layout import WIDEST_PLAIN
from denband.features.offer import Offer
from denband.features.packing import Stored, read
from denband.features.scorer import Columns, Scorer, identifying_rows, policy_class
from denband.features.shown import Shown
from denband.features.tail import BLANK, Tail
from denband.features.vectors import stacked
from denband.learning.policy import MOST_CHANGE_POINTS, Audit, Floats, Policy, State

__all__ = ["Change", "Contribution", "Explanation", "Model", "Scorer", "Shift"]

MOST_CONTRIBUTIONS = 8
_NO_COLUMNS = Columns()
# For `nbytes`: about how many matrices a policy keeps once it has learned a few rewards.
_MATRICES = 48
_OVERHEAD_BYTES = 4_000


class Shift(Struct, frozen=True):
    feature: str
    shift: float


class Change(Struct, frozen=True):
    """An announced change. Moments are counts of rewards learned; the features that moved most come first."""

    detected_at: int
    began_at: int
    expert: int
    reused: bool
    moved: list[Shift]


class Contribution(Struct, frozen=True):
    """What one feature adds to an arm's mean."""

    feature: str
    contribution: float


class Explanation(Struct, frozen=True):
    """Why an arm has its mean, and whether the last change affected it."""

    experts: list[Audit]
    features: list[Contribution]
    affected: bool


class Model:
    """Its state depends on the sequence of rewards alone, however they are batched, saved and loaded."""

    def __init__(self, policy: str, parameters: dict[str, float]) -> None:
        self._begin(policy_class(policy)(0, **parameters))

    @property
    def nbytes(self) -> int:
        matrices = min(_MATRICES, 4 + self.policy.learned)
        tail = self._tail.nbytes if self._tail else 0
        return _OVERHEAD_BYTES + 8 * matrices * (self._columns.width + 2) ** 2 + tail + 500 * len(self._changes)

    def learn(self, packed: Sequence[bytes], slots: Sequence[int], rewards: Sequence[float]) -> Floats:
        """Learn arms that were shown, in order. Returns what was predicted for each just before."""
        arms = list(map(read, packed))
        rows = self._plain_rows(arms, slots) if arms else None
        if rows is None:
            return np.array([self._learn_one(*event) for event in zip(arms, slots, map(float, rewards), strict=True)])
        predictions = self.policy.learn(rows, np.array(rewards, np.float64))
        self._note_changes()
        return predictions

    def score(self, offer: Offer) -> tuple[Floats, Floats]:
        return self._view().score(offer)

    def scorer(self) -> Scorer:
        policy = self.policy
        return Scorer(
            policy.name,
            policy.ranker() if policy.learned else None,
            policy.contextual,
            self._columns,
            self._tail.snapshot() if self._tail else BLANK,
            tuple(positions.exposures(policy.weights()[0], self._steps)) if self._steps else (),
        )

    def change_points(self) -> list[Change]:
        return list(self._changes)

    def explain(self, offer: Offer, index: int) -> Explanation:
        if not self.policy.learned:
            return Explanation([], [], affected=False)
        view = self._view()
        rows, moments = view.encode(offer)
        row, offset = rows[index], 0.0 if moments is None else float(moments[0, index])
        audits = [msgspec.structs.replace(audit, mean=audit.mean + offset) for audit in self.policy.audit(row)]
        features = self._contributions(row, offer.pack(index)) if self.policy.contextual else []
        return Explanation(audits, features, self.policy.affected(row))

    def state(self) -> State:
        return {
            "name": self.policy.name,
            "policy": self.policy.state(),
            "columns": list(msgspec.structs.astuple(self._columns)),
            "names": list(self._names),
            "steps": list(self._steps),
            "changes": msgspec.msgpack.encode(self._changes),
            "tail": self._tail.state() if self._tail else None,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls.__new__(cls)
        model._begin(policy_class(state["name"]).from_state(state["policy"]))
        model._columns, model._names, model._steps = Columns(*state["columns"]), [*state["names"]], [*state["steps"]]
        model._changes = _read_changes(state["changes"])
        model._tail = state["tail"] and Tail.from_state(state["tail"])
        return model

    def _begin(self, policy: Policy) -> None:
        self.policy = policy
        self._columns = _NO_COLUMNS
        # The names of the columns that are not a plain list's, in order.
        self._names: list[str] = []
        # The columns that hold position bias.
        self._steps: list[int] = []
        self._changes: list[Change] = []
        self._announced = policy.changes
        self._tail: Tail | None = None

    def _view(self) -> Scorer:
        policy, tail = self.policy, self._tail.lookup() if self._tail else BLANK
        return Scorer(policy.name, policy if policy.learned else None, policy.contextual, self._columns, tail)

    def _plain_rows(self, arms: list[Stored], slots: Sequence[int]) -> Floats | None:
        """The whole batch as rows, if the policy alone can learn it."""
        if not self.policy.contextual:
            if not self._columns.width:
                self.policy.grow(1)
                self._name(0, "id")
            return identifying_rows([arm for arm, _, _ in arms])
        self._make_room_for_list(arms[0][1])
        size = 4 * self._columns.list_length
        vectors = [
            vector for _, vector, context in arms if type(vector) is bytes and len(vector) == size and not context
        ]
        if len(vectors) < len(arms) or any(slots) or self._tail:
            return None
        matrix = stacked(vectors)
        return self._columns.rows(len(arms), matrix)[0] if self._names else matrix

    def _learn_one(self, stored: Stored, slot: int, reward: float) -> float:
        _, features, context = stored
        self._make_room_for_list(features)
        if slot:
            self._make_room_for_slot(slot)
        if type(features) is bytes and len(features) == 4 * self._columns.list_length and not context:
            predicted = self._teach(self._columns.rows(1, stacked([features]))[0], 0.0, slot, reward)[0]
            self._note_changes()
            return predicted
        return self._learn_crosses(Shown(stored), slot, reward)

    def _learn_crosses(self, shown: Shown, slot: int, reward: float) -> float:
        first, tail = self._tail is None, self._tail or Tail()
        self._tail = tail
        rows, in_columns = self._columns.rows(1, shown.matrix)
        if first:
            self._name(tail.hold_constant(self.policy), "constant")
            rows = self._columns.rows(1, shown.matrix)[0]
        crosses = tail.meet(shown.terms, shown.context.terms, in_columns)
        offset, doubt = tail.predict(crosses, shown.terms, rows[0])
        predicted, exposure = self._teach(rows, offset, slot, reward)
        deserving = tail.learn(crosses, reward, predicted, doubt, exposure)
        self._note_changes()
        if deserving >= 0:
            cross = crosses[deserving]
            column = tail.promote(int(cross["entry"]), self.policy)
            self._name(column, shown.name(cross["arm_term"], cross["context_term"]))
        tail.tidy(self.policy)
        return predicted

    def _teach(self, rows: Floats, offset: float, slot: int, reward: float) -> tuple[float, float]:
        """Give the policy one reward. Returns its prediction and the slot's exposure."""
        exposure = 1.0
        if slot:
            weights, steps = self.policy.weights()[0], self._steps[: positions.steps_above(slot)]
            exposure = positions.exposures(weights, steps)[-1]
            appeal = float(rows[0] @ weights) + offset
            rows *= exposure
            rows[0, steps] = appeal
            offset = exposure * offset - appeal * float(weights[steps].sum())
        return float(self.policy.learn(rows, np.array([reward]), np.array([offset]))[0]), exposure

    def _make_room_for_list(self, features: object) -> None:
        if not self._columns.list_length and type(features) is bytes and len(features) <= 4 * WIDEST_PLAIN:
            start, length = self._columns.width, len(features) // 4
            self.policy.grow(start + length)
            self._columns = Columns(start + length, start, length)

    def _make_room_for_slot(self, slot: int) -> None:
        for step in range(len(self._steps), positions.steps_above(slot)):
            column = self._columns.width
            self.policy.grow(column + 1)
            self.policy.reset(column, *positions.step_prior(step))
            self._steps.append(column)
            self._name(column, positions.step_name(step))

    def _name(self, column: int, name: str) -> None:
        """Name a column that the policy has just gained, or has given to another feature."""
        columns = self._columns
        place = column - columns.list_length * (column >= columns.list_start)
        self._names[place : place + 1] = [name]
        self._columns = msgspec.structs.replace(columns, width=self.policy.width)

    def _name_of(self, column: int) -> str:
        place = column - self._columns.list_start
        if 0 <= place < self._columns.list_length:
            return f"features[{place}]"
        return self._names[column - self._columns.list_length * (place >= 0)]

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

    def _contributions(self, row: Floats, packed: bytes) -> list[Contribution]:
        amounts = row * self.policy.weights()[0]
        found = [Contribution(self._name_of(column), float(amounts[column])) for column in _largest(amounts)]
        if self._tail:
            shown, (beliefs, slots, _, _) = Shown(read(packed)), self._tail.lookup()
            in_columns = self._columns.rows(1, shown.matrix)[1]
            crosses = crosses_of(shown.terms, shown.context.terms, beliefs, slots, in_columns)
            known = beliefs[crosses["entry"]]
            amounts = np.where((crosses["entry"] >= 0) & (known["column"] < 0), crosses["value"] * known["mean"], 0)
            for place in _largest(amounts):
                name = shown.name(crosses["arm_term"][place], crosses["context_term"][place])
                found.append(Contribution(name, float(amounts[place])))
        return sorted(found, key=lambda feature: -abs(feature.contribution))[:MOST_CONTRIBUTIONS]


_read_changes = msgspec.msgpack.Decoder(list[Change]).decode


def _largest(amounts: Floats) -> list[int]:
    return [place for place in np.argsort(-np.abs(amounts))[:MOST_CONTRIBUTIONS].tolist() if amounts[place]]
