"""A hash table of records, for compiled code. Keys are kept whole, so no two share an entry."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from denband.compiled import entry, inlined, kernel

Records = NDArray[Any]
Record = Any


def record_type(**fields: Any) -> np.dtype[Any]:
    """Records are stored as raw bytes, so the order and the types of their fields are part of the stored format.

    One that is stored must need no padding, which NumPy leaves undefined.
    """
    return np.dtype(list(fields.items()), align=True)


class Table(NamedTuple):
    """Records in order of arrival, each with a `key`, and spare room after them. Their places are their *entries*."""

    records: Records
    # Hash slots, which hold entries or -1, and last the count of entries.
    slots: NDArray[np.int32]

    @property
    def used(self) -> Records:
        return self.records[: self.slots[-1]]

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + self.slots.nbytes

    def with_room(self, more: int, most: int) -> "Table":
        """Itself if it can take that many more records or has reached the most, and otherwise a larger copy."""
        count = self.slots.item(-1)
        if len(self.records) >= min(count + more, most):
            return self
        return table_of(self.used, min(count * 3 // 2 + more, most))

    def copy(self) -> "Table":
        return Table(padded(self.used, len(self.used)), self.slots.copy())


def table_of(records: Records, room: int = 0) -> Table:
    """Its slots are at most half full when all the room is used."""
    room = max(room, len(records))
    table = Table(padded(records, room), np.full(2 ** (2 * room - 1).bit_length() + 1, -1, np.int32))
    _fill_slots(table, len(records))
    return table


def padded(records: Records, length: int) -> Records:
    """A copy with blank records after these."""
    copy = np.zeros((length, *records.shape[1:]), records.dtype)
    # As bytes, since NumPy copies records field by field, which is slow.
    copy.reshape(-1).view(np.uint8)[: records.nbytes] = records.reshape(-1).view(np.uint8)
    return copy


@inlined
def _slot(table: Table, key: np.uint64) -> int:
    records, slots = table
    mask = len(slots) - 2
    slot = np.int64(key) & mask
    while slots[slot] >= 0 and records[slots[slot]].key != key:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@inlined
def find(table: Table, key: np.uint64) -> int:
    """The key's entry, or -1."""
    return table.slots[_slot(table, key)]  # type: ignore[no-any-return]


@inlined
def may_hold(table: Table, key: np.uint64) -> bool:
    """A first look, which takes no branch."""
    return table.slots[np.int64(key) & (len(table.slots) - 2)] >= 0  # type: ignore[no-any-return]


@kernel
def enter(table: Table, key: np.uint64) -> int:
    """The key's entry, which is blank if it is new, or -1 if there is no room."""
    records, slots = table
    slot, count = _slot(table, key), slots[-1]
    if slots[slot] < 0 and count < len(records):
        slots[slot], slots[-1], records[count].key = count, count + 1, key
    return slots[slot]  # type: ignore[no-any-return]


@entry
def _fill_slots(table: Table, count: int) -> None:
    for place in range(count):
        table.slots[_slot(table, table.records[place].key)] = place
    table.slots[-1] = count
