"""A file that holds some of the disk back. Deleting rows is a write too, and a full disk would refuse it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 2**23
# On a very small disk, the reserve is at most one part in this many.
DISK_PARTS = 16


class Reserve:
    """All workers share the file, so its absence tells each that the disk has filled."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = min(RESERVE_BYTES, shutil.disk_usage(path.parent).total // DISK_PARTS)

    def disk_has_room(self) -> bool:
        """Once the reserve is spent, its own room does not count."""
        return self._path.exists() or self._free_bytes() >= 2 * self.size

    def spend(self) -> None:
        self._path.unlink(missing_ok=True)

    def spend_if_needed(self) -> None:
        if self._free_bytes() < self.size:
            self.spend()

    def replenish(self) -> None:
        if self._held_bytes() >= self.size or self._free_bytes() < 2 * self.size:
            return
        # Part of a reserve is better than none.
        with suppress(OSError):
            self._path.touch(mode=0o600)
            # A disk that compresses would keep no room for zeros.
            block = os.urandom(2**18)
            self._path.write_bytes((block * (self.size // len(block) + 1))[: self.size])

    def _held_bytes(self) -> int:
        """A worker that was killed while it wrote the file left it short."""
        with suppress(FileNotFoundError):
            return self._path.stat().st_size
        return 0

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free
