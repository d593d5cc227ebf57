"""Level shifts: sudden moves of all rewards together.

Rewards are summed in *periods*. A shift is a step in their means that neither a change of what is shown nor one of
taste accounts for.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from denband.models.crosses.table import Record, Records
from denband.models.explanations import LevelShift
from denband.models.sparse import tuning
from denband.models.sparse.auditing.steps import (
    LEAST_BEFORE,
    SOUGHT_IN,
    Step,
    angles_of,
    chance_of_swings,
    clear_step,
    shares_of,
)
from denband.models.sparse.layout import PERIOD

# Older periods are merged, up to this much time in one.
MOST_PERIODS = 64
LONGEST_PERIOD = 250.0
# The chance of a step in one period, and the same once the level is known to have moved.
HAZARD, EXPECTED_HAZARD = 3e-3, 0.1
# In log odds, over the signal. A change of taste lowers rewards long before it is found, and moves them both ways once
# it is.
LEAST_RISE, LEAST_FALL, LEAST_IN_A_CHANGE = 0.55, 0.9, 1.5
# The share of a step that tastes must leave unexplained.
LEAST_LEFT = 0.5
# A step is left to the auditor when it gives a change of taste this chance.
MOST_BLAME = 0.4
# How many periods a step must have stood: any step, a fall, and one that may yet turn out to be a return.
LEAST_AFTER, LEAST_AFTER_FALL, LEAST_AFTER_WHILE_OFF = 2, 4, 6
# Clicks can stay away for a period by chance, but not for this many.
STUCK_FOR = 4
# The mean before a shift is that of this many periods.
MEAN_BEFORE = 16
# A level is back when it has come all but this share of the way.
NEAR_USUAL = 0.35
# One that has stood for this many periods is no longer off, unless something is broken.
SETTLED = 80


class AuditorsView(NamedTuple):
    # The chance that tastes have changed, and the moment when the expert's were last corrected.
    blame: float
    corrected_at: int
    has_moved_level: bool


class LevelWatch(Struct):
    # Since the last shift.
    periods: bytes = b""
    # The mean reward before the level shifted, until it is back, and the mean that it shifted to.
    usual: float | None = None
    shifted: float = 0.0
    # For how many more periods the level counts as off.
    off_for: int = 0

    @property
    def is_stuck(self) -> bool:
        """Whether the level is off, and the rewards have stopped varying."""
        return bool(self.off_for) and not np.frombuffer(self.periods, PERIOD)["varied"][-1]

    def add(self, period: Record, link: Record, view: AuditorsView) -> tuple[LevelShift, float] | None:
        """Returns a shift that is now clear, with the weight that the level had before it."""
        periods = np.frombuffer(bytearray(self.periods + period.tobytes()), PERIOD)
        # With all clicks, the correction for few would make a step between merged periods and short ones.
        periods = periods[-MOST_PERIODS:] if self.off_for and self._is_broken(link) else _thinned(periods)
        self.periods = periods.tobytes()
        if len(periods) < LEAST_BEFORE + LEAST_AFTER or not link["span"]:
            return None
        if self.off_for and not self._is_broken(link):
            self.off_for -= 1
        hazard = EXPECTED_HAZARD if view.has_moved_level or self.off_for else HAZARD
        step = clear_step(periods, link, hazard, net_of_tastes=False)
        if step is None or len(periods) - step.period < LEAST_AFTER:
            return None
        shift = self._shift_at(step, periods, link)
        if not shift.restored:
            # What the model makes of rewards that have stopped varying says nothing of tastes.
            is_stuck = not periods["varied"][-(STUCK_FOR if link["two_valued"] else 1) :].any()
            may_yet_be_back = self.off_for and len(periods) - step.period < LEAST_AFTER_WHILE_OFF
            if may_yet_be_back or not (is_stuck or _is_beyond_tastes(step, periods, link, hazard, view)):
                return None
        self._follow(shift)
        self.periods = periods[step.period + 1 :].tobytes()
        earlier = periods[step.period - 2]
        return shift, _log_odds(shift.before, link) - float(earlier["tastes"] / earlier["count"])

    def drift(self, link: Record) -> float:
        """How fast the expert's level is to wander. Where it need not, a fall of the leaders is not lost in it."""
        if len(self.periods) < SOUGHT_IN * PERIOD.itemsize or not link["span"]:
            return tuning.SWINGING_DRIFT
        swings = chance_of_swings(np.frombuffer(bytearray(self.periods), PERIOD), link)
        return float(tuning.SWINGING_DRIFT**swings * tuning.FLAT_DRIFT ** (1 - swings))

    def rescale(self, factor: float) -> None:
        """Follow a change in the weights' unit."""
        periods = np.frombuffer(bytearray(self.periods), PERIOD)
        periods["tastes"] *= factor
        self.periods = periods.tobytes()

    def _is_broken(self, link: Record) -> bool:
        return self.is_stuck or abs(_log_odds(self.shifted, link) - _log_odds(self.usual or 0.0, link)) > tuning.BROKEN

    def _follow(self, shift: LevelShift) -> None:
        if shift.restored:
            self.usual, self.off_for = None, 0
        else:
            self.usual, self.off_for = self.usual if self.off_for else shift.before, SETTLED
        self.shifted = shift.after

    def _shift_at(self, step: Step, periods: Records, link: Record) -> LevelShift:
        """The two periods around the step may each hold some of both levels, and their mean says how much."""
        earlier, around, later = np.split(periods, (step.period - 1, step.period + 1))
        before, mixed, after = map(_mean_reward, (earlier[-MEAN_BEFORE:], around, later))
        share_after = min(max((mixed - before) / (after - before or np.inf), 0.0), 1.0)
        began_at = int(around["ended_at"][-1] - share_after * around["count"].sum())
        usual, was, now = angles_of(shares_of(np.array([self.usual or 0.0, before, after]), link))
        restored = self.usual is not None and abs(now - usual) < NEAR_USUAL * abs(was - usual)
        return LevelShift(int(periods["ended_at"][-1]), began_at, before, after, bool(restored))


def _is_beyond_tastes(step: Step, periods: Records, link: Record, hazard: float, view: AuditorsView) -> bool:
    """Whether it is still there once what was shown is accounted for, and no change of taste is likely behind it."""
    size = step.size / sqrt(link["signal"])
    least = LEAST_RISE if size > 0 else LEAST_FALL
    if view.corrected_at > periods["ended_at"][step.period - LEAST_BEFORE]:
        least = LEAST_IN_A_CHANGE
    if abs(size) < least or view.blame > MOST_BLAME or (size < 0 and len(periods) - step.period < LEAST_AFTER_FALL):
        return False
    left = clear_step(periods, link, hazard, net_of_tastes=True)
    return left is not None and left.size / step.size > LEAST_LEFT


def _thinned(periods: Records) -> Records:
    """Of those in which no step is sought, merge the two that are shortest for their age, or drop the oldest."""
    if len(periods) <= MOST_PERIODS:
        return periods
    times = periods["time"]
    pairs, ages = (times[:-1] + times[1:])[:-SOUGHT_IN], (times.sum() - np.cumsum(times))[: -SOUGHT_IN - 1]
    first = int((pairs / ages).argmin())
    if pairs[first] > LONGEST_PERIOD:
        return periods[1:]
    for total in ("rewards", "count", "tastes", "time"):
        periods[total][first + 1] += periods[total][first]
    periods["varied"][first + 1] |= periods["varied"][first]
    return np.delete(periods, first)


def _log_odds(mean_reward: float, link: Record) -> float:
    share = shares_of(np.array(mean_reward), link).clip(1e-6, 1 - 1e-6).item()
    return log(share / (1 - share))


def _mean_reward(periods: Records) -> float:
    return float(periods["rewards"].sum() / periods["count"].sum())
