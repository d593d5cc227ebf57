"""The live workers' leases. A member is the time at which a lease ends, and then the worker's id."""

from denband.serving.state import Transaction
from denband.serving.state.keys import TIMESTAMP_BYTES, WORKERS, timestamp
from denband.store import operations as op


def lease(worker: bytes, until: float) -> bytes:
    return timestamp(until) + worker


def holder(member: bytes) -> bytes:
    return member[TIMESTAMP_BYTES:]


def renew(old: bytes, new: bytes, now: float) -> Transaction:
    """Replace a lease, drop those that have ended, and read the rest."""
    return [release(old), op.remove_range(WORKERS, b"", timestamp(now)), op.add(WORKERS, [new]), op.members(WORKERS)]


def release(member: bytes) -> op.Operation:
    return op.remove(WORKERS, [member])
