"""The one rule for when a decision's reward window ends, and for whether its silence can be believed.

A window lasts `reward_window_seconds`. If it meets an outage, it also stays open for a while after that ends, so that
callers can retry. Some callers never do, so a decision that an outage interrupted may be silent though it was clicked.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from denband.serving.state.outages import Outage

# The time left for retries is the window's length, within these bounds.
LEAST_RETRY_SECONDS = 5.0
MOST_RETRY_SECONDS = 60.0
# Rewards thin out as a decision ages. An outage that is a smaller share of its age than this misses next to none.
LEAST_SHARE_OF_AGE = 0.05


class Window:
    """Decisions are given by the time at which they were made."""

    def __init__(self, seconds: float, outages: Sequence[Outage] = ()) -> None:
        """`outages` are in order. One that is still going on has an infinite end."""
        self.seconds = seconds
        self._outages = outages
        self._retry_seconds = min(max(seconds, LEAST_RETRY_SECONDS), MOST_RETRY_SECONDS)
        self._undisturbed_from = outages[-1].end if outages else 0.0

    def deadline(self, made: float) -> float:
        deadline = made + self.seconds
        if made < self._undisturbed_from:
            for outage in self._met_by(made):
                deadline = max(deadline, outage.end + self._retry_seconds)
        return deadline

    def interrupted(self, made: float) -> bool:
        """Whether an outage may have kept this decision's rewards from arriving."""
        if made >= self._undisturbed_from:
            return False
        return any(
            outage.end - outage.start >= LEAST_SHARE_OF_AGE * (outage.end - made) for outage in self._met_by(made)
        )

    def oldest_open(self, now: float) -> float:
        """A time before which every decision's window has ended."""
        holding = self._ending_after(now - self._retry_seconds)
        return min(now, holding[0].start if holding else now) - self.seconds

    def _met_by(self, made: float) -> Iterator[Outage]:
        for outage in self._ending_after(made):
            if outage.start >= made + self.seconds:
                return
            yield outage

    def _ending_after(self, moment: float) -> Sequence[Outage]:
        return self._outages[bisect_right(self._outages, moment, key=lambda outage: outage.end) :]
