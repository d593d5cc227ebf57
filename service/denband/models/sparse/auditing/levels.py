"""Whether the level is the usual one, and what follows when it is not.

The auditor moves the level whenever that fits the rewards best, and it is then expected back. It is *off* once a shift
has been announced. A shift so large that something must be broken begins an *outage*, whose rewards say nothing of
tastes: no change is announced, and at its end tastes are again as they were.
"""

from math import copysign, nan, sqrt

from msgspec import Struct

from denband.models.crosses.table import Record
from denband.models.explanations import LevelShift
from denband.models.sparse import tuning
from denband.models.sparse.auditing.adoption import restore_expert, unlearn_since
from denband.models.sparse.auditing.auditor import chances_of_change
from denband.models.sparse.auditing.experts import Succession
from denband.models.sparse.auditing.memories import rescaled
from denband.models.sparse.auditing.shifts import Circumstances, Finding, ShiftDetector
from denband.models.sparse.layout import LEVEL, Beliefs, Ensemble
from denband.models.sparse.link import reset_moments

# A level is back when it is this near its usual value, in log odds over the signal.
NEAR_USUAL = 0.7
# The time after which a level is taken for the usual one, and the same in an outage, while its rewards vary.
LONGEST_MOVE, LONGEST_OUTAGE = 500.0, 1_500.0
# Until this time there is no usual level, since the range of rewards and the doubt about tastes still move it.
YOUNG = 50.0
# Where clicks are all or none, the level is put so far out that they teach nothing.
STUCK_LEVEL = 10.0
# The time in which the expert regains what was lost when an outage widened the range.
RELEARNING = 40.0


class LevelWatch(Struct):
    detector: ShiftDetector
    # While the level is not the usual one: the time of its last move, and whether it is lower.
    moved: float | None = None
    has_fallen: bool = False
    # While it is off, the moments of the rewards before.
    usual_moments: tuple[float, float, float] | None = None
    # In an outage, the memories of the expert before it.
    before_outage: bytes | None = None

    @property
    def is_off(self) -> bool:
        return self.usual_moments is not None

    @property
    def is_broken(self) -> bool:
        return self.before_outage is not None

    def is_far_off(self, beliefs: Beliefs, ensemble: Ensemble) -> bool:
        """Whether there is an outage, or the auditor suspects one."""
        usual = ensemble.weights["mean"][LEVEL] if self.moved is None else beliefs.totals["usual_level"][0]
        return self.is_broken or bool(abs(beliefs.crosses.records["mean"][LEVEL] - usual) > tuning.BROKEN)

    def is_inflated(self, link: Record) -> bool:
        """Whether a shift has made rewards larger, so that small ones are only its end."""
        return self.usual_moments is not None and bool(abs(link["mean"]) > abs(self.usual_moments[0]))

    def follow(self, level_before: float, totals: Record, ensemble: Ensemble) -> None:
        """Note where an adoption has left the level."""
        if totals["time"] < YOUNG:
            return
        usual = level_before if self.moved is None else float(totals["usual_level"])
        shift = float(ensemble.weights["mean"][LEVEL]) - usual
        is_away = abs(shift) > NEAR_USUAL * sqrt(totals["link"]["signal"])
        if is_away or self.is_off:
            self.moved, self.has_fallen, totals["usual_level"] = float(totals["time"]), is_away and shift < 0, usual
        else:
            self._accept(totals)

    def end_period(self, succession: Succession, beliefs: Beliefs, ensemble: Ensemble) -> LevelShift | None:
        """Returns a shift that is now clear."""
        totals = beliefs.totals[0]
        period, totals["period"] = totals["period"].copy(), 0
        period["ended_at"] = totals["learned"]
        self._accept_if_lasting(totals)
        blame, _ = chances_of_change(ensemble)
        unheeded_since = succession.unheeded_since(beliefs, ensemble)
        now = Circumstances(
            blame, succession.corrected_at, unheeded_since, self.moved is not None, self.is_off, self.is_broken
        )
        found = self.detector.add(period, totals["link"], now)
        if found or self.is_off:
            succession.level_steady_from = int(totals["learned"] + period["count"])
        if found is None:
            return None
        if not found.shift.restored or self._has_mistaught(totals):
            self._take_shift(found, succession, beliefs, ensemble)
        elif unheeded_since is not None:
            # With other arms in use, it may be a change of taste that has brought rewards back.
            succession.dismiss(found.shift.began_at, beliefs, ensemble)
        if found.shift.restored:
            self._take_return(beliefs)
        return found.shift

    def drift(self, link: Record) -> float:
        """How fast the expert's level is to wander. Where it need not, a fall of the leaders is not lost in it."""
        swings = self.detector.chance_of_swings(link)
        return float(tuning.SWINGING_DRIFT**swings * tuning.FLAT_DRIFT ** (1 - swings))

    def rescale(self, factor: float) -> None:
        """Follow a change in the weights' unit."""
        self.detector.rescale(factor)
        self.before_outage = self.before_outage and rescaled(self.before_outage, factor)

    def _take_shift(self, found: Finding, succession: Succession, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """The arms that were on show have taken the credit or the blame, and it goes to the level instead."""
        totals = beliefs.totals[0]
        memories = succession.dismiss(found.shift.began_at, beliefs, ensemble)
        if self.before_outage is not None and self._has_mistaught(totals):
            memories = self.before_outage
            unlearn_since(memories, beliefs, ensemble)
            succession.settled += RELEARNING
        usual = found.level_before if self.moved is None else float(totals["usual_level"])
        level = usual if found.shift.restored else found.level_after
        if totals["link"]["two_valued"] and found.shift.after == totals["link"]["last"]:
            level = copysign(STUCK_LEVEL, level)
        restore_expert(memories, level, beliefs, ensemble)
        if not found.shift.restored:
            self.moved, self.has_fallen, totals["usual_level"] = float(totals["time"]), level < usual, usual
            self.usual_moments = self.usual_moments or found.moments
            self.before_outage = memories if found.is_stuck or abs(level - usual) > tuning.BROKEN else None

    def _has_mistaught(self, totals: Record) -> bool:
        """Whether an outage has moved the weights. Clicks that are all or none hardly do."""
        return self.is_broken and not totals["link"]["two_valued"]

    def _take_return(self, beliefs: Beliefs) -> None:
        """Unless the expert has just been restored, the auditor may have yet to bring its level back."""
        if self.usual_moments:
            # The errors at both ends of the shift were no noise.
            reset_moments(beliefs.totals, *self.usual_moments)
        if self._has_mistaught(beliefs.totals[0]):
            self._accept(beliefs.totals[0])
        self.usual_moments, self.before_outage, self.has_fallen = None, None, False

    def _accept_if_lasting(self, totals: Record) -> None:
        if self.is_broken and not self.detector.rewards_vary:
            self.moved = float(totals["time"])
        if self.moved is not None and totals["time"] > self.moved + (
            LONGEST_OUTAGE if self.is_broken else LONGEST_MOVE
        ):
            self._accept(totals)

    def _accept(self, totals: Record) -> None:
        """The present level is the usual one."""
        self.moved = self.usual_moments = self.before_outage = None
        self.has_fallen, totals["usual_level"] = False, nan
