"""A bounded hash table of what is believed about each feature. Keys are kept whole, so none share an entry."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.policies.policy import State

CAPACITY = 32_768

# All that scoring needs. An entry describes one of three things:
#   a cross: the mean and standard deviation of its weight, or else the policy's column that holds it;
#   a field: the prior standard deviation of its crosses' weights;
#   a number: the centre and spread of its values.
BELIEF = np.dtype([("key", "<u8"), ("mean", "<f4"), ("spread", "<f4"), ("column", "<i2")])
# What only learning needs. `heat` counts recent sightings, and `field` is the entry of the field, or else its own.
HISTORY = np.dtype(
    [
        ("precision", "<f8"),
        ("total", "<f8"),
        ("heat", "<f4"),
        ("share", "<f4"),
        ("field", "<i4"),
        ("count", "<i4"),
        ("born", "<i8"),
        ("last", "<f4"),
        ("misfits", "<i4"),
    ]
)
Records = NDArray[np.void]
Index = NDArray[np.int32]


class Table:
    """Entries in order of arrival, with spare room after them. `index[-1]` counts them; the rest are hash slots."""

    def __init__(self) -> None:
        self._fill(np.empty(0, BELIEF), np.empty(0, HISTORY), 0)

    def __len__(self) -> int:
        return int(self.index[-1])

    @property
    def nbytes(self) -> int:
        return self.beliefs.nbytes + self.history.nbytes + self.index.nbytes

    def used(self) -> tuple[Records, Records]:
        return self.beliefs[: len(self)], self.history[: len(self)]

    def reserve(self, more: int) -> None:
        if len(self.beliefs) < min(len(self) + more, CAPACITY):
            self._fill(*self.used(), min(len(self) * 3 // 2 + more, CAPACITY))

    def keep(self, kept: NDArray[np.bool_]) -> None:
        """Drop the other entries, except the fields of those that stay."""
        beliefs, history = self.used()
        kept[history["field"][kept]] = True
        history["field"] = (np.cumsum(kept) - 1)[history["field"]]
        self._fill(beliefs[kept], history[kept], len(self.beliefs))

    def state(self) -> State:
        beliefs, history = self.used()
        return {"beliefs": beliefs.tobytes(), "history": history.tobytes()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        table, beliefs = cls(), np.frombuffer(state["beliefs"], BELIEF)
        table._fill(beliefs, np.frombuffer(state["history"], HISTORY), len(beliefs))
        return table

    def _fill(self, beliefs: Records, history: Records, room: int) -> None:
        self.beliefs, self.history = np.zeros(room, BELIEF), np.zeros(room, HISTORY)
        self.beliefs[: len(beliefs)], self.history[: len(history)] = beliefs, history
        self.index = index_of(self.beliefs, len(beliefs))


def index_of(beliefs: Records, count: int) -> Index:
    """Slots for the first `count` entries, at most half full when all the room is used."""
    index = np.full(2 ** (2 * len(beliefs) - 1).bit_length() + 1, -1, np.int32)
    _fill_index(beliefs, index, count)
    return index


@compiled(forceinline=True)
def _slot(beliefs: Records, index: Index, key: np.uint64) -> int:
    mask = len(index) - 2
    slot = np.int64(key) & mask
    while index[slot] >= 0 and beliefs[index[slot]]["key"] != key:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@compiled(forceinline=True)
def find(beliefs: Records, index: Index, key: np.uint64) -> int:
    """The key's entry, or -1."""
    return index[_slot(beliefs, index, key)]  # type: ignore[no-any-return]


@compiled()
def enter(beliefs: Records, history: Records, index: Index, key: np.uint64) -> int:
    """The key's entry, made blank if it is new; -1 if there is no room."""
    slot, count = _slot(beliefs, index, key), index[-1]
    if index[slot] < 0 and count < len(beliefs):
        index[slot], index[-1] = count, count + 1
        beliefs[count]["key"], beliefs[count]["column"], history[count]["field"] = key, -1, count
    return index[slot]  # type: ignore[no-any-return]


@compiled()
def _fill_index(beliefs: Records, index: Index, count: int) -> None:
    for entry in range(count):
        index[_slot(beliefs, index, beliefs[entry]["key"])] = entry
    index[-1] = count
