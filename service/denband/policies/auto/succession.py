"""How experts take office: a refuted one retires, and a rival or a retired expert replaces it."""

from math import log

from denband.compiled import kernel
from denband.policies.auto.accounts import NEGLIGIBLE, copy_account, heaviest, normalise, weight_of
from denband.policies.auto.layout import (
    FIRST_RETIRED,
    FIRST_RIVAL,
    KINDS,
    PACES,
    RETURN,
    SLOTS,
    STEADY,
    TRUSTED,
    Ensemble,
    Record,
)
from denband.policies.auto.scales import missed_hits
from denband.policies.auto.tuning import LONGEST_STRIDE, OUTVOTED, PACE_CHANCE, PATIENCE, REFUTED, RESTLESS

SHORTEST_TRIAL, LONGEST_TRIAL = 4, 24
# Chance does not explain this many missing hits in a row.
DEAD_SILENCE = 25
# A silence this long is no change of taste, and when it ends these are the odds that tastes are as they were.
OUTAGE = 100
RETURN_ODDS = 100.0


@kernel
def install(ensemble: Ensemble, source: int) -> None:
    """Make an account the serving expert, at every pace, with no rivals."""
    accounts, pace = ensemble.accounts, ensemble.totals[0].pace
    for a in range(SLOTS):
        if a < PACES:
            copy_account(ensemble, source, a)
            accounts[a].pace = a
            accounts[a].weight = 1.0 if a == pace else PACE_CHANCE * (1 if pace == STEADY else RESTLESS)
        else:
            accounts[a].weight = NEGLIGIBLE if accounts[a].retired_at else 0.0
    normalise(ensemble)


@kernel
def trial_length(totals: Record, standing: float) -> float:
    """A successor first sees enough rewards to be told from its look-alikes, and to say what moved.

    The usual signal understates a blatant change, so the trial shortens as evidence mounts against the expert.
    """
    evidence = log(standing) / log(OUTVOTED)
    weakness = PATIENCE * totals.noise / (totals.spread * totals.active * evidence)
    return float(min(SHORTEST_TRIAL + totals.active, LONGEST_TRIAL) * min(max(weakness, 1.0), LONGEST_STRIDE))


@kernel
def judge(ensemble: Ensemble) -> bool:
    """Replace the serving expert if it is refuted. Returns whether that is a change to announce."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    standing = weight_of(ensemble, 0, PACES)
    if standing > 0.5:
        totals.trusted_at, totals.pace = totals.learned, heaviest(ensemble, 0, PACES)
    silent_since = totals.learned - totals.rewards.run
    if missed_hits(totals) > DEAD_SILENCE and accounts[totals.predecessor].retired_at < silent_since:
        # A fast pace can follow the rewards down to nothing, and would lose the expert that is needed afterwards.
        totals.pace = STEADY
        install(ensemble, heaviest(ensemble, 0, TRUSTED))
        retire(ensemble, STEADY, silent_since)
        return True
    if standing > OUTVOTED or accounts[totals.pace].weight > REFUTED:
        return False
    winner = heaviest(ensemble, FIRST_RIVAL, SLOTS)
    reused = winner >= FIRST_RETIRED
    began_at = totals.trusted_at if reused else accounts[winner].born_at - 1
    if totals.learned - began_at <= trial_length(totals, standing) or accounts[winner].weight < 0.3:
        return False
    if reused:
        for kind in range(KINDS):
            accounts[winner].seen[kind] = accounts[TRUSTED].seen[kind] + (kind == RETURN)
    install(ensemble, winner)
    retire(ensemble, winner, began_at)
    return True


@kernel
def recall(ensemble: Ensemble) -> None:
    """A dead feed has come back, which says nothing of tastes: favour the expert that its silence retired."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    silent_since, first, earliest = totals.learned - totals.rewards.run - 1, 0, totals.learned
    for a in range(FIRST_RETIRED, SLOTS):
        if silent_since <= accounts[a].retired_at < earliest:
            first, earliest = a, accounts[a].retired_at
    if first:
        accounts[first].weight += RETURN_ODDS
        normalise(ensemble)


@kernel
def retire(ensemble: Ensemble, winner: int, began_at: int) -> None:
    """Keep the old expert as it was when last trusted, in the winner's slot or else that of the longest retired."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    totals.changes += 1
    totals.reused = winner >= FIRST_RETIRED
    if totals.reused:
        slot = winner
        expert, born_at, served = accounts[slot].expert, accounts[slot].born_at, accounts[slot].served
    else:
        slot, expert, born_at, served = FIRST_RETIRED, totals.changes, began_at, 0
        for a in range(FIRST_RETIRED, SLOTS):
            if accounts[a].retired_at < accounts[slot].retired_at:
                slot = a
    copy_account(ensemble, TRUSTED, slot)
    retired, trial = accounts[slot], totals.learned - began_at
    retired.expert, retired.born_at, retired.served = totals.expert, totals.born_at, max(totals.served - trial, 0)
    retired.retired_at, retired.weight = totals.learned, NEGLIGIBLE
    totals.expert, totals.born_at, totals.served = expert, born_at, served + trial
    totals.predecessor, totals.began_at = slot, began_at
