"""What the store holds for a group. Fields are stored by position: add new ones last, with a default."""

import math
from struct import Struct as Layout

from msgspec import Struct

from denband.policies.policy import Expert, Parameters, State
from denband.selection.evidence import Evidence

# A decision's key is its time in microseconds, then random bytes, so that keys sort in decision order.
KEY_BYTES = 12
KEY_TIME_BYTES = 7
OFFSET_BYTES = 8
# A log entry's mark is its offset, then random bytes.
MARK_BYTES = 12
VERSION_BYTES = KEY_BYTES + 4 + 2 * OFFSET_BYTES
# The slot number of the answer that /shown leaves.
SHOWN = 254

_REWARD = Layout(">Bd")


def key_time(key: bytes) -> float:
    return int.from_bytes(key[:KEY_TIME_BYTES]) / 1e6


def answer_member(key: bytes, slot: int, reward: float = math.nan) -> bytes:
    return key + _REWARD.pack(slot, reward)


def read_answer(member: bytes) -> tuple[int, float]:
    return _REWARD.unpack_from(member, KEY_BYTES)


def offset_bytes(offset: int) -> bytes:
    return offset.to_bytes(OFFSET_BYTES)


def version(birth: bytes, policy_revision: int, offset: int = 0, decisions: int = 0) -> bytes:
    """What a published scorer's member begins with. Later ones sort higher."""
    return birth + policy_revision.to_bytes(4) + offset_bytes(offset) + offset_bytes(decisions)


class Birth(Struct, array_like=True, frozen=True):
    """Tells this group from an earlier one of the same name, and fixes the length of its feature lists.

    Writes require it to be as the worker last read it, so changing it makes every worker read the group afresh.
    """

    key: bytes
    list_length: int | None
    # New after a restore or a repair.
    epoch: bytes = b""
    # Why the group records no decisions, if it does not.
    damage: str | None = None


class Decision(Struct, array_like=True, gc=False):
    """The first three fields hold one entry for each slot."""

    arms: list[str]
    packed: list[bytes]
    probabilities: list[float | None]
    mode: str
    deferred: bool = False
    evidence: Evidence | None = None
    caller_id: str | None = None
    # The candidates that were not shown, when the placement keeps them.
    others: list[bytes] | None = None


class Settled(Struct, array_like=True, gc=False):
    key: bytes
    decision: Decision
    rewards: list[float | None]


class Entry(Struct, array_like=True, gc=False):
    """One entry of a group's log. Its member begins with its mark, and so with its offset: the bytes logged before it.

    A failover can lose the end of a log, and other entries then take the same offsets. Marks tell them apart.
    """

    time: float
    settled: list[Settled]
    mark: bytes
    follows: bytes


class Ledger(Struct, array_like=True, gc=False):
    """How far settling has come."""

    birth: bytes
    log_end: int = 0
    decisions: int = 0
    rewards: int = 0
    # Decisions whose every slot was answered, and those that left nothing to learn.
    answered: int = 0
    dropped: int = 0
    # Decisions up to this key whose window had passed are gone.
    expired_through: bytes = b""
    # Waiting decisions below this key have been passed over. Empty when there are none.
    frontier: bytes = b""
    # One bit for each recent decision, set if it was answered, and how many bits there are.
    recent: int = 0
    recent_count: int = 0
    last_reward: float = 0.0
    # How many more equal rewards it takes before they no longer count as varying.
    variety: int = 0
    last_mark: bytes = b""
    # Whether a decision that counts was passed over. If not, only those below the frontier with answers count.
    overtook: bool = False


class Summary(Struct, array_like=True, gc=False):
    """What is published about a group with each serving copy, small enough to read for all groups at once."""

    placement: str
    group: str
    policy: str
    learned: int = 0
    settled: int = 0
    answered: int = 0
    reward_sum: float = 0.0
    squared_error_sum: float = 0.0
    # The share of recent impressions that went to the most shown arm.
    concentration: float = 0.0
    changes: int = 0
    last_change_time: float = 0.0
    updated: float = 0.0
    experts: list[Expert] = []
    in_shadow: bool = False
    damage: str | None = None


class Shelved(Struct, array_like=True):
    """A model that a change of policy put aside, and how much of the log it had learned."""

    policy: str
    parameters: Parameters
    offset: int
    model: State
