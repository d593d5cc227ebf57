"""Whether rows have changed places since the checkpoint."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from denband.policies.auto.announcing.levels import may_be_level_shift
from denband.policies.auto.inspection import covariance_of, moves
from denband.policies.auto.layout import CHECKPOINT, DRIFT_MODELS, FIRST_SWING, LEVEL, STEADY, Ensemble, Record
from denband.policies.auto.tuning import (
    AUDITS_FOR_NEW_LEADER,
    CLEAR_BEFORE,
    CLEAR_BEFORE_FALL,
    CLEAR_IN_DOUBT,
    CLEAR_IN_SWING,
    CLEAR_LEAD,
    CLEAR_MOVE,
    LASTING_DOUBT,
    LEAST_LEAD,
    LEAST_TENURE,
    PATIENCE,
    SWING_REFUTED,
)
from denband.policies.policy import Floats

# (rows, rows): whether the first has overtaken the second.
Overtakings = NDArray[np.bool_]

# A leader has fallen when it keeps no more than this share of its lead.
KEPT_LEAD = 0.1


def shown_since(ensemble: Ensemble, moment: int) -> tuple[Floats, list[int]]:
    """Those of the recent rows, centred, and when each was last shown."""
    rows: Floats = ensemble.recent_rows[ensemble.recent_rows[:, LEVEL] >= max(moment, 1)]
    moments = rows[:, LEVEL].astype(int).tolist()
    rows[:, LEVEL] = 1
    return rows, moments


def overtakings(ensemble: Ensemble, successor: int, rows: Floats) -> Overtakings:
    """Where a row that trailed another now clearly leads it, or has drawn level with a fallen leader."""
    totals, weights = ensemble.totals[0], ensemble.hypotheses["weight"]
    has_drifted = successor < DRIFT_MODELS
    if not len(rows) or not (has_drifted or totals["rejected_at"] or _is_in_lasting_doubt(ensemble)):
        return np.zeros((len(rows), len(rows)), bool)
    (before, old_doubt), (now, doubt) = (leads(ensemble, slot, rows) for slot in (CHECKPOINT, successor))
    least = LEAST_LEAD * sqrt(totals["effect_variance"] * totals["active"])
    clear = CLEAR_LEAD if totals["rejected_at"] else CLEAR_IN_DOUBT
    overtook: Overtakings = (now > np.maximum(clear * doubt, least)) & (before < -CLEAR_BEFORE * old_doubt)
    has_moved = now - before > CLEAR_MOVE * np.hypot(doubt, old_doubt)
    has_led = before.min(1) >= 0
    if has_drifted:
        # A trend runs on for rows that are seldom shown, so only a change of leader is believed.
        overtook &= has_moved & has_led & (now.min(1) >= 0)[:, None]
    if totals["has_few_rows"]:
        has_waited = totals["learned"] - totals["suspected_at"] > AUDITS_FOR_NEW_LEADER * _audit_gap(totals)
        if has_waited and totals["counted"] and not has_drifted:
            trailed_leader = has_led & (before < -np.maximum(CLEAR_BEFORE_FALL * old_doubt, least))
            overtook |= trailed_leader & has_moved & (now > KEPT_LEAD * before)
        # The order of the poor ones costs nothing.
        overtook &= (now.mean(1) >= 0)[:, None] | (before.mean(1) >= 0)
    if may_be_level_shift(ensemble):
        # No move of the level takes one row up and another down.
        shifts, errors = moves(ensemble, CHECKPOINT, successor, rows)
        overtook &= (shifts > CLEAR_LEAD * errors)[:, None] & (shifts < -CLEAR_LEAD * errors)
    swings = weights[FIRST_SWING:DRIFT_MODELS]
    if swings.sum() > SWING_REFUTED:
        # An arm that is not shown while the level falls only seems to overtake the one that is.
        lead, swing_doubt = leads(ensemble, FIRST_SWING + int(swings.argmax()), rows)
        overtook &= lead > CLEAR_IN_SWING * swing_doubt
    return overtook


def leads(ensemble: Ensemble, slot: int, rows: Floats) -> tuple[Floats, Floats]:
    """How far a hypothesis puts each row ahead of each other, and the standard error of that."""
    means, covariance = rows @ ensemble.means[:, slot], rows @ covariance_of(ensemble, slot) @ rows.T
    variances = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    return means[:, None] - means, np.sqrt(variances.clip(0))


def is_overdue(totals: Record) -> bool:
    """Whether the expert has been rejected for so long that no reversal is likely to show."""
    took = max(totals["rejected_at"] - totals["suspected_at"], _audit_gap(totals))
    return bool(totals["rejected_at"] and totals["learned"] > totals["rejected_at"] + PATIENCE * took)


def _is_in_lasting_doubt(ensemble: Ensemble) -> bool:
    """An expert that learns the new order may never be rejected. But doubt is usual early on, and under drift."""
    totals = ensemble.totals[0]
    tenure = totals["suspected_at"] - ensemble.hypotheses["retired_at"].max()
    is_mature = tenure >= max(totals["learned"] - totals["suspected_at"], LEAST_TENURE)
    is_lasting = totals["learned"] - totals["favoured_at"] >= LASTING_DOUBT * _audit_gap(totals)
    is_drift = STEADY < totals["drift_model"] < FIRST_SWING and not totals["has_few_rows"]
    return bool(is_mature and is_lasting and not is_drift)


def _audit_gap(totals: Record) -> int:
    return int(totals["next_audit"] - totals["last_audit"])
