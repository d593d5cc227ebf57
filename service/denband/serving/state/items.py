"""Each placement's registered items, and the list of recent changes from which workers keep their caches current."""

from collections.abc import Sequence
from typing import Any

from denband.serving.state import Transaction
from denband.serving.state.keys import ITEM_CHANGES, items_key
from denband.store import codec
from denband.store import operations as op

# A worker that has missed more changes than this drops its whole cache for the placement.
KEPT_CHANGES = 256

_LENGTH_BYTES = 2
_REVISION_BYTES = 8


def member(item_id: str, features: Any) -> bytes:
    return _prefix(item_id) + codec.encode(features)


def decode(stored: bytes) -> Any:
    """The item's features."""
    id_length = int.from_bytes(stored[:_LENGTH_BYTES])
    return codec.decode(stored[_LENGTH_BYTES + id_length :], object)


def get(placement: bytes, item_id: str) -> op.Operation:
    """One transaction of many of these may be cut short, as `op.some_members` says."""
    return op.some_members(items_key(placement), *_range(item_id), limit=1)


def exists(placement: bytes, item_id: str) -> op.Operation:
    return op.count(items_key(placement), *_range(item_id))


def count(placement: bytes) -> op.Operation:
    return op.count(items_key(placement))


def add(placement: bytes, members: Sequence[bytes]) -> op.Operation:
    return op.add(items_key(placement), members)


def change(placement: bytes, revision: int, ids: Sequence[str], members: Sequence[bytes]) -> Transaction:
    """Remove these ids, add these members, and list that as a revision."""
    removals = [op.remove_range(items_key(placement), *_range(item_id)) for item_id in ids]
    additions = [add(placement, members)] if members else []
    listing = op.add(ITEM_CHANGES, [_change_prefix(placement, revision) + codec.encode(ids)])
    trimming = op.remove_range(ITEM_CHANGES, placement, _change_prefix(placement, max(revision - KEPT_CHANGES, 0)))
    # Only a change that makes room begins with a removal, which a full store lets through.
    writes = [listing, *removals, *additions] if members else [*removals, listing]
    return [*writes, trimming]


def erase(placement: bytes) -> Transaction:
    return [op.delete(items_key(placement)), op.remove_range(ITEM_CHANGES, placement, op.after(placement))]


def get_changes(placement: bytes, known: int, latest: int) -> op.Operation:
    """They may be cut short."""
    low, high = _change_prefix(placement, known + 1), _change_prefix(placement, latest + 1)
    return op.some_members(ITEM_CHANGES, low, high, KEPT_CHANGES + 1)


def decode_change(placement: bytes, stored: bytes) -> list[str]:
    """The ids that changed."""
    return codec.decode(stored[len(placement) + _REVISION_BYTES :], list[str])


def _prefix(item_id: str) -> bytes:
    """An item's member begins with its id, after the id's length, so that no id is a prefix of another."""
    encoded = item_id.encode()
    return len(encoded).to_bytes(_LENGTH_BYTES) + encoded


def _range(item_id: str) -> tuple[bytes, bytes]:
    prefix = _prefix(item_id)
    return prefix, op.after(prefix)


def _change_prefix(placement: bytes, revision: int) -> bytes:
    return placement + revision.to_bytes(_REVISION_BYTES)
