"""How far bounds lie above means, and when a serving copy *probes*: shows an arm at random, whatever its bound."""

from math import sqrt

import numpy as np

from denband.compiled import kernel
from denband.policies.auto.hypotheses import total_weight
from denband.policies.auto.kalman import drift_rate
from denband.policies.auto.layout import (
    CHECKPOINT,
    DRIFT_MODELS,
    EVEN_ODDS,
    FALL,
    KINDS,
    LEVEL,
    MULTIPLIER,
    OFF,
    Ensemble,
    cell,
)
from denband.policies.auto.level_shifts import is_broken, is_shift_suspected
from denband.policies.auto.ranking.mixture import mean_multiplier
from denband.policies.auto.scales import audit_interval, density, rarity, sparsity
from denband.policies.auto.tuning import (
    CONVICTED,
    DENSE_EXPLORATION,
    EXPLORATION,
    PROBING_IN_DOUBT,
    PROBING_ON_RISE,
    PROBING_PER_SHORTFALL,
    PROBING_UNDER_CHANGE,
    PROBING_WHILE_LOW,
    RETRIAL_AUDITS,
    RETRIAL_SHARE,
    ROUNDS_PER_SHOWING,
    SPARSE_COUNT_EXPLORATION,
    STEADY_FUTURE,
    USEFUL_SHARE,
    USUAL_SHORTFALL,
)
from denband.policies.policy import Floats

# A probe raises each bound by a random amount, of up to about this many times the spread of arms.
PROBING_REACH = 30.0
LEAST_WORTH = 0.2


@kernel
def exploration(ensemble: Ensemble) -> float:
    """How many standard deviations the bound lies above the mean.

    Dense rows explore by their own variety, while a column that few rows use is learned only by choosing them. For
    rare hits, `growth` sees to that instead.
    """
    totals = ensemble.totals[0]
    if totals.counted:
        return EXPLORATION + (SPARSE_COUNT_EXPLORATION - EXPLORATION) * sparsity(ensemble) * (1 - rarity(totals))
    return EXPLORATION + (DENSE_EXPLORATION - EXPLORATION) * density(ensemble)


@kernel
def worth_of_exploring(ensemble: Ensemble) -> float:
    """Rewards that are broken or faint teach little, so an arm that was being tried would be shown without end."""
    totals = ensemble.totals[0]
    if totals.level_state != OFF:
        return 1.0
    return LEAST_WORTH if is_broken(totals) else float(min(max(1 + totals.shifted[MULTIPLIER], LEAST_WORTH), 1.0))


@kernel
def rate_of_change(ensemble: Ensemble) -> float:
    """The chance in each round that what has been learned stops holding, by the changes and the drift seen so far."""
    learned, rate = ensemble.totals[0].learned, 0.0
    for h in range(len(ensemble.hypotheses)):
        hypothesis = ensemble.hypotheses[h]
        rate += hypothesis.weight * drift_rate(hypothesis.drift_model) / USEFUL_SHARE
        for kind in range(KINDS):
            rate += hypothesis.weight * hypothesis.change_counts[kind] / learned
    return rate


@kernel
def growth(ensemble: Ensemble) -> float:
    """The κ by which a width b becomes b·√ln(e + κb²), so that no good id is shut out by a bad start.

    The log is of the horizon over an arm's showings, as in Lai's index. It applies as far as rows are sparse, so that
    no other row would put the estimate right. For counted rewards it fades as hits become frequent, since a chance
    then has little room to be higher, and for measured ones it applies only to rows that are a lone id.
    """
    totals = ensemble.totals[0]
    if not totals.noise:
        return 0.0
    need = sparsity(ensemble) * (rarity(totals) if totals.counted else max(2 - totals.active, 0.0))
    # A retired expert learns nothing, so its doubt would be explored without end.
    need *= total_weight(ensemble, 0, min(CHECKPOINT, len(ensemble.hypotheses)))
    # For so many rounds, what is learned is likely to hold.
    horizon = 1 / (1 / (STEADY_FUTURE * totals.learned) + rate_of_change(ensemble))
    return float(need * horizon / (ROUNDS_PER_SHOWING * totals.noise * EXPLORATION**2))


@kernel
def is_probing(ensemble: Ensemble) -> bool:
    return bool(scatter(ensemble.totals[0].learned, LEVEL) < probing_share(ensemble))


@kernel
def probing_share(ensemble: Ensemble) -> float:
    """The level may only seem to have moved, because the arm in use has. Varied rows tell which by themselves."""
    totals = ensemble.totals[0]
    if is_shift_suspected(ensemble):
        if not totals.counted or totals.level_state == OFF:
            return 0.0
        may_have_fallen = ensemble.hypotheses[FALL].weight > EVEN_ODDS
        sameness = 1.0 if totals.has_few_rows else min(2 * sparsity(ensemble), 1.0)
        return float(sameness * (PROBING_IN_DOUBT if may_have_fallen else PROBING_ON_RISE))
    if totals.level_state == OFF:
        return float(PROBING_WHILE_LOW * totals.has_fallen)
    if not (totals.counted and totals.has_few_rows):
        return 0.0
    # A swing can explain away the fall of the one arm that is shown.
    shortfall = (totals.rewards.mean - totals.recent_prediction) / (totals.rewards.mean - totals.base)
    for_fall = PROBING_PER_SHORTFALL * max(shortfall - USUAL_SHORTFALL, 0.0)
    # Where tastes change, an abandoned arm may have risen. For sparse rows or rare hits, `growth` brings it back.
    need = (1 - sparsity(ensemble)) * (1 - rarity(totals))
    for_rise = PROBING_UNDER_CHANGE * need * sqrt(audit_interval(totals) * rate_of_change(ensemble))
    return min(for_fall + for_rise, PROBING_WHILE_LOW)


@kernel
def add_probe(ensemble: Ensemble, covariance: Floats) -> None:
    """Add much doubt in one random direction, so that the arm which lies furthest along it is shown."""
    learned, columns = ensemble.totals[0].learned, ensemble.columns
    reach = 2 * PROBING_REACH * mean_multiplier(ensemble)
    for i in range(1, len(columns)):
        along = reach * (scatter(learned, i) - 0.5) * sqrt(columns[i].prior)
        for j in range(1, i + 1):
            covariance[cell(i, j)] += along * reach * (scatter(learned, j) - 0.5) * sqrt(columns[j].prior)


@kernel
def is_retrying(ensemble: Ensemble) -> bool:
    """A leader that seems to have fallen would be dropped before that was proved."""
    totals = ensemble.totals[0]
    if not (totals.counted and totals.has_few_rows) or totals.level_state == OFF:
        return False
    is_in_doubt = 0 < totals.learned - totals.favoured_at < RETRIAL_AUDITS * audit_interval(totals)
    is_open = is_in_doubt and total_weight(ensemble, 0, DRIFT_MODELS) > CONVICTED
    return bool(is_open and 1 - scatter(totals.learned, LEVEL) < RETRIAL_SHARE)


@kernel
def add_retrial(ensemble: Ensemble, covariance: Floats) -> None:
    """Add much doubt in proportion to the checkpoint's chance of a hit, so that the arm which led then is shown."""
    old, base = ensemble.means[:, CHECKPOINT], ensemble.totals[0].base
    for i in range(len(old)):
        for j in range(i + 1):
            covariance[cell(i, j)] += PROBING_REACH**2 * (old[i] - base * (i == LEVEL)) * (old[j] - base * (j == LEVEL))


@kernel
def scatter(round_number: int, stream: int) -> float:
    """A number from 0 to 1 that looks random, and is the same on every machine."""
    bits = np.uint64(round_number) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(stream) * np.uint64(0xD1B54A32D192ED03)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return float(bits >> np.uint64(11)) / 2.0**53
