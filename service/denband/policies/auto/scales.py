"""What is known of the rewards' and the columns' units."""

from math import exp, inf, log

from denband.compiled import kernel
from denband.policies.auto.layout import WARM_UP, Ensemble, Record
from denband.policies.auto.tuning import (
    AUDIT_INTERVAL,
    COUNTED_SIGNAL,
    LONGEST_AUDIT_INTERVAL,
    MOST_SIGNAL,
    SHARED_UNIT,
    SIZED_SIGNAL,
)
from denband.policies.guard import extend

# Smaller values count as zero, which keeps variances and their inverses in range.
TINY = 1e-18
MEMORY = 20_000.0
# A run of equal rewards that is this unlikely, in nats, suggests a broken feed.
UNLIKELY_RUN = 20.0


@kernel
def jump(rewards: Record, reward: float) -> float:
    """The distance to the nearer of the last two rewards, so that a lone outlier stands out exactly once."""
    return float(min(abs(reward - rewards.last), abs(reward - rewards.before_last)))


@kernel
def is_stuck(rewards: Record) -> bool:
    return bool(rewards.run * (1 - rewards.repeats) > UNLIKELY_RUN)


@kernel
def hit_rate(totals: Record) -> float:
    """How many hits a counted reward holds on average: for clicks, the click rate."""
    return float(min(max((totals.rewards.mean - totals.base) / totals.hit_size, 1e-4), 1 - 1e-4))


@kernel
def missed_hits(totals: Record) -> float:
    """How many hits the current run of empty counted rewards would usually have held."""
    is_empty = totals.counted and totals.rewards.last == totals.base
    return totals.rewards.run * hit_rate(totals) if is_empty else 0.0


@kernel
def audit_interval(totals: Record) -> float:
    """Weak signals need many rounds to tell hypotheses apart, so they are audited less often."""
    interval = AUDIT_INTERVAL * totals.noise / (totals.effect_variance * totals.active)
    return float(min(max(interval, 1.0), LONGEST_AUDIT_INTERVAL))


@kernel
def reward_range(totals: Record) -> tuple[float, float]:
    """Where an expected reward can lie. The linear mean of a counted reward may fall outside."""
    return (totals.base, totals.rewards.high) if totals.counted else (-inf, inf)


@kernel
def observe_reward(totals: Record, reward: float, is_typical: bool) -> None:
    """Update the rewards' range and, if this one is typical, their moments and the units that follow from them."""
    rewards = totals.rewards
    if not rewards.count:
        rewards.before_last = rewards.last = rewards.low = rewards.high = reward
        rewards.distinct = 1
    repeated = reward == rewards.last
    rewards.run = rewards.run + 1 if repeated else 0
    distance = jump(rewards, reward)
    rewards.before_last, rewards.last = rewards.last, reward
    if is_stuck(rewards):
        return
    if distance > TINY:
        extend(rewards.extent, distance)
    if reward != rewards.low and reward != rewards.high:
        rewards.distinct += 1
    # Once most rewards are known to sit on a floor, the odd refund does not move it.
    if reward < rewards.low and not (totals.counted and rewards.count > WARM_UP):
        rewards.low, rewards.at_low = reward, 0.0
    rewards.high = max(rewards.high, reward)
    if is_typical:
        update_moments(rewards, reward, repeated)
        set_reward_units(totals, reward)


@kernel
def update_moments(rewards: Record, reward: float, repeated: bool) -> None:
    rewards.count = min(rewards.count + 1, MEMORY)
    share, deviation = 1 / rewards.count, reward - rewards.mean
    rewards.mean += share * deviation
    rewards.variance = (1 - share) * (rewards.variance + share * deviation**2)
    rewards.at_low += share * ((reward == rewards.low) - rewards.at_low)
    rewards.repeats += share * (repeated - rewards.repeats)


@kernel
def set_reward_units(totals: Record, reward: float) -> None:
    """Decide whether rewards are counted, as clicks are, or measured, and guess the signal from their moments."""
    rewards = totals.rewards
    excess = rewards.mean - rewards.low
    two_valued = rewards.distinct == 2
    # Rare orders among frequent clicks are counted too, or they would be taken for noise.
    is_skewed = rewards.at_low > 0.1 and rewards.variance > 2 * excess**2
    totals.counted = excess > TINY and rewards.count > 2 and (two_valued or rewards.at_low > 0.5 or is_skewed)
    if totals.counted:
        totals.base = rewards.low
        totals.hit_size = rewards.high - rewards.low if two_valued else excess + rewards.variance / excess
        rate = hit_rate(totals)
        share = COUNTED_SIGNAL if two_valued else SIZED_SIGNAL
        totals.signal = totals.hit_size**2 * min(share * (rate / (1 - rate)) ** 2, MOST_SIGNAL)
        totals.noise = totals.hit_size**2 * rate * (1 - rate)
    elif rewards.variance > TINY**2:
        totals.signal = rewards.variance
    elif rewards.count == 1:
        totals.signal = reward**2 if abs(reward) > TINY else 1.0


@kernel
def observe_value(column: Record, value: float) -> None:
    """Update a column's mean square, which counts only the rows where it is active."""
    extend(column.extent, abs(value))
    column.square += (value**2 - column.square) / min(column.extent.count, MEMORY)


@kernel
def pool_squares(ensemble: Ensemble) -> None:
    """Pull the columns' sizes together, as far as chance or a shared unit explains their differences."""
    columns = ensemble.columns
    seen = total = squares = chance = plain = 0.0
    for i in range(len(columns)):
        count, square = columns[i].extent.count, columns[i].square
        if count:
            seen += 1
            plain += square
            total += log(square)
            squares += log(square) ** 2
            # Roughly the variance of the log of a mean of this many squared normals.
            chance += 2 / count + 3 / count**2
    if not seen:
        return
    scatter = max(squares - total**2 / seen, 1e-9)
    kept = 1 / (1 + ((2 * chance + SHARED_UNIT * (seen - 1)) / scatter) ** 4)
    usual = kept * total / seen + (1 - kept) * log(plain / seen)
    for i in range(len(columns)):
        if columns[i].extent.count:
            columns[i].pooled = exp(kept * log(columns[i].square) + (1 - kept) * usual)


@kernel
def density(ensemble: Ensemble) -> float:
    """The share of the columns that a usual row uses."""
    seen = 1.0
    for i in range(len(ensemble.columns)):
        seen += ensemble.columns[i].extent.count > 0
    return float(min(ensemble.totals[0].active / seen, 1.0))


@kernel
def sparsity(ensemble: Ensemble) -> float:
    """From 0, for rows that use half of the columns or more, to 1 for ids among many."""
    return max(1 - 2 * density(ensemble), 0.0)


@kernel
def rarity(totals: Record) -> float:
    """From 0, for hits on half of the rewards or more, to 1 for very rare hits."""
    return max(1 - 2 * hit_rate(totals), 0.0)
