"""What every policy offers to `Bandit`, the service, replay and simulation."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Arrays, numbers, strings, bytes, None, and lists or dicts of those: what the store's codec writes.
State = dict[str, Any]
Parameters = dict[str, float]

MOST_CHANGE_POINTS = 1_000


class ChangePoint(Struct, frozen=True):
    """An announced change. Moments are counts of rewards learned."""

    detected_at: int
    began_at: int
    expert: int
    reused: bool
    # The columns that moved most, largest first, with the shift in each one's weight.
    moved: list[tuple[int, float]]
    # Where a few rows recur, those that moved most: when each was last learned, and the shift in its mean.
    moved_rows: list[tuple[int, float]] = []


class Expert(Struct, frozen=True):
    id: int
    state: Literal["serving", "admissible", "retired"]
    weight: float
    born_at: int
    learned: int


class Audit(Struct, frozen=True):
    """One admissible expert's view of one arm."""

    expert: int
    weight: float
    mean: float
    # The auditor's estimate of the expert's mean minus the true one.
    error: float


class Ranker(Protocol):
    """The small, read-only copy of a policy that serves requests."""

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each (K, width) row's expected reward and confidence width. Their sum is the upper confidence bound."""

    def state(self) -> State: ...


class Policy(Protocol):
    """A learner. Its state depends on the sequence of calls alone, not on how `learn` is batched."""

    name: ClassVar[str]
    # False: the policy only tells rows apart, so the service gives it one column that identifies the arm.
    contextual: ClassVar[bool]

    @property
    def width(self) -> int: ...

    @property
    def learned(self) -> int: ...

    @property
    def changes(self) -> int:
        """How many changes have ever been announced."""

    @property
    def change_points(self) -> Sequence[ChangePoint]:
        """The latest `MOST_CHANGE_POINTS` of them, oldest first."""

    def __init__(self, width: int, /, **parameters: float) -> None:
        """Raises `InvalidInputError` for a parameter that is unknown or out of range. The width may be 0."""

    def learn(self, rows: Floats, rewards: Floats, offsets: Floats | None = None) -> Floats:
        """Learn (n, width) rows in order, and return what was predicted for each just before.

        An offset is the part of the expected reward that something else explains; predictions include it.
        """

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        """As `ranker().score`, up to the copy's rounding."""

    def ranker(self) -> Ranker: ...

    def grow(self, width: int) -> None:
        """Append columns, as if they had been zero so far."""

    def reset(self, column: int, mean: float = 0.0, variance: float | None = None) -> None:
        """Give a column to another feature, whose weight is believed to be as given (None: nothing is known)."""

    def weights(self) -> tuple[Floats, Floats]:
        """The mean and variance of each column's weight, in the caller's units."""

    def experts(self) -> list[Expert]: ...

    def audit(self, row: Floats) -> list[Audit]: ...

    def affected(self, row: Floats) -> bool:
        """Whether the last change moved this arm's expected reward by more than can be put down to chance."""

    def state(self) -> State: ...

    @classmethod
    def from_state(cls, state: State) -> Self: ...

    @staticmethod
    def ranker_from_state(state: State) -> Ranker: ...
