"""The loop over rewards."""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.policies.auto.auditor import audit
from denband.policies.auto.change_points import MISSED_IN_OUTAGE, detect_change, end_outage, promote
from denband.policies.auto.hypotheses import copy_hypothesis
from denband.policies.auto.kalman import correct, drift, predict
from denband.policies.auto.layout import (
    CHECKPOINT,
    LEVEL,
    SLOTS,
    STEADY,
    WARM_UP,
    Ensemble,
    Record,
    Scratch,
    allocate_scratch,
)
from denband.policies.auto.likelihood import weigh
from denband.policies.auto.priors import discount_evidence, forget_column, revise_prior, set_prior
from denband.policies.auto.scales import (
    TINY,
    jump,
    missed_hits,
    observe_reward,
    observe_value,
    reward_range,
)
from denband.policies.auto.tuning import NEW_UNITS, NOISE_JUMP
from denband.policies.auto.warmup import OFFSET, is_refit_due, refit, store_row
from denband.policies.guard import clear_extent, extend, is_dominated, is_outlier, is_within_fence, leap
from denband.policies.policy import Floats

# What `learn_rows` needs of its caller: nothing, room for more warm-up rows or hypotheses, or to record a change.
OK, NEEDS_ROWS, NEEDS_SLOTS, CHANGED = range(4)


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
        if totals.warm_up_count < WARM_UP:
            store_row(ensemble, rows[n], reward, offset)
            if is_refit_due(totals, had_varied):
                refit(ensemble, scratch, np.empty((totals.warm_up_count + 3, totals.warm_up_count)))
                continue
        if update(ensemble, scratch, reward, offset, mean):
            return n + 1, CHANGED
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
        promote(ensemble, STEADY)
        copy_hypothesis(ensemble, STEADY, CHECKPOINT)
        totals.last_audit = totals.next_audit = totals.learned
    return OK


@inlined
def update(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float, mean: float) -> bool:
    """One round of filtering, for the row in the scratch space. Returns whether it revealed a change."""
    totals = ensemble.totals[0]
    observe_row(ensemble, scratch)
    if is_audited(totals) and totals.learned >= totals.next_audit:
        audit(ensemble, scratch, reward - mean)
    predict(ensemble, scratch)
    weigh(ensemble, scratch, reward, offset)
    correct(ensemble, scratch)
    if not is_audited(totals):
        return False
    drift(ensemble, scratch)
    revise_prior(ensemble, scratch)
    changed = detect_change(ensemble)
    if changed:
        copy_hypothesis(ensemble, STEADY, CHECKPOINT)
    return changed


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
    totals.exposure = 0.0
    rewards.count = rewards.mean = rewards.variance = rewards.at_low = rewards.repeats = 0.0
    rewards.run = 0
    if is_dominated(rewards.extent):
        clear_extent(rewards.extent)
    for h in range(len(ensemble.hypotheses)):
        hypothesis = ensemble.hypotheses[h]
        hypothesis.weight = 0.0
        hypothesis.retired_at = 0


@kernel
def take_row(ensemble: Ensemble, scratch: Scratch, features: Floats) -> float:
    """Centre a row into the scratch space, and return the ensemble's mean for it."""
    row, mean = scratch.row, 0.0
    for i in range(len(row)):
        value = 1.0 if i == LEVEL else features[i - 1] - ensemble.columns[i].centre
        row[i] = value if abs(value) > TINY else 0.0
        if row[i]:
            for h in range(len(ensemble.hypotheses)):
                mean += ensemble.hypotheses[h].weight * ensemble.means[i, h] * row[i]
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
    if is_audited(totals) and reward > totals.base and missed_hits(totals) > MISSED_IN_OUTAGE:
        end_outage(ensemble)
    noise = totals.noise
    observe_reward(totals, reward)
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
