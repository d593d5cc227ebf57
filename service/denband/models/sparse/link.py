"""From rewards in any unit to log odds, and back.

A reward is `floor` plus `span` times a share y, and the mean of y is the logistic function of the weights' sum. The
variance of y is that of a click with the same mean, times a dispersion that is learned: 1 for clicks, small for exact
measurements, and in between for stars, or for clicks mixed with rare orders.
"""

from math import exp, log, pi, sqrt

from denband.compiled import entry, inlined, kernel
from denband.models.crosses.table import Record, Records
from denband.policies.guard import FENCE, extend, is_dominated, is_outlier

MEMORY = 5_000.0
# In time.
NOISE_MEMORY = 200.0
LEAST_DISPERSION = 1e-4
SHORTEST_TICK, LONGEST_TICK = 0.002, 0.25
# Past this, a chance is as good as 0 or 1.
MOST_LOG_ODDS = 14.0
# No reward moves a belief by more standard deviations than this, or weighs against one by more nats.
LONGEST_STEP = 3.0
MOST_SURPRISE = 8.0
# The weights could not follow a range that grew more than this, and the squares of smaller rewards would vanish.
MOST_WIDENING = 1e9
SMALLEST_REWARD = 1e-100

# What is to be done with a reward: learn it, drop it, or first widen the range or forget all that was learned.
USUAL, OUTLIER, OUT_OF_RANGE, WRONG_UNITS = range(4)


@entry
def screen(totals: Records, reward: float) -> int:
    link = totals[0].link
    if not link.count:
        link.floor = link.last = link.before_last = reward
    # The distance to the nearer of the last two rewards, so that a lone outlier stands out exactly once.
    distance = min(abs(reward - link.last), abs(reward - link.before_last))
    if is_outlier(link.extent, distance):
        return OUTLIER
    link.before_last, link.last = link.last, reward
    extend(link.extent, distance)
    if distance and is_dominated(link.extent):
        return WRONG_UNITS
    is_tiny = abs(reward) * FENCE < max(abs(link.floor), abs(link.floor + link.span))
    link.dwarfed = link.dwarfed + (distance > 0) if is_tiny else 0
    above = reward - link.floor
    if link.span and abs(above) > MOST_WIDENING * link.span:
        return WRONG_UNITS
    fits = above in (0.0, link.span) if link.two_valued else 0 <= above <= link.span
    return USUAL if fits else OUT_OF_RANGE


@inlined
def logistic(log_odds: float) -> float:
    return 1 / (1 + exp(-log_odds))


@inlined
def damping(variance: float) -> float:
    """By MacKay's approximation, averaging the logistic function over a Gaussian scales its argument by this."""
    return 1 / sqrt(1 + pi / 8 * variance)


@inlined
def span_of(link: Record) -> float:
    """While all rewards are equal, means stay near that value, and yet less tried arms rank first."""
    return float(link.span or abs(link.floor) / 1_000 or 1.0)


@inlined
def reward_at(link: Record, log_odds: float) -> float:
    return float(link.floor + span_of(link) * logistic(damping(link.doubt) * log_odds))


@inlined
def chance_of(mean: float, variance: float) -> tuple[float, float]:
    """The expected share under a Gaussian belief about the log odds, and its slope in that belief's mean."""
    scale = damping(variance)
    chance = logistic(min(max(scale * mean, -MOST_LOG_ODDS), MOST_LOG_ODDS))
    return chance, scale * chance * (1 - chance)


@kernel
def weigh(mean: float, variance: float, share: float, dispersion: float) -> tuple[float, float, float]:
    """A reward's likelihood, up to a factor that all beliefs have, and the `step` and `shrink` of a Kalman update.

    Each weight's mean then moves by `step` times its covariance with the sum, and the covariances fall by `shrink`
    times the products of those. For clicks this is assumed-density filtering, and for exact rewards it is an extended
    Kalman filter.
    """
    chance, slope = chance_of(mean, variance)
    click_variance = chance * (1 - chance)
    explained = min(slope**2 * variance, 0.9 * click_variance)
    total = explained + dispersion * (click_variance - explained)
    step = slope * (share - chance) / total
    # A reward that is followed only in part settles only that part of the doubt.
    followed = LONGEST_STEP / max(abs(step) * sqrt(variance), LONGEST_STEP)
    if dispersion == 1 and (share == 0 or share == 1):
        likelihood = max(chance if share else 1 - chance, exp(-MOST_SURPRISE))
    else:
        relative = total / click_variance
        likelihood = exp(-_divergence(share, chance) / relative) / sqrt(relative)
        likelihood = max(likelihood, exp(-MOST_SURPRISE) / sqrt(dispersion))
    return likelihood, followed * step, followed * explained / (variance * total)


@inlined
def _divergence(share: float, chance: float) -> float:
    hits = share * log(share / chance) if share > 0 else 0.0
    return hits + ((1 - share) * log((1 - share) / (1 - chance)) if share < 1 else 0.0)


@inlined
def share_of(link: Record, reward: float) -> float:
    return float((reward - link.floor) / link.span) if link.span else 0.0


@kernel
def observe_reward(link: Record, reward: float, mean: float, variance: float) -> None:
    """Update the moments of the rewards and of their errors. The belief is the one that predicted this reward."""
    link.count = min(link.count + 1, MEMORY)
    deviation = reward - link.mean
    link.mean += deviation / link.count
    link.variance += (deviation * (reward - link.mean) - link.variance) / link.count

    share, (chance, slope) = share_of(link, reward), chance_of(mean, variance)
    # The first errors are the largest, so later ones count for more.
    rate, unit = max(2 / (link.count + 1), link.tick / NOISE_MEMORY), link.span**2
    link.squared_error += rate * (unit * (share - chance) ** 2 - link.squared_error)
    link.click_variance += rate * (unit * chance * (1 - chance) - link.click_variance)
    link.doubt += rate * (variance - link.doubt)
    link.explained += rate * (unit * slope**2 * variance - link.explained)
    set_units(link)


def reset_moments(totals: Records, mean: float, variance: float, squared_error: float) -> None:
    link = totals["link"][0]
    link["mean"], link["variance"], link["squared_error"], link["explained"] = mean, variance, squared_error, 0
    link["click_variance"] = (mean - link["floor"]) * (link["floor"] + link["span"] - mean)
    set_units_of(totals)


@inlined
def elapsed(link: Record, reward: float) -> float:
    """The time that a reward takes. Half goes by how unusual it is, so that a flood of clicks is soon dealt with."""
    unusual = (reward - link.mean) ** 2 / link.variance if link.variance else 1.0
    return float(min(link.tick * (1 + unusual) / 2, 2 * LONGEST_TICK))


@entry
def set_units_of(totals: Records) -> None:
    set_units(totals[0].link)


def unit_of(link: Record) -> float:
    """The reward that a unit of log odds is worth, near the mean reward."""
    above = float(link["mean"] - link["floor"])
    return above * (1 - above / float(link["span"])) if link["span"] else 0.0


@kernel
def set_units(link: Record) -> None:
    usual = (share_of(link, link.mean) * link.count + 0.5) / (link.count + 1)
    spread = usual * (1 - usual)
    link.dispersion = link.signal = 1.0
    if not link.two_valued:
        noise = max(link.squared_error - link.explained, link.squared_error / 4)
        measured = noise / max(link.click_variance - link.explained, link.click_variance / 4, 1e-300)
        link.dispersion = min(max(measured, LEAST_DISPERSION, 4 / link.count**2), 1.0)
        link.signal = min(max(4 * link.variance / (link.span * spread) ** 2, 1e-12), 1.0)
    link.tick = min(max(link.signal * spread / link.dispersion, SHORTEST_TICK), LONGEST_TICK)
