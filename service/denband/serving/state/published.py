"""What a learner writes about a group's ensemble: its serving copy each time, and its whole state now and then."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from denband.evaluation.arms.counts import ArmCounts
from denband.models.descriptions import describe_change
from denband.models.explanations import Shift
from denband.models.sharing.trust import Trust
from denband.policies.policy import Parameters, State
from denband.serving.state import Transaction
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import OFFSET_BYTES, Settled, offset_bytes
from denband.serving.state.summaries import Summary
from denband.serving.state.values import GroupValue
from denband.serving.state.waiting import KEY_BYTES
from denband.serving.timeline import Span
from denband.store import codec
from denband.store import operations as op

_REVISION_BYTES = 4
_POOL_WEIGHT = "pool_weight"
VERSION_BYTES = KEY_BYTES + _REVISION_BYTES + 2 * OFFSET_BYTES

_Event = Annotated[str, Meta(description="The event that showed it, if the placement has events.")] | None


class ChangeRecord(Struct):
    """A change point. Moments are given as times, and as counts of rewards learned."""

    time: datetime
    began: datetime
    detected_at: int
    began_at: int
    expert: int
    reused: bool
    features: list[Shift]
    description: str = ""
    event: _Event = None

    def __post_init__(self) -> None:
        # Format version 1 stored none.
        self.description = self.description or describe_change(self.features)


class LevelShiftRecord(Struct):
    """A sudden move of all rewards together, from one mean to another. Moments are given as for a change point."""

    time: datetime
    began: datetime
    detected_at: int
    began_at: int
    before: float
    after: float
    restored: Annotated[bool, Meta(description="Whether it brought the level back to its usual value.")]
    description: str
    event: _Event = None


class Changes(Struct, array_like=True):
    """A group's latest `MOST_CHANGE_POINTS` of each kind, oldest first."""

    change_points: list[ChangeRecord] = []
    level_shifts: list[LevelShiftRecord] = []


class Checkpoint(Struct, array_like=True):
    """An ensemble that has learned the log up to `offset`."""

    offset: int
    policy_revision: int
    parameters: Parameters
    model: State
    summary: Summary
    change_points: list[ChangeRecord]
    spans: list[Span]
    shown: dict[str, int]
    tally: State | None
    last_record: bytes
    trust: Trust | None = None
    # What the model has yet to learn of that.
    backlog: list[Settled] = []
    level_shifts: list[LevelShiftRecord] = []
    arms: ArmCounts = field(default_factory=ArmCounts)
    # When the newest decision that it has learned was made. Format version 1 has only the spans to tell.
    newest: float | None = None


class Shelved(Struct, array_like=True):
    """A model that a change of policy put aside, and how much of the log it had learned."""

    policy: str
    parameters: Parameters
    offset: int
    model: State
    has_events: bool = False

    @property
    def kind(self) -> tuple[str, Parameters, bool]:
        return self.policy, self.parameters, self.has_events


CHECKPOINT = GroupValue("checkpoint", Checkpoint)
SHELF = GroupValue("shelf", list[Shelved])
CHANGES = GroupValue("changes", Changes, "changes")
TALLY = GroupValue("tally", dict[str, Any])
ARMS = GroupValue("arms", ArmCounts)


# The serving copy is the one member of a set. It begins with its version, so that a worker can ask for a newer one.


def version(created: bytes, policy_revision: int = 0, offset: int = 0, decisions: int = 0) -> bytes:
    """Later ones sort higher."""
    return created + policy_revision.to_bytes(_REVISION_BYTES) + offset_bytes(offset) + offset_bytes(decisions)


def offset_in(member: bytes) -> int:
    """How much of the log a serving copy has learned."""
    return int.from_bytes(member[KEY_BYTES + _REVISION_BYTES :][:OFFSET_BYTES])


def revision_in(member: bytes) -> int:
    """The placement's `policy_revision` that a serving copy was learned under."""
    return int.from_bytes(member[KEY_BYTES:][:_REVISION_BYTES])


def has_settled(scorer_version: bytes) -> bool:
    """Whether the group had settled any decision."""
    return any(scorer_version[VERSION_BYTES - OFFSET_BYTES : VERSION_BYTES])


def scorer_member(scorer_version: bytes, state: State, pool_weight: float) -> bytes:
    return scorer_version + codec.encode(state | {_POOL_WEIGHT: pool_weight})


def pool_weight_in(state: State) -> float:
    """Format version 1 had no pools."""
    return float(state.get(_POOL_WEIGHT, 0.0))


def decode_scorer(member: bytes) -> State | None:
    """None for a group that is new, or ranked for by its pool alone. Its member is only a version."""
    stored = member[VERSION_BYTES:]
    return codec.decode(stored, dict[str, Any]) if stored else None


def get_scorer(keys: GroupKeys, newer_than: bytes = b"") -> op.Operation:
    return op.members(keys.scorer, op.after(newer_than))


def count_scorers_from(keys: GroupKeys, oldest: bytes) -> op.Operation:
    return op.count(keys.scorer, oldest)


def require_newer_scorers(keys: GroupKeys, than: bytes, expected: int) -> op.Operation:
    return op.require_count(keys.scorer, op.after(than), op.after(than[:KEY_BYTES]), expected)


def add_scorer(keys: GroupKeys, member: bytes) -> op.Operation:
    return op.add(keys.scorer, [member])


def delete_scorer(keys: GroupKeys) -> op.Operation:
    return op.delete(keys.scorer)


def replace_scorer(keys: GroupKeys, member: bytes) -> Transaction:
    return [delete_scorer(keys), add_scorer(keys, member)]
