"""Published DenBand's parts: an expert with its auditor, and the window of rewards that auditors see."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from denband.policies.policy import Floats, State
from denband.policies.ridge import Ridge


@dataclass
class AuditedExpert:
    id: int
    born_at: int
    model: Ridge
    # Fitted to the rewards in the window that came after the expert's birth.
    auditor: Ridge
    # Its recent share of the estimates for the arms that were shown.
    share: float = 0.0

    def badness(self) -> Floats:
        """β = C⁻¹ Σ x·(xᵀθ − r). In this form every error in the window follows the current θ at no cost."""
        theta, auditor = self.model.theta, self.auditor
        badness: Floats = theta - auditor.theta - auditor.inverse.dot(auditor.penalty * theta)
        return badness

    def state(self) -> State:
        return vars(self) | {"model": self.model.state(), "auditor": self.auditor.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model, auditor = Ridge.from_state(state["model"]), Ridge.from_state(state["auditor"])
        return cls(state["id"], state["born_at"], model, auditor, state["share"])


class Window:
    """The latest observations, oldest first. Each line is a reward followed by its row."""

    def __init__(self, lines: Floats) -> None:
        self._buffer = np.array(lines)
        self._first, self._end = 0, len(lines)

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def lines(self) -> Floats:
        return self._buffer[self._first : self._end]

    def push(self, row: Floats, reward: float) -> None:
        if self._end == len(self._buffer):
            self._buffer = np.concatenate([self.lines, np.zeros((len(self) // 2 + 16, len(row) + 1))])
            self._first, self._end = 0, len(self)
        self._buffer[self._end, 0], self._buffer[self._end, 1:] = reward, row
        self._end += 1

    def pop(self) -> tuple[Floats, float]:
        line = self._buffer[self._first]
        self._first += 1
        return line[1:], float(line[0])

    def grow(self, width: int) -> None:
        self._buffer = np.pad(self._buffer, ((0, 0), (0, width + 1 - self._buffer.shape[1])))

    def remove(self, column: int, weight: float) -> None:
        """The counterpart of `Ridge.remove`."""
        self.lines[:, 0] -= weight * self.lines[:, column + 1]
        self.lines[:, column + 1] = 0

    def rewards_since_change(self, theta: Floats, badness: Floats) -> int:
        """The length of the latest run of rewards that most favours the auditor's correction over the expert."""
        rewards, rows = self.lines[::-1, 0], self.lines[::-1, 1:]
        errors = rows @ theta - rewards
        gains = errors**2 - (errors - rows @ badness) ** 2
        # A penalty on every reward keeps the run from reaching back over those that favour neither.
        return int(np.cumsum(gains - gains.mean() / 2).argmax()) + 1
