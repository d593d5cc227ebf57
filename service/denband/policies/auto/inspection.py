"""What people see of an ensemble: its weights, its experts and their audits."""

from typing import Literal

import numpy as np

from denband.compiled import entry, kernel
from denband.policies.auto.layout import (
    ADDEND,
    DRIFT_MODELS,
    FIRST_RETIRED,
    MEAN,
    MULTIPLIER,
    SLOTS,
    Ensemble,
    Record,
    cells,
)
from denband.policies.auto.ranking.mixture import collapse
from denband.policies.auto.tuning import ADMISSIBLE
from denband.policies.policy import Audit, Expert, Floats

# Standard errors beyond which a difference is not put down to chance.
SIGNIFICANT = 2.5


@entry
def _tabulate_experts(ensemble: Ensemble, table: Floats) -> int:
    """Fill a row for each expert with its id, weight, birth and rewards learned. Returns how many there are."""
    count, weight = 1, 1.0
    for h in range(FIRST_RETIRED, len(ensemble.hypotheses)):
        retired = ensemble.hypotheses[h]
        if retired.retired_at:
            _fill(table[count], retired, retired.weight)
            count += 1
            weight -= retired.weight
    _fill(table[0], ensemble.totals[0], max(weight, 0.0))
    return count


@kernel
def _fill(row: Floats, expert: Record, weight: float) -> None:
    row[0], row[1], row[2], row[3] = expert.expert, weight, expert.born_at, expert.served


def experts(ensemble: Ensemble) -> list[Expert]:
    """The serving expert, whose weight includes its auditor's, and then the retired ones."""
    table = np.empty((1 + SLOTS - FIRST_RETIRED, 4))
    count = _tabulate_experts(ensemble, table)
    found: list[Expert] = []
    for expert, weight, born_at, served in table[:count].tolist():
        state: Literal["admissible", "retired"] = "admissible" if weight > ADMISSIBLE else "retired"
        found.append(Expert(int(expert), state if found else "serving", weight, int(born_at), int(served)))
    return found


def mixture(ensemble: Ensemble) -> tuple[Floats, Floats]:
    """The admissible hypotheses' mean and packed covariance."""
    mean, covariance = np.zeros(len(ensemble.means)), np.zeros(len(ensemble.covariances))
    collapse(ensemble, mean, covariance)
    return mean, covariance


def weights(ensemble: Ensemble) -> tuple[Floats, Floats]:
    mean, covariance = mixture(ensemble)
    diagonal = [cells(i + 1) - 1 for i in range(len(mean))]
    priors = ensemble.columns["prior"]
    unknown = ensemble.totals[0]["effect_variance"] or 1.0
    variance = np.where(priors > 0, covariance[diagonal] if covariance.any() else priors, unknown)
    return mean[1:], variance[1:]


def audit(ensemble: Ensemble, features: Floats) -> list[Audit]:
    row, hypotheses = _centred(ensemble, features), ensemble.hypotheses
    means = at_level(ensemble.totals[0], ensemble.level_terms[:, MEAN], row @ ensemble.means)
    mixture_mean = float(row @ mixture(ensemble)[0])
    slots = [serving_slot(ensemble), *(h for h in range(FIRST_RETIRED, len(hypotheses)) if hypotheses[h]["retired_at"])]
    return [
        Audit(expert.id, expert.weight, float(means[slot]), float(means[slot]) - mixture_mean)
        for expert, slot in zip(experts(ensemble), slots, strict=True)
        if expert.state != "retired"
    ]


def affected(ensemble: Ensemble, features: Floats) -> bool:
    if not ensemble.totals[0]["predecessor"]:
        return False
    shifts, errors = last_moves(ensemble, _centred(ensemble, features)[None])
    return bool(abs(shifts[0]) > SIGNIFICANT * errors[0])


def last_moves(ensemble: Ensemble, rows: Floats) -> tuple[Floats, Floats]:
    """As `moves`, from before the last change until now."""
    return moves(ensemble, ensemble.totals[0]["predecessor"], serving_slot(ensemble), rows)


def moves(ensemble: Ensemble, before: int, now: int, rows: Floats) -> tuple[Floats, Floats]:
    """How far each centred row's mean is from one slot to another, and the standard error of that."""
    variances = (rows @ (covariance_of(ensemble, now) + covariance_of(ensemble, before)) * rows).sum(1)
    return rows @ (ensemble.means[:, now] - ensemble.means[:, before]), np.sqrt(variances.clip(0))


def at_level(totals: Record, terms: Floats, plain: Floats) -> Floats:
    """Means as these level terms move them."""
    moved: Floats = plain + terms[MULTIPLIER] * (plain - totals["base"] * totals["counted"]) + terms[ADDEND]
    return moved


def covariance_of(ensemble: Ensemble, slot: int) -> Floats:
    columns = len(ensemble.columns)
    (i, j), square = np.tril_indices(columns), np.empty((columns, columns))
    square[i, j] = square[j, i] = ensemble.covariances[:, slot]
    return square


def serving_slot(ensemble: Ensemble) -> int:
    return int(ensemble.hypotheses["weight"][:DRIFT_MODELS].argmax())


def _centred(ensemble: Ensemble, features: Floats) -> Floats:
    row: Floats = np.concatenate(([1.0], features)) - ensemble.columns["centre"]
    return row
