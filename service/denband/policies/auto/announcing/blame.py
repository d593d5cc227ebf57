"""Which rows and columns a change moved."""

import numpy as np

from denband.policies.auto.announcing.reversals import shown_since
from denband.policies.auto.inspection import last_moves, serving_slot
from denband.policies.auto.layout import Ensemble
from denband.policies.policy import ChangePoint, Floats

MOST_COLUMNS = 5
# Of those that rose, and of those that fell.
MOST_ROWS = 3
# As a share of the largest move.
LEAST_MOVED = 0.25
# Standard errors by which a row must have moved.
CLEAR = 2.0
# A row may have been withdrawn if it was shown only in this first share of the time since the change began.
EARLY = 0.25


def latest_change(ensemble: Ensemble) -> ChangePoint:
    """The change that was announced just now. Only rows that are still shown can be blamed, and their columns."""
    totals = ensemble.totals[0]
    now, began_at = int(totals["learned"]), int(totals["began_at"])
    rows, moments = shown_since(ensemble, began_at + int(EARLY * (now - began_at)))
    columns = _moved_columns(ensemble, rows)
    moved_rows = _moved_rows(ensemble, rows, moments) if totals["has_few_rows"] else []
    return ChangePoint(now, began_at, int(totals["expert"]), bool(totals["reused"]), columns, moved_rows)


def _moved_columns(ensemble: Ensemble, rows: Floats) -> list[tuple[int, float]]:
    shifts = ensemble.means[1:, serving_slot(ensemble)] - ensemble.means[1:, ensemble.totals[0]["predecessor"]]
    # Ranked by their effect on the reward, so that units do not decide.
    effects = np.abs(shifts) * np.sqrt(ensemble.columns["square"][1:]) * rows[:, 1:].any(0)
    return [(i, float(shifts[i])) for i in _largest(effects)[:MOST_COLUMNS]]


def _moved_rows(ensemble: Ensemble, rows: Floats, moments: list[int]) -> list[tuple[int, float]]:
    shifts, errors = last_moves(ensemble, rows)
    means = rows @ ensemble.means[:, serving_slot(ensemble)]
    # The new leader may have been seen too seldom for its old mean to be known.
    is_new_leader = (means == means.max(initial=-np.inf)) & (shifts > 0)
    largest = _largest(np.abs(shifts) * (is_new_leader | (np.abs(shifts) > CLEAR * errors)))
    risers, fallers = ([n for n in largest if sign * shifts[n] > 0][:MOST_ROWS] for sign in (1, -1))
    return [(moments[n], float(shifts[n])) for n in largest if n in risers + fallers]


def _largest(sizes: Floats) -> list[int]:
    """The places of those that matter, largest first."""
    least = LEAST_MOVED * sizes.max(initial=0)
    return [place for place in np.argsort(-sizes, kind="stable").tolist() if sizes[place] > least]
