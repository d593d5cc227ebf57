"""Each partition's groups that a learner should visit. A member, an appointment, is a time and a group's id."""

from collections.abc import Sequence

from denband.serving.state import Transaction
from denband.serving.state.keys import GROUP_ID_BYTES, SCHEDULES, GroupKeys, timestamp
from denband.store import operations as op


def appointment(group: bytes, time: float) -> bytes:
    return timestamp(time) + group


def group_of(member: bytes) -> bytes:
    return member[-GROUP_ID_BYTES:]


def wake(keys: GroupKeys) -> op.Operation:
    """Ask for a visit at once. Asking again changes nothing."""
    return op.add(keys.schedule, keys.due_now)


def wake_at(keys: GroupKeys, time: float) -> op.Operation:
    return op.add(keys.schedule, [appointment(keys.id, time)])


def wake_even_if_full(keys: GroupKeys) -> Transaction:
    """A full store takes a transaction that begins with a removal."""
    return [op.remove(keys.schedule, keys.due_now), wake(keys)]


def get_due(partition: int, now: float, limit: int) -> op.Operation:
    return op.members(SCHEDULES[partition], b"", timestamp(now), limit)


def replace(partition: int, old: Sequence[bytes], new: Sequence[bytes]) -> Transaction:
    additions = [op.add(SCHEDULES[partition], new)] if new else []
    return [op.remove(SCHEDULES[partition], old), *additions]
