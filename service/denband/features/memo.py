"""A cache for the request path, bounded in bytes."""

from collections.abc import Callable
from threading import Lock
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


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

    def __missing__(self, key: Key) -> Value:
        # The work is done outside the lock, so that a long piece of it holds up no other thread.
        value = self._work_out(key)
        self.remember(key, value)
        return value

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
