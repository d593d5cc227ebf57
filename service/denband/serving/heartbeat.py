"""Keeps the record of when feedback could not be taken, whatever the cause.

The workers take turns to write to every partition as a reward would. A gap between two such beats is an outage: no
worker was running, or the store was down, full or short of replicas. So is the time around any reward that was
turned away, and the time for which one worker stood still, since its callers gave up on pages that it then recorded.
"""

import logging
import math
import time

from denband.errors import StoreFullError, UnavailableError
from denband.serving.state import outages
from denband.serving.state.outages import Outage, Uptime
from denband.serving.windows import Window
from denband.store.interface import Store

BEAT_SECONDS = 0.5
# A busy worker may beat late. One that has just started has no such excuse for a gap.
LONGEST_GAP_SECONDS = 2.0
LONGEST_GAP_AT_START_SECONDS = 1.0
# A worker that stood still takes about this long to work off the requests that queued up for it.
BACKLOG_SECONDS = 1.0

log = logging.getLogger("denband")


class Heartbeat:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._uptime = Uptime()
        self._longest_gap = LONGEST_GAP_AT_START_SECONDS
        # Whether this worker has met a failure that is not on record yet, and the last beat that it knew of by then.
        self._failed = False
        self._beat_before_failure: float | None = None
        # By the monotonic clock.
        self._last_turn = math.inf
        self._backlog_until = 0.0
        self._last_change = time.monotonic()
        # Why the last beat failed, if it did.
        self.trouble: UnavailableError | None = None

    def window(self, seconds: float) -> Window:
        """A reward window of this length, among the outages so far."""
        start = self._outage_start()
        if start is None and self._failed:
            # The store has not been reached yet.
            start = 0.0
        if start is None:
            return Window(seconds, self._uptime.outages)
        # A full store may have no other way to empty than for its windows to end, so it holds them only for a while.
        gap = 0.0 if isinstance(self.trouble, StoreFullError) else math.inf
        return Window(seconds, outages.ending_with(self._uptime.outages, Outage(start, math.inf, gap)))

    def note_failure(self) -> None:
        """Feedback has been turned away."""
        if not self._failed:
            self._failed, self._beat_before_failure = True, self._uptime.last_beat

    async def beat(self) -> None:
        """Read the record, and add to it unless another worker just has. Raises if feedback cannot be taken."""
        now = time.monotonic()
        if now - self._last_turn > LONGEST_GAP_SECONDS:
            self._backlog_until = now + BACKLOG_SECONDS
        self._last_turn = now
        if now < self._backlog_until:
            self.note_failure()
        try:
            await self._beat()
        except UnavailableError as error:
            if type(error) is not type(self.trouble):
                log.error("Pages are answered, but decisions and rewards cannot be recorded: %s", error)
            self.trouble = error.with_traceback(None)
            self.note_failure()
            raise
        if self.trouble:
            log.info("Decisions and rewards are recorded again")
        self.trouble = None

    async def _beat(self) -> None:
        known = await outages.read(self._store)
        if known.stored_beat != self._uptime.stored_beat:
            self._last_change = time.monotonic()
        self._uptime = known
        if self._store.full:
            raise StoreFullError("the store is full: give it more room, or lower retention_megabytes")
        # A beat in the future is from a clock that runs ahead or was set back, and must not put off all others.
        stands_still = time.monotonic() - self._last_change > LONGEST_GAP_SECONDS
        if self._failed or stands_still or time.time() - (known.last_beat or 0) >= BEAT_SECONDS:
            await outages.probe(self._store)
            recorded = await outages.beat(self._store, known, self._outage_start())
            if recorded is None:
                # Another worker was first. The next turn judges by its beat.
                return
            self._uptime, self._failed, self._last_change = recorded, False, time.monotonic()
        self._longest_gap = LONGEST_GAP_SECONDS

    def _outage_start(self) -> float | None:
        """Of an outage that is going on, or has ended and is not on record yet."""
        last_beat = self._uptime.last_beat
        if last_beat is None:
            return None
        if self._failed:
            return min(last_beat, self._beat_before_failure or last_beat, time.time())
        return last_beat if time.time() - last_beat > self._longest_gap else None
