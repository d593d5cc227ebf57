"""The serving expert's auditor: rival accounts of the expert's error, each dated from the round it would begin."""

from denband.compiled import kernel
from denband.policies.auto.accounts import copy_account, heaviest, normalise, weight_of
from denband.policies.auto.layout import (
    FIRST_RETIRED,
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
from denband.policies.auto.scales import is_stuck, missed_hits
from denband.policies.auto.tuning import (
    HAZARD,
    HAZARD_CONFIDENCE,
    LONGEST_STRIDE,
    PACE_RETRY,
    RESTLESS,
    SHIFT_KEPT,
    STRIDE,
)

# An expert is not trusted while this many hits are missing, since it may be learning a dead feed.
SUSPICIOUS_SILENCE = 2


@kernel
def audit(ensemble: Ensemble, scratch: Scratch, error: float) -> None:
    """Propose a change of each kind, with the chance that one began since the last audit."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    # Weak signals need many rounds to tell accounts apart, so they are audited less often.
    stride = min(max(STRIDE * totals.noise / (totals.spread * totals.active), 1.0), LONGEST_STRIDE)
    elapsed = totals.learned - totals.last_audit
    totals.last_audit, totals.next_audit = totals.learned, totals.learned + int(stride)
    totals.exposure += elapsed

    leader = heaviest(ensemble, 0, TRUSTED)
    if not is_stuck(totals.rewards):
        totals.usual_level += (ensemble.means[LEVEL, leader] - totals.usual_level) * elapsed / totals.exposure
    tend_expert(ensemble)
    for kind in range(KINDS):
        seen = HAZARD_CONFIDENCE
        for a in range(TRUSTED):
            seen += accounts[a].weight * accounts[a].seen[kind]
        chance = elapsed * seen / (HAZARD_CONFIDENCE * stride / HAZARD + totals.exposure)
        if kind == RETURN:
            for a in range(FIRST_RETIRED, SLOTS):
                if accounts[a].retired_at:
                    accounts[a].weight += chance / min(totals.changes, SLOTS - FIRST_RETIRED)
        else:
            propose(ensemble, scratch, leader, kind, chance, error)
    normalise(ensemble)


@kernel
def tend_expert(ensemble: Ensemble) -> None:
    """Keep a copy of the expert while it is trusted, and restart its refuted paces from its best one."""
    best, standing = heaviest(ensemble, 0, PACES), weight_of(ensemble, 0, PACES)
    if standing > 0.5 and missed_hits(ensemble.totals[0]) < SUSPICIOUS_SILENCE:
        copy_account(ensemble, best, TRUSTED)
    retry = standing * PACE_RETRY * (1 if best == STEADY else RESTLESS)
    for a in range(PACES):
        if ensemble.accounts[a].weight < retry / 100:
            copy_account(ensemble, best, a)
            ensemble.accounts[a].weight = retry


@kernel
def propose(ensemble: Ensemble, scratch: Scratch, parent: int, kind: int, chance: float, error: float) -> None:
    """Add a rival that keeps a share of each of its parent's weights, and draws the rest from the prior."""
    totals, means, covariances, kept = ensemble.totals[0], ensemble.means, ensemble.covariances, scratch.kept
    kept[LEVEL] = 0.0 if kind == UPHEAVAL else SHIFT_KEPT if kind == SHIFT else 1.0
    for i in range(1, len(kept)):
        kept[i] = SHIFT_KEPT if kind == SHIFT else 1.0 if kind == LOCAL and not scratch.row[i] else 0.0
    # Sizes of change are heavy-tailed: a huge error suggests a wider change, at a lower prior chance.
    width = 1.0
    if not totals.counted and kind in (LOCAL, UPHEAVAL):
        width = max(1.0, error**2 / (4 * (totals.spread * totals.active + totals.noise)))

    slot = vacate(ensemble, RIVAL_SLOTS[kind], RIVAL_SLOTS[kind + 1])
    for i in range(len(kept)):
        means[i, slot], ensemble.velocities[i, slot] = kept[i] * means[i, parent], 0.0
        for j in range(i + 1):
            covariances[cell(i, j), slot] = kept[i] * kept[j] * covariances[cell(i, j), parent]
        prior = 2 * totals.signal if i == LEVEL else ensemble.columns[i].prior
        covariances[cell(i, i), slot] += (1 - kept[i] ** 2) * width * prior
    means[LEVEL, slot] += (1 - kept[LEVEL]) * totals.usual_level

    rival = ensemble.accounts[slot]
    rival.weight, rival.born_at, rival.pace = chance / width, totals.learned, ensemble.accounts[parent].pace
    for other in range(KINDS):
        rival.seen[other] = ensemble.accounts[parent].seen[other] + (other == kind)


@kernel
def vacate(ensemble: Ensemble, start: int, stop: int) -> int:
    """Free one of these slots by merging two rivals that are light and alike in age. The heavier one stays.

    Dropping the lightest would always drop the youngest, before it had time to prove itself.
    """
    accounts, now = ensemble.accounts, ensemble.totals[0].learned
    least, stays, leaves = 1e300, start, start
    for a in range(start, stop):
        if not accounts[a].weight:
            return a
        for b in range(start, a):
            gap = (accounts[a].born_at - accounts[b].born_at) / (2 * now - accounts[a].born_at - accounts[b].born_at)
            loss = gap**4 * min(accounts[a].weight, accounts[b].weight)
            if loss < least:
                least, stays, leaves = loss, a, b
    if accounts[stays].weight < accounts[leaves].weight:
        stays, leaves = leaves, stays
    accounts[stays].weight += accounts[leaves].weight
    return leaves
