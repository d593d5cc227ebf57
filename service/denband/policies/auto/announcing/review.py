"""A review of the ensemble, which may end in a level shift, a change point or a silent correction."""

from denband.policies.auto.announcing.blame import latest_change
from denband.policies.auto.announcing.levels import may_be_level_shift, review_level
from denband.policies.auto.announcing.recall import recall
from denband.policies.auto.announcing.reversals import is_overdue, overtakings, shown_since
from denband.policies.auto.change_points import adopt, succeed
from denband.policies.auto.layout import CHECKPOINT, FIRST_CHANGE, FIRST_RETIRED, Ensemble
from denband.policies.auto.tuning import SWING_PRIOR
from denband.policies.levels import LevelShift
from denband.policies.policy import ChangePoint

# Reviews thin out: the next comes after this share of the time since the expert was favoured, up to this many rewards.
REVIEW_GAP, LONGEST_REVIEW_GAP = 0.05, 32


def review(ensemble: Ensemble) -> ChangePoint | LevelShift | None:
    totals = ensemble.totals[0]
    gap = min(int(REVIEW_GAP * (totals["learned"] - totals["favoured_at"])), LONGEST_REVIEW_GAP)
    totals["next_review"] = totals["learned"] + gap
    return review_level(ensemble) or _review_tastes(ensemble)


def _review_tastes(ensemble: Ensemble) -> ChangePoint | None:
    """A change point needs arms that are still shown to have changed places, and no move of the level to explain it."""
    totals = ensemble.totals[0]
    successor, began_at = int(totals["successor"]), int(totals["suspected_at"])
    if not successor or (may_be_level_shift(ensemble) and not totals["has_few_rows"]):
        return None
    rows, _ = shown_since(ensemble, min(began_at, totals["favoured_at"]))
    witness, overtook = successor, overtakings(ensemble, successor, rows)
    if successor >= FIRST_RETIRED and totals["has_few_rows"] and not overtook.any():
        # A retired expert learns nothing, so it stays unsure of a row that it seldom saw.
        witness = FIRST_CHANGE + int(ensemble.hypotheses["weight"][FIRST_CHANGE:CHECKPOINT].argmax())
        overtook = overtakings(ensemble, witness, rows)
    if overtook.any():
        succeed(ensemble, recall(ensemble, witness, rows, overtook) or witness, began_at)
        return latest_change(ensemble)
    if is_overdue(totals) and not may_be_level_shift(ensemble):
        adopt(ensemble, successor, SWING_PRIOR)
    return None
