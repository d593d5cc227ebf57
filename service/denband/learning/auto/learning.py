"""The loop over rewards."""

import numpy as np

from denband.learning.auto.accounts import correct, drift, predict, weigh
from denband.learning.auto.auditor import begin, judge, propose
from denband.learning.auto.compiled import entry, kernel
from denband.learning.auto.layout import LEVEL, SLOTS, STEADY, WARM_UP, Ensemble, Scratch
from denband.learning.auto.priors import forget_column, open_column, review_prior
from denband.learning.auto.scales import (
    TINY,
    clear_extent,
    is_lopsided,
    is_stray,
    note_reward,
    note_value,
)
from denband.learning.auto.warmup import OFFSET, refit, remember
from denband.learning.policy import Floats

# Why `learn_rows` returned.
DONE, NEEDS_ROWS, NEEDS_SLOTS, CHANGED = range(4)


@kernel
def restart(ensemble: Ensemble) -> None:
    """Go back to the warm-up, because everything so far was learned in the wrong units."""
    totals, rewards = ensemble.totals[0], ensemble.totals[0].rewards
    totals.early = totals.next_fit = totals.next_audit = totals.predecessor = 0
    rewards.count = rewards.mean = rewards.variance = rewards.at_low = rewards.repeats = 0.0
    rewards.run = 0
    clear_extent(rewards.extent)
    for a in range(len(ensemble.accounts)):
        account = ensemble.accounts[a]
        account.weight = 0.0
        account.retired_at = 0


@kernel
def admit(ensemble: Ensemble, scratch: Scratch, reward: float) -> bool:
    """Whether the row and its reward are within the fences."""
    rewards = ensemble.totals[0].rewards
    stray = is_stray(rewards.extent, abs(reward - rewards.first))
    for i in range(1, len(scratch.row)):
        if scratch.row[i]:
            stray |= is_stray(ensemble.columns[i].extent, abs(scratch.row[i]))
    return not stray


@kernel
def note_row(ensemble: Ensemble, scratch: Scratch) -> bool:
    """Update the columns' sizes. Returns whether a column got a new prior."""
    totals, active, opened = ensemble.totals[0], 0, False
    for i in range(1, len(scratch.row)):
        value = scratch.row[i]
        if value:
            column = ensemble.columns[i]
            active += 1
            if is_lopsided(column.extent):
                forget_column(ensemble, i)
            note_value(column, value)
            if column.extent.count == 1:
                open_column(ensemble, i)
                opened = True
    totals.rows = min(totals.rows + 1, 1000.0)
    totals.active += (max(active, 1) - totals.active) / totals.rows
    return opened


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
    scratch.row[LEVEL] = 1.0
    for n in range(start, len(rows)):
        reward, offset = rewards[n], offsets[n] if len(offsets) else 0.0
        is_varied = totals.rewards.distinct > 1
        if is_lopsided(totals.rewards.extent) or (
            totals.early == WARM_UP and not is_varied and reward != totals.rewards.last
        ):
            restart(ensemble)
        if totals.early < WARM_UP and totals.early >= len(ensemble.early):
            return n, NEEDS_ROWS
        if totals.early == WARM_UP and is_varied and not totals.next_audit:
            if slots < SLOTS:
                return n, NEEDS_SLOTS
            begin(ensemble)
        is_audited = totals.next_audit > 0
        if not totals.early:
            ensemble.accounts[STEADY].weight = 1.0

        for i in range(1, columns):
            value = rows[n, i - 1] - ensemble.columns[i].centre
            scratch.row[i] = value if abs(value) > TINY else 0.0
        prediction = 0.0
        for i in range(columns):
            if scratch.row[i]:
                for a in range(slots):
                    prediction += ensemble.accounts[a].weight * ensemble.means[i, a] * scratch.row[i]
        predictions[n] = prediction + offset
        totals.learned += 1
        totals.served += 1
        if not admit(ensemble, scratch, reward):
            continue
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
            propose(ensemble, scratch)
        predict(ensemble, scratch)
        weigh(ensemble, scratch, reward, offset)
        correct(ensemble, scratch)
        if is_audited:
            drift(ensemble, scratch)
            review_prior(ensemble, scratch)
            if judge(ensemble):
                return n + 1, CHANGED
    return len(rows), DONE


@entry
def reset_column(ensemble: Ensemble, i: int, mean: float, variance: float) -> None:
    column = ensemble.columns[i]
    column.centre, column.told_mean, column.told_variance = 0.0, mean, variance
    forget_column(ensemble, i)
    for n in range(len(ensemble.early)):
        ensemble.early[n, OFFSET + i] = 0.0
