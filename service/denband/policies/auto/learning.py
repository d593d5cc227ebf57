"""The loop over rewards."""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.policies.auto.auditor import audit
from denband.policies.auto.change_points import needs_review, promote
from denband.policies.auto.hypotheses import set_level, take_checkpoint
from denband.policies.auto.kalman import (
    at_level,
    correct,
    correct_level,
    drift,
    predict,
    predict_level,
    set_drift_rates,
)
from denband.policies.auto.layout import (
    ADDEND,
    CHECKPOINT,
    FALL,
    LEVEL,
    MULTIPLIER,
    OFF,
    RECENT_PREDICTIONS,
    RISE,
    SLOTS,
    STEADY,
    USUAL,
    WARM_UP,
    Ensemble,
    Record,
    Scratch,
    allocate_scratch,
)
from denband.policies.auto.level_shifts import follow_level_shifts, is_broken, is_shift_suspected, propose_level_shifts
from denband.policies.auto.likelihood import weigh
from denband.policies.auto.priors import discount_evidence, forget_column, revise_prior, set_prior
from denband.policies.auto.scales import (
    TINY,
    jump,
    observe_reward,
    observe_value,
    reward_range,
)
from denband.policies.auto.tuning import FEW_ROWS, NEW_UNITS, NOISE_JUMP, SWING_PRIOR
from denband.policies.auto.warmup import OFFSET, is_refit_due, refit, store_row
from denband.policies.guard import clear_extent, extend, is_dominated, is_outlier, is_within_fence, leap
from denband.policies.policy import Floats

# What `learn_rows` needs of its caller: nothing, room for more warm-up rows or hypotheses, or a review.
OK, NEEDS_ROWS, NEEDS_SLOTS, NEEDS_REVIEW = range(4)


@entry
def learn_rows(
    ensemble: Ensemble, rows: Floats, rewards: Floats, offsets: Floats, predictions: Floats, start: int
) -> tuple[int, int]:
    """Learn rows from `start` on. Returns the next row to learn, and why it stopped there."""
    totals = ensemble.totals[0]
    scratch = allocate_scratch(*ensemble.means.shape)
    for n in range(start, len(rows)):
        reward = rewards[n]
        offset = offsets[n] if len(offsets) else 0.0
        status = prepare(ensemble, reward)
        if status != OK:
            return n, status
        mean = take_row(ensemble, scratch, rows[n]) + offset
        low, high = reward_range(totals)
        predictions[n] = min(max(mean, low), high)

        had_varied = totals.rewards.distinct > 1
        if not admit(ensemble, scratch, reward):
            continue
        totals.recent_prediction += (predictions[n] - totals.recent_prediction) / min(
            totals.learned, RECENT_PREDICTIONS
        )
        if totals.warm_up_count < WARM_UP:
            store_row(ensemble, rows[n], reward, offset)
            if is_refit_due(totals, had_varied):
                refit(ensemble, scratch, np.empty((totals.warm_up_count + 3, totals.warm_up_count)))
                continue
        if update(ensemble, scratch, reward, offset, mean):
            return n + 1, NEEDS_REVIEW
    return len(rows), OK


@inlined
def prepare(ensemble: Ensemble, reward: float) -> int:
    """Enter or leave the warm-up as the next reward requires, or say which array must grow first."""
    totals = ensemble.totals[0]
    extent, distance = totals.rewards.extent, jump(totals.rewards, reward)
    if has_wrong_units(ensemble, reward):
        restart(ensemble)
    elif leap(extent, distance) > NEW_UNITS and is_within_fence(extent, distance):
        extend(extent, distance)
        restart(ensemble)
    if len(ensemble.warm_up) <= totals.warm_up_count < WARM_UP:
        return NEEDS_ROWS
    if not totals.warm_up_count:
        ensemble.hypotheses[STEADY].weight = 1.0
    if totals.warm_up_count == WARM_UP and totals.rewards.distinct > 1 and not is_audited(totals):
        if len(ensemble.hypotheses) < SLOTS:
            return NEEDS_SLOTS
        promote(ensemble, STEADY, SWING_PRIOR)
        take_checkpoint(ensemble, STEADY)
        totals.last_audit = totals.next_audit = totals.learned
    return OK


@inlined
def update(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float, mean: float) -> bool:
    """One round of filtering, for the row in the scratch space. Returns whether a review is due."""
    totals = ensemble.totals[0]
    learns_tastes = not is_broken(totals)
    observe_row(ensemble, scratch)
    if is_audited(totals):
        if not learns_tastes:
            totals.last_audit = totals.learned
        elif totals.learned >= totals.next_audit:
            audit(ensemble, scratch, reward - mean)
        propose_level_shifts(ensemble, scratch, reward, offset, mean)
    predict(ensemble, scratch)
    predict_level(ensemble, scratch)
    weigh(ensemble, scratch, reward, offset)
    correct_level(ensemble, scratch)
    if learns_tastes:
        # Updates are selective: level shifts, the checkpoint and the retired experts keep their coefficients.
        for h in range(len(ensemble.hypotheses)):
            if h >= CHECKPOINT or RISE <= h <= FALL:
                scratch.step[h] = scratch.shrink[h] = 0.0
        if is_audited(totals):
            set_drift_rates(ensemble, scratch)
        correct(ensemble, scratch, scratch.decay if is_audited(totals) else scratch.no_decay)
    if not is_audited(totals):
        return False
    if learns_tastes:
        drift(ensemble, scratch)
        if not is_shift_suspected(ensemble):
            revise_prior(ensemble, scratch)
    follow_level_shifts(ensemble, scratch, reward, offset)
    remember_row(ensemble, scratch.row)
    return needs_review(ensemble)


@kernel
def remember_row(ensemble: Ensemble, row: Floats) -> None:
    totals, recent = ensemble.totals[0], ensemble.recent_rows
    place = find_row(recent, row)
    totals.repeated_rows += ((place >= 0) - totals.repeated_rows) / RECENT_PREDICTIONS
    totals.has_few_rows = totals.repeated_rows > FEW_ROWS
    if place < 0:
        # A fallen leader is seldom shown, but the change cannot be told without it.
        place = stalest_row(recent, old_leader(ensemble) if totals.has_few_rows else -1)
        for i in range(1, len(row)):
            recent[place, i] = row[i]
    recent[place, LEVEL] = totals.learned


@kernel
def find_row(recent: Floats, row: Floats) -> int:
    """Its place, or -1."""
    for n in range(len(recent)):
        i = 1
        while i < len(row) and recent[n, i] == row[i]:
            i += 1
        if i == len(row):
            return n
    return -1


@kernel
def stalest_row(recent: Floats, spared: int) -> int:
    place = int(spared == 0)
    for n in range(len(recent)):
        if n != spared and recent[n, LEVEL] < recent[place, LEVEL]:
            place = n
    return place


@kernel
def old_leader(ensemble: Ensemble) -> int:
    """The place of the recent row that the checkpoint ranks first."""
    recent, place, best = ensemble.recent_rows, 0, -np.inf
    for n in range(len(recent)):
        mean = 0.0
        for i in range(1, recent.shape[1]):
            mean += recent[n, i] * ensemble.means[i, CHECKPOINT]
        if mean > best:
            place, best = n, mean
    return place


@kernel
def is_audited(totals: Record) -> bool:
    """Audits begin when the warm-up ends."""
    return bool(totals.next_audit > 0)


@kernel
def has_wrong_units(ensemble: Ensemble, reward: float) -> bool:
    """Whether the warm-up rested on an outlier, or on rewards that never varied before this one."""
    totals = ensemble.totals[0]
    if totals.warm_up_count == WARM_UP and totals.rewards.distinct == 1 and reward != totals.rewards.last:
        return True
    if 0 < totals.warm_up_count < WARM_UP:
        for i in range(1, len(ensemble.columns)):
            if is_dominated(ensemble.columns[i].extent):
                return True
    return is_dominated(totals.rewards.extent)


@kernel
def restart(ensemble: Ensemble) -> None:
    """Go back to the warm-up, because everything so far was learned in the wrong units."""
    totals, rewards = ensemble.totals[0], ensemble.totals[0].rewards
    totals.warm_up_count = totals.next_fit = totals.next_audit = totals.predecessor = totals.drift_model = 0
    totals.exposure = totals.shifted[MULTIPLIER] = totals.shifted[ADDEND] = 0.0
    totals.level_state = USUAL
    rewards.count = rewards.mean = rewards.variance = rewards.at_low = rewards.repeats = 0.0
    rewards.run = 0
    if is_dominated(rewards.extent):
        clear_extent(rewards.extent)
    for h in range(len(ensemble.hypotheses)):
        hypothesis = ensemble.hypotheses[h]
        hypothesis.weight = 0.0
        hypothesis.retired_at = 0
        set_level(ensemble, h, 0.0, 0.0)


@kernel
def take_row(ensemble: Ensemble, scratch: Scratch, features: Floats) -> float:
    """Centre a row into the scratch space, and return the ensemble's mean for it."""
    row, plain, slots = scratch.row, scratch.plain_mean, len(ensemble.hypotheses)
    for h in range(slots):
        plain[h] = 0.0
    for i in range(len(row)):
        value = 1.0 if i == LEVEL else features[i - 1] - ensemble.columns[i].centre
        row[i] = value if abs(value) > TINY else 0.0
        if row[i]:
            for h in range(slots):
                plain[h] += ensemble.means[i, h] * row[i]
    mean = 0.0
    for h in range(slots):
        mean += ensemble.hypotheses[h].weight * at_level(ensemble, h, plain[h])
    return mean


@inlined
def admit(ensemble: Ensemble, scratch: Scratch, reward: float) -> bool:
    """Count a reward. Unless it or its row is an outlier, add it to the rewards' moments and return True."""
    totals = ensemble.totals[0]
    totals.learned += 1
    totals.served += 1
    outlier = is_outlier(totals.rewards.extent, jump(totals.rewards, reward))
    for i in range(1, len(scratch.row)):
        if scratch.row[i]:
            outlier |= is_outlier(ensemble.columns[i].extent, abs(scratch.row[i]))
    if outlier:
        return False
    noise = totals.noise
    observe_reward(totals, reward, totals.level_state != OFF and not is_shift_suspected(ensemble))
    has_sizes = totals.counted and totals.rewards.distinct > 2
    if is_audited(totals) and has_sizes and totals.noise > NOISE_JUMP * noise:
        discount_evidence(ensemble, totals.noise / noise)
    return True


@kernel
def observe_row(ensemble: Ensemble, scratch: Scratch) -> None:
    """Update the columns' sizes, and give a prior to any that is new."""
    totals, active = ensemble.totals[0], 0
    for i in range(1, len(scratch.row)):
        value = scratch.row[i]
        if value:
            column = ensemble.columns[i]
            active += 1
            if is_dominated(column.extent) or leap(column.extent, abs(value)) > NEW_UNITS:
                forget_column(ensemble, i)
            observe_value(column, value)
            if column.extent.count == 1:
                column.pooled = column.square
                set_prior(ensemble, i)
    totals.rows = min(totals.rows + 1, 1000.0)
    totals.active += (max(active, 1) - totals.active) / totals.rows


@entry
def reset_column(ensemble: Ensemble, i: int, mean: float, variance: float) -> None:
    column = ensemble.columns[i]
    column.centre = 0.0
    column.given_mean, column.given_variance = mean, variance
    forget_column(ensemble, i)
    for n in range(len(ensemble.warm_up)):
        ensemble.warm_up[n, OFFSET + i] = 0.0
