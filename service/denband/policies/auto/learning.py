"""The loop over rewards."""

import numpy as np

from denband.compiled import entry, kernel
from denband.policies.auto.accounts import copy_account, correct, drift, predict
from denband.policies.auto.evidence import weigh
from denband.policies.auto.layout import LEVEL, SLOTS, STEADY, TRUSTED, WARM_UP, Ensemble, Scratch
from denband.policies.auto.priors import forget_column, open_column, review_prior
from denband.policies.auto.rivals import audit
from denband.policies.auto.scales import (
    TINY,
    clear_extent,
    is_lopsided,
    is_stray,
    missed_hits,
    note_reward,
    note_value,
    novelty,
    reward_range,
)
from denband.policies.auto.succession import OUTAGE, install, judge, recall
from denband.policies.auto.warmup import OFFSET, refit, remember
from denband.policies.policy import Floats

# Why `learn_rows` returned.
DONE, NEEDS_ROWS, NEEDS_SLOTS, CHANGED = range(4)


@kernel
def has_wrong_units(ensemble: Ensemble, reward: float) -> bool:
    """Whether the warm-up rested on an outlier, or on rewards that never varied before this one."""
    totals = ensemble.totals[0]
    if totals.early == WARM_UP and totals.rewards.distinct == 1 and reward != totals.rewards.last:
        return True
    if 0 < totals.early < WARM_UP:
        for i in range(1, len(ensemble.columns)):
            if is_lopsided(ensemble.columns[i].extent):
                return True
    return is_lopsided(totals.rewards.extent)


@kernel
def restart(ensemble: Ensemble) -> None:
    """Go back to the warm-up, because everything so far was learned in the wrong units."""
    totals, rewards = ensemble.totals[0], ensemble.totals[0].rewards
    totals.early = totals.next_fit = totals.next_audit = totals.predecessor = totals.pace = 0
    totals.exposure = 0.0
    rewards.count = rewards.mean = rewards.variance = rewards.at_low = rewards.repeats = 0.0
    rewards.run = 0
    clear_extent(rewards.extent)
    for a in range(len(ensemble.accounts)):
        account = ensemble.accounts[a]
        account.weight = 0.0
        account.retired_at = 0


@kernel
def take_row(ensemble: Ensemble, scratch: Scratch, features: Floats) -> float:
    """Centre a row into the scratch space, and return the ensemble's mean for it."""
    row, mean = scratch.row, 0.0
    for i in range(len(row)):
        value = 1.0 if i == LEVEL else features[i - 1] - ensemble.columns[i].centre
        row[i] = value if abs(value) > TINY else 0.0
        if row[i]:
            for a in range(len(ensemble.accounts)):
                mean += ensemble.accounts[a].weight * ensemble.means[i, a] * row[i]
    return mean


@kernel
def admit(ensemble: Ensemble, scratch: Scratch, reward: float) -> bool:
    """Whether the row and its reward are within the fences."""
    rewards = ensemble.totals[0].rewards
    stray = is_stray(rewards.extent, novelty(rewards, reward))
    for i in range(1, len(scratch.row)):
        if scratch.row[i]:
            stray |= is_stray(ensemble.columns[i].extent, abs(scratch.row[i]))
    return not stray


@kernel
def note_row(ensemble: Ensemble, scratch: Scratch) -> None:
    """Update the columns' sizes, and give a prior to any that is new."""
    totals, active = ensemble.totals[0], 0
    for i in range(1, len(scratch.row)):
        value = scratch.row[i]
        if value:
            column = ensemble.columns[i]
            active += 1
            if is_lopsided(column.extent):
                forget_column(ensemble, i)
            note_value(column, value)
            if column.extent.count == 1:
                column.pooled = column.square
                open_column(ensemble, i)
    totals.rows = min(totals.rows + 1, 1000.0)
    totals.active += (max(active, 1) - totals.active) / totals.rows


@entry
def learn_rows(
    ensemble: Ensemble, rows: Floats, rewards: Floats, offsets: Floats, predictions: Floats, start: int
) -> tuple[int, int]:
    """Learn rows from `start` on. Returns the next row to learn, and why it stopped there."""
    totals = ensemble.totals[0]
    columns, slots = ensemble.means.shape
    by_column, by_slot = np.empty((2, columns)), np.zeros((6, slots))
    scratch = Scratch(
        by_column[0],
        by_column[1],
        np.empty((columns, slots)),
        by_slot[0],
        by_slot[1],
        by_slot[2],
        by_slot[3],
        by_slot[4],
        by_slot[5],
    )
    for n in range(start, len(rows)):
        reward, offset = rewards[n], offsets[n] if len(offsets) else 0.0
        is_varied = totals.rewards.distinct > 1
        if has_wrong_units(ensemble, reward):
            restart(ensemble)
        if totals.early < WARM_UP and totals.early >= len(ensemble.early):
            return n, NEEDS_ROWS
        if totals.early == WARM_UP and is_varied and not totals.next_audit:
            if slots < SLOTS:
                return n, NEEDS_SLOTS
            install(ensemble, STEADY)
            copy_account(ensemble, STEADY, TRUSTED)
            totals.last_audit = totals.next_audit = totals.learned
        is_audited = totals.next_audit > 0
        if not totals.early:
            ensemble.accounts[STEADY].weight = 1.0

        mean = take_row(ensemble, scratch, rows[n]) + offset
        low, high = reward_range(totals)
        predictions[n] = min(max(mean, low), high)
        totals.learned += 1
        totals.served += 1
        if not admit(ensemble, scratch, reward):
            continue
        if is_audited and reward > totals.base and missed_hits(totals) > OUTAGE:
            recall(ensemble)
        note_reward(totals, reward)
        if totals.early < WARM_UP:
            remember(ensemble, rows[n], reward, offset)
            if (
                totals.early >= totals.next_fit
                or totals.early == WARM_UP
                or (not is_varied and totals.rewards.distinct > 1)
            ):
                for a in range(slots):
                    scratch.step[a] = scratch.shrink[a] = 0.0
                refit(ensemble, scratch, np.empty((totals.early + 3, totals.early)))
                continue
        note_row(ensemble, scratch)
        if is_audited and totals.learned >= totals.next_audit:
            audit(ensemble, scratch, reward - mean)
        predict(ensemble, scratch)
        weigh(ensemble, scratch, reward, offset)
        correct(ensemble, scratch)
        if is_audited:
            drift(ensemble, scratch)
            review_prior(ensemble, scratch)
            if judge(ensemble):
                copy_account(ensemble, STEADY, TRUSTED)
                return n + 1, CHANGED
    return len(rows), DONE


@entry
def reset_column(ensemble: Ensemble, i: int, mean: float, variance: float) -> None:
    column = ensemble.columns[i]
    column.centre, column.told_mean, column.told_variance = 0.0, mean, variance
    forget_column(ensemble, i)
    for n in range(len(ensemble.early)):
        ensemble.early[n, OFFSET + i] = 0.0
