"""A cache for the request path, bounded in bytes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, cycle
from operator import not_
from threading import Lock
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
Passing = TypeVar("Passing")

# Of the keys that `each` lacks, one in this many is kept. It is prime, so that no size of page repeats the choice.
KEPT_EVERY = 31


class Memo(dict[Key, Value]):
    """Works out what is missing, and starts afresh when full. Threads may share it.

    A hit is a plain dict lookup. Keeping the order of use, as cachetools does, would cost more than most hits save.
    """

    def __init__(self, work_out: Callable[[Key], Value], size_of: Callable[[Key, Value], int], most_bytes: int) -> None:
        self._work_out = work_out
        self._size_of = size_of
        self._most_bytes = most_bytes
        self._nbytes = 0
        self._writing = Lock()
        self._are_kept = cycle([True] + [False] * (KEPT_EVERY - 1))

    def __missing__(self, key: Key) -> Value:
        # The work is done outside the lock, so that a long piece of it holds up no other thread.
        value = self._work_out(key)
        self.remember(key, value)
        return value

    def each(
        self, keys: Sequence[Key], in_passing: Callable[[Sequence[Key]], Iterable[Passing]]
    ) -> list[Value | Passing]:
        """The values, none of which may be false, of keys that may never come again.

        Those that are missing go through `in_passing` together. Only a few are kept, so one that often comes soon is.
        """
        found = list(map(self.get, keys))
        if all(found):
            return found  # type: ignore[return-value]
        missing = list(compress(keys, map(not_, found))) if any(found) else keys
        values = iter(in_passing(missing))
        for key in compress(missing, self._are_kept):
            self.__missing__(key)
        return list(values) if missing is keys else [known or next(values) for known in found]

    def remember(self, key: Key, value: Value) -> None:
        """Keep a value that is exactly what would be worked out, unless it is too large or already kept."""
        size = self._size_of(key, value)
        if size > self._most_bytes or key in self:
            return
        with self._writing:
            if self._nbytes + size > self._most_bytes:
                self.clear()
                self._nbytes = 0
            self._nbytes += size
            self[key] = value
