"""The one rule for when a decision's reward window ends, and for whether its silence can be believed.

A window lasts `reward_window_seconds`. If it meets an outage, it also stays open for a while after that ends, so that
callers can retry. Some callers never do, so a decision that an outage interrupted may be silent though it was clicked.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from math import inf

from denband.serving.state.outages import Outage

# The time left for retries is the window's length, within these bounds.
LEAST_RETRY_SECONDS = 5.0
MOST_RETRY_SECONDS = 60.0
# Failures that keep coming hold a window open for this many times the time for retries, or learning would never go on.
MOST_RETRY_PERIODS = 3
# Rewards thin out as a decision ages. An outage that is a smaller share of its age than this misses next to none.
LEAST_SHARE_OF_AGE = 0.05
# Most clicks have come after this long, or after half of a shorter window.
USUAL_REWARD_SECONDS = 30.0


class Window:
    """Decisions are given by the time at which they were made."""

    def __init__(self, seconds: float, outages: Sequence[Outage] = ()) -> None:
        """`outages` are in order. One that is still going on has an infinite end."""
        self.seconds = seconds
        self._outages = outages
        self._retry_seconds = min(max(seconds, LEAST_RETRY_SECONDS), MOST_RETRY_SECONDS)
        self._undisturbed_from = outages[-1].end if outages else 0.0
        self.in_outage = self._undisturbed_from == inf

    def deadline(self, made: float) -> float:
        if made >= self._undisturbed_from:
            return made + self.seconds
        # The time for retries may meet an outage too.
        return self._held_open(made, self._held_open(made, made + self.seconds))

    def interrupted(self, made: float) -> bool:
        """Whether an outage may have kept this decision's rewards from arriving."""
        if made >= self._undisturbed_from:
            return False
        outages = self._between(made, made + self.seconds)
        return any(outage.end - outage.start >= LEAST_SHARE_OF_AGE * (outage.end - made) for outage in outages)

    def had_usual_time(self, made: float) -> bool:
        """Whether the time in which most rewards come had passed before any outage."""
        return not any(self._between(made, made + min(self.seconds / 2, USUAL_REWARD_SECONDS)))

    def oldest_open(self, now: float) -> float:
        """A time before which every decision's window has ended."""
        return self._earliest_held_to(self._earliest_held_to(now)) - self.seconds

    def _held_open(self, made: float, end: float) -> float:
        """What becomes of a window's end, among the outages before it."""
        held_to = end
        for outage in self._between(made, end):
            held_to = max(held_to, min(outage.end + self._retry_seconds, end + self._longest_hold(outage)))
        return held_to

    def _earliest_held_to(self, moment: float) -> float:
        """The earliest end that `_held_open` can move to this moment or beyond."""
        earliest = moment
        for outage in self._between(moment - self._retry_seconds, moment):
            earliest = min(earliest, max(outage.start, moment - self._longest_hold(outage)))
        return earliest

    def _longest_hold(self, outage: Outage) -> float:
        return outage.longest_gap + MOST_RETRY_PERIODS * self._retry_seconds

    def _between(self, start: float, end: float) -> Iterator[Outage]:
        first = bisect_right(self._outages, start, key=lambda outage: outage.end)
        for outage in self._outages[first:]:
            if outage.start >= end:
                return
            yield outage
