"""Whether the level has taken a step.

Over the periods, the level is a Gaussian process that swings at one of several speeds, or not at all. A step is that
plus a sudden move, and the two are weighed by Bayes' rule. A group whose level has long been flat thus has small steps
found, and one with a daily swing only large ones.
"""

from math import asin, exp, log, sqrt
from typing import NamedTuple

import numpy as np

from denband.compiled import entry, kernel
from denband.models.crosses.table import Record, Records
from denband.policies.policy import Floats

# A step needs this many periods before it, and is sought among this many of the latest.
LEAST_BEFORE = 3
SOUGHT_IN = 40
# The times over which a swing may be smooth, and its standard deviation in log odds. Each speed comes with all the
# slower ones. The third is the day and night of a group with some hundreds of clicks a day.
SMOOTH_FOR = 1_000.0, 150.0, 60.0, 12.0
SWINGS = 0.3, 0.35, 0.5, 0.3
# Standard deviations in log odds: of what a period has that is neither noise nor swing, and of a step.
ROUGHNESS = 0.05
STEP = 1.5
ODDS = 20.0
# Periods whose correlation is under e to minus this power have none.
UNRELATED = 20.0


class Step(NamedTuple):
    """The first period after it, and its size in log odds."""

    period: int
    size: float


def clear_step(periods: Records, link: Record, hazard: float, *, net_of_tastes: bool) -> Step | None:
    """`hazard` is for one period."""
    first, shares = max(LEAST_BEFORE, len(periods) - SOUGHT_IN), shares_of(periods, link)
    # A swing could only explain a step away, so most periods end here.
    if _fits(periods, shares, net_of_tastes, link, first, 0)[1].max() < log(ODDS / hazard) / 2:
        return None
    likelihoods, gains, sizes = _fits(periods, shares, net_of_tastes, link, first, len(SMOOTH_FOR))
    stepped = np.exp(likelihoods[:, None] + gains - (likelihoods[:, None] + gains).max())
    speed, place = divmod(int(stepped.argmax()), stepped.shape[1])
    log_odds = likelihoods[speed] + gains[speed, place] + log(hazard * stepped.sum()) - np.logaddexp.reduce(likelihoods)
    return Step(first + place, float(sizes[speed, place]) * sqrt(link["signal"])) if log_odds > log(ODDS) else None


def evidence_of_fall(periods: Records, link: Record, among: range) -> float:
    """The log Bayes factor of a step down before one of these periods, against none."""
    likelihoods, gains, sizes = _fits(periods, shares_of(periods, link), False, link, among.start, len(SMOOTH_FOR))
    # A step up says no more for a fall than no step does.
    gains = np.where(sizes < 0, gains, np.minimum(gains, 0))[:, : len(among)]
    stepped = np.logaddexp.reduce(likelihoods[:, None] + gains, axis=None) - log(gains.shape[1])
    return float(stepped - np.logaddexp.reduce(likelihoods))


def chance_of_swings(periods: Records, link: Record) -> float:
    """That the level does more than creep."""
    likelihoods, _, _ = _fits(periods, shares_of(periods, link), True, link, len(periods), len(SMOOTH_FOR))
    return exp(np.logaddexp.reduce(likelihoods[2:]) - np.logaddexp.reduce(likelihoods))


def shares_of(periods: Records, link: Record) -> Floats:
    """Each period's mean reward as a share of the range, with Anscombe's correction for few clicks."""
    counts, dispersion = periods["count"].astype(np.float64), link["dispersion"]
    hits = ((periods["rewards"] - counts * link["floor"]) / link["span"]).clip(0, counts)
    shares: Floats = (hits + 3 / 8 * dispersion) / (counts + 3 / 4 * dispersion)
    return shares


@entry
def _fits(
    periods: Records, shares: Floats, net_of_tastes: bool, link: Record, first: int, speeds: int
) -> tuple[Floats, Floats, Floats]:
    """With a flat level, and then with so many ever faster swings, the log likelihood with no step.

    Also what a step before each period from the `first` on adds to that, and its size.
    """
    count, steps = len(periods), len(periods) - first
    likelihoods, gains, sizes = np.zeros(1 + speeds), np.zeros((1 + speeds, steps)), np.zeros((1 + speeds, steps))
    # A row for each period: the upper half of its covariances, its level, a one, and whether it follows each step.
    system, solved = np.zeros((count, count + 2 + steps)), np.zeros((count, count + 2 + steps))
    _set_levels(periods, shares, net_of_tastes, link, system)
    for period in range(count):
        for column in range(1 + max(period + 1 - first, 0)):
            system[period, count + 1 + column] = 1
    for speed in range(1 + speeds):
        if speed:
            _add_swing(periods, SMOOTH_FOR[speed - 1], SWINGS[speed - 1], system)
        _decorrelate(system, solved)
        likelihoods[speed] = _fit(solved, gains[speed], sizes[speed])
    return likelihoods, gains, sizes


@kernel
def _set_levels(periods: Records, shares: Floats, net_of_tastes: bool, link: Record, system: Floats) -> None:
    """Each period's level against that of them all, and its variance. Near zero, it is in log odds over the signal.

    It is a difference of angles, 2 arcsin √share, which have the same noise at any click rate, even at none or all.
    """
    count = usual = usual_tastes = 0.0
    for place, period in enumerate(periods):
        count += period.count
        usual += period.count * shares[place]
        usual_tastes += period.tastes
    for place, period in enumerate(periods):
        below_usual = net_of_tastes * min(max(usual_tastes / count - period.tastes / period.count, -10), 10)
        expected = 1 / (1 + (count / usual - 1) * exp(below_usual))
        slope = sqrt(expected * (1 - expected) * link.signal)
        system[place, len(periods)] = 2 * (asin(sqrt(shares[place])) - asin(sqrt(expected))) / slope
        system[place, place] = link.dispersion / period.count / slope**2 + ROUGHNESS**2


@kernel
def _add_swing(periods: Records, smooth_for: float, swing: float, covariances: Floats) -> None:
    for one in range(len(periods)):
        between = -periods[one].time / 2
        for other in range(one, len(periods)):
            gap = between + periods[other].time / 2
            between += periods[other].time
            # A period's mean evens out the swings that are shorter than it.
            reach = smooth_for**2 + (periods[one].time ** 2 + periods[other].time ** 2) / 12
            if gap**2 < 2 * UNRELATED * reach:
                covariances[one, other] += swing**2 * smooth_for / sqrt(reach) * exp(-(gap**2) / 2 / reach)


@kernel
def _decorrelate(system: Floats, solved: Floats) -> None:
    """Gaussian elimination. Each row is left with what the earlier ones do not predict, in standard deviations."""
    for period in range(len(system)):
        for column in range(system.shape[1]):
            solved[period, column] = system[period, column]
    for period in range(len(solved)):
        for later in range(period + 1, len(solved)):
            if solved[period, later]:
                share = solved[period, later] / solved[period, period]
                known, row = solved[period, later:], solved[later, later:]
                for column in range(len(row)):
                    row[column] -= share * known[column]
        scale = 1 / sqrt(solved[period, period])
        for column in range(len(solved), solved.shape[1]):
            solved[period, column] *= scale


@kernel
def _fit(solved: Floats, gains: Floats, sizes: Floats) -> float:
    """Generalised least squares, in which the levels' mean is free."""
    levels, ones = len(solved), len(solved) + 1
    for step in range(len(gains)):
        column = ones + 1 + step
        score, information = _centred(solved, levels, column), _centred(solved, column, column) + STEP**-2
        gains[step], sizes[step] = (score**2 / information - log(information * STEP**2)) / 2, score / information
    misfit = _centred(solved, levels, levels) + log(_product(solved, ones, ones))
    for period in range(len(solved)):
        misfit += log(solved[period, period])
    return -misfit / 2


@kernel
def _centred(solved: Floats, one: int, other: int) -> float:
    """The product of two columns, each without its mean."""
    ones = len(solved) + 1
    of_means = _product(solved, one, ones) * _product(solved, other, ones) / _product(solved, ones, ones)
    return _product(solved, one, other) - of_means


@kernel
def _product(solved: Floats, one: int, other: int) -> float:
    total = 0.0
    for period in range(len(solved)):
        total += solved[period, one] * solved[period, other]
    return total
