"""What is known of the rewards' and the columns' units, and the guard against values far outside them."""

from math import exp, log

from denband.learning.auto.compiled import kernel
from denband.learning.auto.layout import Ensemble, Record
from denband.learning.auto.tuning import FENCE, SIGNAL_COUNTED, SIGNAL_DENSE, SIZE_SHRINK

# Smaller values count as zero, which keeps variances and their inverses in range.
TINY = 1e-18
MEMORY = 20_000.0
# A run of equal rewards that is this unlikely, in nats, suggests a broken feed.
UNLIKELY_RUN = 20.0
# How many values it takes to tell an outlier from the rest.
QUORUM = 4


@kernel
def is_stray(extent: Record, distance: float) -> bool:
    """Whether a value lies too far out to be learned. Strays that keep coming push the fence out to meet them."""
    if extent.count >= QUORUM and distance > FENCE * extent.peak * (1 + extent.slack):
        extent.slack = FENCE * (1 + extent.slack)
        return True
    extent.slack *= 0.5
    return False


@kernel
def is_lopsided(extent: Record) -> bool:
    """Whether one value dwarfs all others, so that whatever was scaled by it is wrong."""
    return bool(extent.count >= QUORUM and extent.peak > FENCE**2 * extent.runner_up)


@kernel
def extend(extent: Record, distance: float) -> None:
    extent.count += 1
    extent.runner_up = max(extent.runner_up, min(extent.peak, distance))
    extent.peak = max(extent.peak, distance)


@kernel
def clear_extent(extent: Record) -> None:
    extent.count = 0
    extent.peak = extent.runner_up = extent.slack = 0.0


@kernel
def is_stuck(rewards: Record) -> bool:
    return bool(rewards.run * (1 - rewards.repeats) > UNLIKELY_RUN)


@kernel
def note_reward(totals: Record, reward: float) -> None:
    """Update the rewards' moments, and the units that follow from them."""
    rewards = totals.rewards
    if not rewards.count:
        rewards.first = rewards.last = rewards.low = rewards.high = reward
        rewards.distinct = 1
    repeated = reward == rewards.last
    rewards.run = rewards.run + 1 if repeated else 0
    rewards.last = reward
    if is_stuck(rewards):
        return
    if abs(reward - rewards.first) > TINY:
        extend(rewards.extent, abs(reward - rewards.first))
    if reward != rewards.low and reward != rewards.high:
        rewards.distinct += 1
    if reward < rewards.low:
        rewards.at_low = 0.0
    rewards.low, rewards.high = min(rewards.low, reward), max(rewards.high, reward)

    rewards.count = min(rewards.count + 1, MEMORY)
    share, deviation = 1 / rewards.count, reward - rewards.mean
    rewards.mean += share * deviation
    rewards.variance = (1 - share) * (rewards.variance + share * deviation**2)
    rewards.at_low += share * ((reward == rewards.low) - rewards.at_low)
    rewards.repeats += share * (repeated - rewards.repeats)

    excess = rewards.mean - rewards.low
    two_valued = rewards.distinct == 2 and rewards.count > 2
    totals.counted = excess > TINY and (two_valued or (rewards.at_low > 0.5 and rewards.count > 2))
    if totals.counted:
        totals.base = rewards.low
        totals.quantum = rewards.high - rewards.low if two_valued else excess + rewards.variance / excess
        rate = min(max(excess / totals.quantum, 1e-4), 1 - 1e-4)
        totals.signal = SIGNAL_COUNTED * (totals.quantum * min(rate, 1 - rate)) ** 2
        totals.noise = totals.quantum**2 * rate * (1 - rate)
    elif rewards.variance > TINY**2:
        totals.signal = SIGNAL_DENSE * rewards.variance
    elif rewards.count == 1:
        totals.signal = reward**2 if abs(reward) > TINY else 1.0


@kernel
def note_value(column: Record, value: float) -> None:
    """Update a column's mean square, which counts only the rows where it is active."""
    extend(column.extent, abs(value))
    column.square += (value**2 - column.square) / min(column.extent.count, MEMORY)


@kernel
def pool_squares(ensemble: Ensemble) -> None:
    """Pull the columns' sizes together, as far as chance explains their differences (James-Stein, in logs)."""
    seen = total = squares = chance = plain = 0.0
    for i in range(len(ensemble.columns)):
        column = ensemble.columns[i]
        count = column.extent.count
        if count:
            seen += 1
            plain += column.square
            total += log(column.square)
            squares += log(column.square) ** 2
            chance += 2 / count + 3 / count**2
    scatter = squares - total**2 / max(seen, 1)
    if scatter > 1e-9:
        kept = max(0.0, 1 - SIZE_SHRINK * chance / scatter)
        usual = kept * total / seen + (1 - kept) * log(plain / seen)
        for i in range(len(ensemble.columns)):
            column = ensemble.columns[i]
            if column.extent.count:
                column.square = exp(kept * log(column.square) + (1 - kept) * usual)
