"""A policy, with the names of its columns and the bias of its slots."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from denband.features.vectors import STORED, WIDEST_PLAIN
from denband.models.dense.arms import RecentArms
from denband.models.dense.columns import Columns
from denband.models.explanations import Announcement, Change, Contribution, Name, weightiest
from denband.models.model import Observation
from denband.models.positions import Bias, Positions
from denband.policies.levels import WatchesLevel
from denband.policies.policy import ChangePoint, Floats, Policy, State
from denband.policies.registry import policy_named

CONSTANT = Name("constant")
_VACANT = Name("")
# For `nbytes`: about how many matrices are kept by a policy that does not say.
_MATRICES = 16


class DenseLearner:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.columns = Columns()
        # The names of the columns that are not a plain list's, in order.
        self._names: list[Name] = []
        self._positions: Positions | None = None
        self._arms = RecentArms()
        self._level = policy if isinstance(policy, WatchesLevel) else None
        # How many changes the policy had announced, and how many rewards it had learned, when it was last asked.
        self._announced, self._asked_at = policy.changes, policy.learned

    @property
    def nbytes(self) -> int:
        return getattr(self.policy, "nbytes", 0) or 8 * _MATRICES * self.columns.width**2

    @property
    def constant_column(self) -> int | None:
        return self.columns.column(self._names.index(CONSTANT)) if CONSTANT in self._names else None

    @property
    def level_is_off(self) -> bool:
        return bool(self._level and self._level.level_is_off)

    def holds(self, features: object) -> bool:
        """Whether these stored features are a plain list with columns. The first that is narrow enough gets them."""
        if not self.columns.list_length and type(features) is bytes and len(features) <= WIDEST_PLAIN * STORED.itemsize:
            start, length = self.columns.width, len(features) // STORED.itemsize
            self.policy.grow(start + length)
            self.columns = Columns(start + length, start, length)
        return self.columns.fits(features)

    def add_column(self, name: Name) -> int:
        """A vacant column if there is one, and otherwise a new one."""
        column = self.columns.column(self._names.index(_VACANT)) if _VACANT in self._names else self.policy.width
        if column == self.policy.width:
            self.policy.grow(column + 1)
        self.rename(column, name)
        return column

    def vacate(self, column: int) -> None:
        self.policy.reset(column, 0.0)
        self.rename(column, _VACANT)

    def rename(self, column: int, name: Name) -> None:
        """Name a column that the policy has just gained, or has given to another feature."""
        place = self.columns.place(column)
        self._names[place : place + 1] = [name]
        self.columns = msgspec.structs.replace(self.columns, width=self.policy.width)

    def make_room_for(self, slot: int) -> None:
        if slot:
            self._positions = self._positions or Positions()
            for column, name in self._positions.add_steps(self.policy, slot):
                self.rename(column, Name(name))

    def learn(self, rows: Floats, offset: float, slot: int, reward: float) -> float:
        """Learn one row, as it would be in the first slot. Returns what was predicted."""
        if slot and self._positions:
            offset = self._positions.place(self.policy, rows[0], self._blank(), offset, slot)
        return self.policy.learn(rows, np.array((reward,)), np.array((offset,))).item()

    def new_announcements(self, observations: Sequence[Observation]) -> list[Announcement]:
        """Those that the policy has made since the last call, while it learned these observations."""
        policy = self.policy
        found: list[Announcement] = []
        start, done = policy.learned - len(observations), 0
        if new := policy.changes - self._announced:
            # A change is named by what was shown up to it, so that batching makes no difference.
            for point in policy.change_points[-new:]:
                self._arms.add(observations[done : point.detected_at - start], start + done)
                done = point.detected_at - start
                found.append(self._named(point))
        self._arms.add(observations[done:], start + done)
        if self._level and (shifts := self._level.level_shifts) and shifts[-1].detected_at > self._asked_at:
            found += (shift for shift in shifts if shift.detected_at > self._asked_at)
        self._announced, self._asked_at = policy.changes, policy.learned
        return found

    def bias(self) -> Bias | None:
        return self._positions.bias(self.policy, self._blank()) if self._positions else None

    def contributions(self, row: Floats) -> list[Contribution]:
        blank = self._blank()
        weights, _ = self.policy.weights()
        # A policy may have an intercept of its own, so the constant is read from a blank row's score.
        constant = Contribution(CONSTANT.feature, self.policy.score(blank[None])[0].item())
        return [*weightiest((row - blank) * weights, lambda column: self._name_of(column).feature), constant]

    def state(self) -> State:
        return {
            "name": self.policy.name,
            "policy": self.policy.state(),
            "columns": list(msgspec.structs.astuple(self.columns)),
            "names": msgspec.to_builtins(self._names),
            "positions": self._positions and msgspec.to_builtins(self._positions),
            "arms": msgspec.msgpack.encode(self._arms),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        learner = cls(policy_named(state["name"]).from_state(state["policy"]))
        # Format version 1 kept only each whole name.
        names = [[name] if isinstance(name, str) else name for name in state["names"]]
        learner.columns, learner._names = Columns(*state["columns"]), msgspec.convert(names, list[Name])
        learner._positions = msgspec.convert(state["positions"], Positions | None)
        # Format version 1 kept no arms.
        if "arms" in state:
            learner._arms = msgspec.msgpack.decode(state["arms"], type=RecentArms)
        return learner

    def _named(self, point: ChangePoint) -> Change:
        columns = [self._name_of(column).shifted(float(shift)) for column, shift in point.moved]
        moved = self._arms.named(point.moved_rows) or columns
        return Change(point.detected_at, point.began_at, point.expert, point.reused, moved)

    def _name_of(self, column: int) -> Name:
        return self.columns.name(column, self._names)

    def _blank(self) -> Floats:
        """The row of an arm with no features."""
        row, constant = np.zeros(self.columns.width), self.constant_column
        if constant is not None:
            row[constant] = 1
        return row
