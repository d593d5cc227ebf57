"""Remembers that a store has refused writes for want of room."""

import time
from math import inf

from denband.errors import StoreFullError

# A store at its limit takes some writes and refuses others, so only a spell with no refusal shows that it has room.
QUIET_SECONDS = 5.0


class Fullness:
    def __init__(self) -> None:
        self._refused_at = -inf

    @property
    def full(self) -> bool:
        return time.monotonic() - self._refused_at < QUIET_SECONDS

    def refusal(self, message: str) -> StoreFullError:
        """Note a refused write, and return its error."""
        self._refused_at = time.monotonic()
        return StoreFullError(message)
