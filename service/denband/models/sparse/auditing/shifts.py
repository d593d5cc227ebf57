"""Finding level shifts: sudden moves of all rewards together.

Rewards are summed in *periods*. A shift is a step in their means that neither a change of what is shown nor one of
taste accounts for.
"""

from math import inf, log, sqrt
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
    chance_of_swings,
    clear_step,
    evidence_of_fall,
    shares_of,
)
from denband.models.sparse.layout import PERIOD

# With what the link had at its end.
ENDED_PERIOD = np.dtype([*PERIOD.descr, ("variance", "<f8"), ("squared_error", "<f8")])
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
# In so many of the first periods, learning alone raises rewards, and in a step when it finds a far better arm.
LEARNING = 10
# Learning can end in nothing but clicks too, but it first climbs past this share of them.
CLIMBING = 0.45
# Clicks can stay away for a period by chance, but not for this many.
STUCK_FOR = 4
# The level on one side of a step is that of this many periods.
MEAN_OVER = 16
# A level may be swinging when it has this chance to.
MAY_SWING = 0.2
# A level is back when it has come all but this share of the way.
NEAR_USUAL = 0.35


class Circumstances(NamedTuple):
    # The auditor's chance that tastes have changed, and the moment when it last corrected the expert's.
    blame: float
    corrected_at: int
    # When a suspected change began, if the same arms are shown in spite of it.
    unheeded_since: int | None
    # Whether the level has moved at all, whether that was announced, and whether rewards say nothing of tastes.
    has_moved: bool
    is_off: bool
    is_broken: bool


class Finding(NamedTuple):
    """A shift, and the expert's level on each side of it if tastes were as they had been."""

    shift: LevelShift
    level_before: float
    level_after: float
    is_stuck: bool
    # The rewards' mean and variance before it, and the expert's mean squared error.
    moments: tuple[float, float, float]


class ShiftDetector(Struct):
    # Since the last shift.
    periods: bytes = b""
    # The mean reward before the level shifted, until it is back.
    usual: float | None = None

    @property
    def rewards_vary(self) -> bool:
        return bool(self._periods()["varied"][-STUCK_FOR:].any())

    def add(self, period: Record, link: Record, now: Circumstances) -> Finding | None:
        self.periods += np.array((*period.item(), link["variance"], link["squared_error"]), ENDED_PERIOD).tobytes()
        # With all clicks, the correction for few would make a step between merged periods and short ones.
        periods = self._periods()[-MOST_PERIODS:] if now.is_broken else _thinned(self._periods())
        self.periods = periods.tobytes()
        if len(periods) < LEAST_BEFORE + LEAST_AFTER or not link["span"]:
            return None
        hazard = EXPECTED_HAZARD if now.has_moved else HAZARD
        step = clear_step(periods, link, hazard, net_of_tastes=False)
        if step is None or len(periods) - step.period < LEAST_AFTER:
            return None
        found = self._finding(step, periods, link)
        if found.shift.restored:
            self.usual = None
        else:
            may_yet_be_back = now.is_off and len(periods) - step.period < LEAST_AFTER_WHILE_OFF
            if may_yet_be_back or not (found.is_stuck or _is_beyond_tastes(step, periods, link, hazard, now)):
                return None
            self.usual = self.usual if now.is_off else found.shift.before
        self.periods = periods[step.period + 1 :].tobytes()
        return found

    def evidence_of_fall(self, moment: int, link: Record) -> float:
        """That rewards fell suddenly at about that moment. With too few periods to tell, it is taken for granted."""
        periods = self._periods()
        at = int(np.searchsorted(periods["ended_at"], moment))
        if not LEAST_BEFORE <= at <= len(periods) - LEAST_AFTER or not link["span"]:
            return inf
        return evidence_of_fall(periods[: at + MEAN_OVER], link, range(at - 2, at + 4))

    def swung_before(self, moment: int, link: Record) -> bool:
        """Whether the level may have done more than creep until then."""
        periods = self._periods()
        periods = periods[periods["ended_at"] < moment]
        return len(periods) >= LEAST_BEFORE and bool(link["span"]) and chance_of_swings(periods, link) > MAY_SWING

    def chance_of_swings(self, link: Record) -> float:
        """They are taken for granted until there are enough periods to tell."""
        periods = self._periods()
        return chance_of_swings(periods, link) if len(periods) >= SOUGHT_IN and link["span"] else 1.0

    def rescale(self, factor: float) -> None:
        """Follow a change in the weights' unit."""
        periods = self._periods()
        periods["tastes"] *= factor
        self.periods = periods.tobytes()

    def _periods(self) -> Records:
        return np.frombuffer(bytearray(self.periods), ENDED_PERIOD)

    def _finding(self, step: Step, periods: Records, link: Record) -> Finding:
        """The two periods around the step may each hold some of both levels, and their mean says how much."""
        earlier, around, later = np.split(periods, (step.period - 1, step.period + 1))
        earlier = earlier[-MEAN_OVER:]
        before, mixed, after = map(_mean_reward, (earlier, around, later))
        share_after = min(max((mixed - before) / (after - before or np.inf), 0.0), 1.0)
        began_at = int(around["ended_at"][-1] - share_after * around["count"].sum())
        shares = (np.array([self.usual or 0.0, before, after]) - link["floor"]) / link["span"]
        usual, was, now = np.arcsin(np.sqrt(shares.clip(0, 1)))
        restored = self.usual is not None and bool(abs(now - usual) < NEAR_USUAL * abs(was - usual))
        shift = LevelShift(int(periods["ended_at"][-1]), began_at, before, after, restored)

        tastes = float(earlier["tastes"][-1] / earlier["count"][-1])
        has_stopped = not periods["varied"][-(STUCK_FOR if link["two_valued"] else 1) :].any()
        # An arm's exact reward never varies, and that is no fault.
        is_stuck = has_stopped and bool(earlier["varied"].mean() > 0.5 or not after)
        if link["two_valued"] and step.period <= LEARNING and after > before:
            is_stuck = is_stuck and bool(shares_of(earlier, link)[-1] < CLIMBING)
        moments = before, float(earlier["variance"][-1]), float(earlier["squared_error"][-1])
        return Finding(shift, _log_odds(earlier, link) - tastes, _log_odds(later, link) - tastes, is_stuck, moments)


def _is_beyond_tastes(step: Step, periods: Records, link: Record, hazard: float, now: Circumstances) -> bool:
    """Whether it is still there once what was shown is accounted for, and no change of taste is likely behind it."""
    size = step.size / sqrt(link["signal"])
    if now.is_broken:
        return abs(size) > LEAST_IN_A_CHANGE
    is_young = step.period <= LEARNING
    if is_young and 0 < step.size <= tuning.BROKEN:
        return False
    least = LEAST_RISE if size > 0 else LEAST_FALL
    # The arms in use took the credit before any other could show that it had risen too.
    earliest, latest = periods["ended_at"][[step.period - 2, step.period]]
    is_unheeded = now.unheeded_since is not None and earliest <= now.unheeded_since <= latest
    if size > least and is_unheeded and not is_young:
        return True
    if now.corrected_at > periods["ended_at"][step.period - LEAST_BEFORE]:
        least = LEAST_IN_A_CHANGE
    if abs(size) < least or now.blame > MOST_BLAME or (size < 0 and len(periods) - step.period < LEAST_AFTER_FALL):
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


def _log_odds(periods: Records, link: Record) -> float:
    share = np.average(shares_of(periods, link), weights=periods["count"])
    return log(share / (1 - share))


def _mean_reward(periods: Records) -> float:
    return float(periods["rewards"].sum() / periods["count"].sum())
