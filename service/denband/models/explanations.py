"""What a model tells people about itself."""

from msgspec import Struct

from denband.policies.policy import Audit

MOST_CONTRIBUTIONS = 8


class Shift(Struct, frozen=True):
    """How far a feature's weight moved."""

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
