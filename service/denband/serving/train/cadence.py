"""How soon one round of learning follows another. Later rounds have larger batches, which cost less for each reward."""

import time

ROUND_SECONDS = 0.1
LONGEST_SECONDS = 1.0
# A worker that is this busy waits the longest.
SATURATED_SHARE = 0.85
# Groups with a long tail of features have large serving copies, and many of them at once would swamp the store.
PUBLISHED_BYTES_A_SECOND = 5e6


class Cadence:
    def __init__(self) -> None:
        self._began = self._cpu = 0.0
        self._published = 0
        self._pages, self._pages_counted = 0, 0.0

    def rate(self, pages: int) -> float:
        """Pages a second since the last call, given all that this worker has answered."""
        now = time.monotonic()
        rate = (pages - self._pages) / max(now - self._pages_counted, ROUND_SECONDS)
        self._pages, self._pages_counted = pages, now
        return rate

    def begins(self, published: int) -> bool:
        """Whether to begin a round now, given all the bytes of serving copies that this worker has published."""
        now, cpu = time.monotonic(), time.thread_time()
        elapsed = now - self._began
        saturated = cpu - self._cpu > SATURATED_SHARE * elapsed
        swamping = published - self._published > PUBLISHED_BYTES_A_SECOND * elapsed
        if (saturated or swamping) and elapsed < LONGEST_SECONDS:
            return False
        self._began, self._cpu, self._published = now, cpu, published
        return True
