"""The serving expert's auditor: it proposes rival accounts of the expert's error, and replaces a refuted expert."""

from denband.learning.auto.accounts import copy_account, heaviest
from denband.learning.auto.compiled import kernel
from denband.learning.auto.layout import (
    FIRST_RETIRED,
    FIRST_RIVAL,
    KINDS,
    LEVEL,
    LOCAL,
    PACES,
    RETURN,
    RIVAL_SLOTS,
    SHIFT,
    SLOTS,
    STEADY,
    TRUSTED,
    UPHEAVAL,
    Ensemble,
    Scratch,
    cell,
)
from denband.learning.auto.tuning import (
    HAZARD,
    HAZARD_PSEUDO,
    MAX_STRIDE,
    OUTVOTED,
    REFUTED,
    SHIFT_KEPT,
    STRIDE,
    SWITCH,
)


@kernel
def weight_of(ensemble: Ensemble, start: int, stop: int) -> float:
    total = 0.0
    for a in range(start, stop):
        total += ensemble.accounts[a].weight
    return total


@kernel
def begin(ensemble: Ensemble) -> None:
    """Spread the warm-up's expert over the paces."""
    totals = ensemble.totals[0]
    for a in range(PACES):
        copy_account(ensemble, STEADY, a)
        ensemble.accounts[a].pace = a
        ensemble.accounts[a].weight = 1.0 if a == STEADY else 1e-3
    copy_account(ensemble, STEADY, TRUSTED)
    totals.last_audit = totals.next_audit = totals.learned


@kernel
def vacate(ensemble: Ensemble, start: int, stop: int) -> int:
    """Free the lightest of these slots. Its weight goes to the rival that was born nearest to it."""
    accounts, lightest = ensemble.accounts, start
    for a in range(start, stop):
        if accounts[a].weight < accounts[lightest].weight:
            lightest = a
    heir, gap = lightest, 1 << 62
    for a in range(start, stop):
        if a != lightest and accounts[a].weight and abs(accounts[a].born_at - accounts[lightest].born_at) < gap:
            heir, gap = a, abs(accounts[a].born_at - accounts[lightest].born_at)
    accounts[heir].weight += accounts[lightest].weight
    return lightest


@kernel
def renew(ensemble: Ensemble, scratch: Scratch, source: int, target: int) -> None:
    """Copy an account, keeping the given share of each weight and drawing the rest from the prior."""
    kept, covariances = scratch.kept, ensemble.covariances
    for i in range(len(kept)):
        ensemble.means[i, target] = kept[i] * ensemble.means[i, source]
        ensemble.velocities[i, target] = 0.0
        for j in range(i + 1):
            covariances[cell(i, j), target] = kept[i] * kept[j] * covariances[cell(i, j), source]
        covariances[cell(i, i), target] += (1 - kept[i] ** 2) * ensemble.columns[i].prior


@kernel
def propose(ensemble: Ensemble, scratch: Scratch) -> None:
    """Give birth to a rival of each kind, with the chance that such a change began since the last audit."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    elapsed, totals.last_audit = totals.learned - totals.last_audit, totals.learned
    stride = min(max(STRIDE * totals.noise / totals.spread / totals.active, 1.0), MAX_STRIDE)
    totals.next_audit = totals.learned + int(stride)
    totals.exposure += elapsed
    leader, expert = heaviest(ensemble, 0, TRUSTED), heaviest(ensemble, 0, PACES)
    standing = weight_of(ensemble, 0, PACES)
    if standing > 0.5:
        copy_account(ensemble, expert, TRUSTED)

    for a in range(PACES):
        inflow = SWITCH * elapsed / stride * standing / PACES
        if accounts[a].weight < inflow / 100:
            copy_account(ensemble, expert, a)
            accounts[a].weight = inflow
        elif a == STEADY:
            accounts[a].weight += 0.0

    for kind in range(KINDS):
        chance = elapsed * (HAZARD_PSEUDO + totals.seen[kind]) / (HAZARD_PSEUDO * stride / HAZARD + totals.exposure)
        if kind == RETURN:
            for a in range(FIRST_RETIRED, SLOTS):
                if accounts[a].weight:
                    accounts[a].weight += chance / min(totals.changes, SLOTS - FIRST_RETIRED)
            continue
        for i in range(1, len(scratch.kept)):
            scratch.kept[i] = SHIFT_KEPT if kind == SHIFT else 1.0 if kind == LOCAL and not scratch.row[i] else 0.0
        scratch.kept[LEVEL] = 1.0
        slot = vacate(ensemble, RIVAL_SLOTS[kind], RIVAL_SLOTS[kind + 1])
        renew(ensemble, scratch, leader, slot)
        if kind == UPHEAVAL:
            ensemble.covariances[LEVEL, slot] += 2 * totals.signal
        accounts[slot].weight, accounts[slot].born_at, accounts[slot].pace = (
            chance,
            totals.learned,
            accounts[leader].pace,
        )
    total = weight_of(ensemble, 0, SLOTS)
    for a in range(len(accounts)):
        account = accounts[a]
        account.weight /= total


@kernel
def judge(ensemble: Ensemble) -> bool:
    """Replace the serving expert if it is refuted. Returns whether that is a change to announce."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    standing = weight_of(ensemble, 0, PACES)
    if standing > 0.5:
        totals.began_at = totals.learned
        accounts[TRUSTED].pace = heaviest(ensemble, 0, PACES)
    if standing > OUTVOTED or accounts[accounts[TRUSTED].pace].weight > REFUTED:
        return False
    winner = heaviest(ensemble, FIRST_RIVAL, SLOTS)
    reused = winner >= FIRST_RETIRED
    began_at = totals.began_at if reused else accounts[winner].born_at
    if totals.learned - began_at < min(totals.active + 4, 24) or accounts[winner].weight < 0.3:
        return False
    is_news = reused or began_at > totals.announced_at
    for a in range(PACES):
        copy_account(ensemble, winner, a)
        accounts[a].weight = 1.0 if a == accounts[TRUSTED].pace else 1e-3
    if is_news:
        for kind in range(RETURN):
            totals.seen[kind] += weight_of(ensemble, RIVAL_SLOTS[kind], RIVAL_SLOTS[kind + 1])
        totals.seen[RETURN] += weight_of(ensemble, FIRST_RETIRED, SLOTS)
        slot = winner
        if not reused:
            slot = FIRST_RETIRED
            for a in range(FIRST_RETIRED, SLOTS):
                if accounts[a].retired_at < accounts[slot].retired_at:
                    slot = a
        retired = accounts[slot]
        totals.changes += 1
        successor = (retired.expert, retired.born_at, retired.served) if reused else (totals.changes, began_at, 0)
        since = totals.learned - began_at
        retired.expert, retired.born_at, retired.served = totals.expert, totals.born_at, max(totals.served - since, 0)
        retired.retired_at, retired.weight = totals.learned, 1e-100
        totals.expert, totals.born_at, totals.served = successor
        totals.served += since
        copy_account(ensemble, TRUSTED, slot)
        totals.predecessor, totals.reused, totals.began_at, totals.announced_at = slot, reused, began_at, totals.learned
    copy_account(ensemble, STEADY, TRUSTED)
    for a in range(FIRST_RIVAL, SLOTS):
        accounts[a].weight = min(accounts[a].weight, 1e-100) if a >= FIRST_RETIRED else 0.0
    total = weight_of(ensemble, 0, SLOTS)
    for a in range(len(accounts)):
        account = accounts[a]
        account.weight /= total
    return bool(is_news)
