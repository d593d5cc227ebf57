"""How one expert follows another.

When the auditor rejects the expert, its likeliest hypothesis is *adopted* at once, so that ranking does not wait. That
alone announces nothing, since a model that is still learning is corrected in the same way. A change is announced when
the order of some features has clearly changed. The old expert then retires, and one that fits the new tastes returns.
"""

from math import nan, sqrt

from msgspec import Struct

from denband.models.crosses.table import Record
from denband.models.explanations import Change, LevelShift, Name
from denband.models.sparse import tuning
from denband.models.sparse.auditing.adoption import correct_expert, restore_means
from denband.models.sparse.auditing.memories import memories_at, rescaled
from denband.models.sparse.auditing.moves import Move
from denband.models.sparse.layout import (
    AGES,
    EVERYTHING,
    EXPERT,
    LEVEL,
    LEVEL_ALONE,
    RECURRENCE,
    Beliefs,
    Ensemble,
)
from denband.policies.policy import Expert

MOST_RETIRED = 7
# In rewards. A jump of the level is first blamed on arms, so the hypothesis that wins is born a little late.
EARLY_BY = 8
# In time: how long an adopted change is left to settle, how long it must be a reversal to be announced, so that the
# new leader can be named, and how long it has to show itself at all.
SETTLING, SUCCESSOR_WAIT, PATIENCE = 10.0, 20.0, 300.0
# Reviews are slow, so they thin out: the next comes after this share of the time since the adoption, or this time.
REVIEW_GAP, SHORTEST_REVIEW_GAP = 0.15, 2.0
# A retired expert returns if it leaves at most this share of the change unexplained,
UNEXPLAINED = 0.5
# or this many times as much if the auditor has chosen it.
BENEFIT_OF_DOUBT = 2.0
# A level is back when it is this near its usual value, in log odds.
NEAR_USUAL = 0.7
# The time for which it is expected back, unless something is broken.
SHIFT_MEMORY = 500.0


class Tenure(Struct):
    """An expert's number, when it was born, and how many rewards it has learned before its present turn, if any."""

    id: int = 0
    born_at: int = 0
    learned: int = 0
    # The serving expert has none.
    memories: bytes = b""


class Suspicion(Struct):
    """An adopted change that has not been announced, with the expert's weights as they were before it."""

    began_at: int
    adopted_at: int
    adopted: float
    memories: bytes
    # The retired expert whose tastes the auditor takes to have returned.
    returning: int | None = None
    # Whether the auditor found that all tastes had moved, which new items could not make it think.
    is_general: bool = False
    next_review: float = 0.0


class Succession(Struct):
    serving: Tenure
    serving_since: int = 0
    # The one that retired last comes last.
    retired: list[Tenure] = []
    suspicion: Suspicion | None = None
    # The time of the last announcement. The first rewards, too, leave the expert unsettled.
    announced: float = SETTLING
    # While the level is not the usual one: the time of the last adoption, and whether the level is lower.
    shifted: float | None = None
    has_fallen: bool = False
    # In rewards. While the level is off, a leader may lose its lead to that alone.
    level_steady_from: int = -1
    # In rewards: the last adoption of a change of taste.
    corrected_at: int = 0

    def experts(self, learned: int) -> list[Expert]:
        serving = self.serving
        return [
            Expert(serving.id, "serving", 1.0, serving.born_at, serving.learned + learned - self.serving_since),
            *(Expert(each.id, "retired", 0.0, each.born_at, each.learned) for each in self.retired),
        ]

    def adopt(self, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """Make the likeliest hypothesis the expert's view."""
        totals, chosen = beliefs.totals[0], 1 + int(ensemble.hypotheses["weight"][1:].argmax())
        hypothesis, (scope, place) = ensemble.hypotheses[chosen], divmod(chosen - 1, AGES)
        is_aftermath = hypothesis["born"] < self.announced + SETTLING
        if self.suspicion is None and not is_aftermath:
            began_at = int(hypothesis["born_at"])
            memories = memories_at(began_at - EARLY_BY * (scope == LEVEL_ALONE), beliefs, ensemble)
            self.suspicion = Suspicion(began_at, int(totals["learned"]), float(totals["time"]), memories)
        if self.suspicion and scope == EVERYTHING:
            self.suspicion.is_general = True
        if self.suspicion and scope == RECURRENCE:
            self.suspicion.returning = self._recallable()[place].id
        if self.suspicion:
            self.suspicion.next_review = max(float(totals["time"]), self.suspicion.adopted + SETTLING)
        if scope == LEVEL_ALONE or self.shifted is not None:
            self._follow_level(hypothesis, totals, ensemble)
        if scope != LEVEL_ALONE:
            totals["adopted"], self.corrected_at = totals["adopted"] + 1, int(totals["learned"])
        correct_expert(chosen, beliefs, ensemble)

    def review(self, beliefs: Beliefs, ensemble: Ensemble, names: list[Name]) -> Change | None:
        """Announce the suspected change if it has changed an order, and forget it if it has had long enough."""
        suspicion, totals = self.suspicion, beliefs.totals[0]
        if suspicion is None or (now := float(totals["time"])) < suspicion.next_review:
            return None
        suspicion.next_review = now + max(REVIEW_GAP * (now - suspicion.adopted), SHORTEST_REVIEW_GAP)
        move = Move(beliefs, ensemble, suspicion.memories)
        if not self._is_change(move, suspicion, now):
            if now > suspicion.adopted + PATIENCE:
                self.suspicion = None
            return None

        returning = self._returning(move, suspicion)
        newest = max(each.id for each in (self.serving, *self.retired))
        self._hand_over(returning or Tenure(newest + 1, suspicion.began_at), suspicion)
        self.suspicion, self.announced = None, now
        ensemble.hypotheses["weight"][1 + RECURRENCE * AGES :][:AGES] = 0
        self.remind(beliefs, ensemble)
        # An arm that fell is shown until the change is adopted, so one that left well before then has gone.
        shown_since = suspicion.adopted_at - (suspicion.adopted_at - suspicion.began_at) // 4
        moved = [names[row].shifted(shift) for row, shift in move.largest(shown_since)]
        return Change(int(totals["learned"]), suspicion.began_at, self.serving.id, returning is not None, moved)

    def take_level_shift(self, shift: LevelShift, usual: float, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """Put a move down to the level, if the auditor has not, and expect it back at these log odds."""
        totals, suspicion = beliefs.totals[0], self.suspicion
        if suspicion and suspicion.adopted_at > shift.began_at:
            memories = suspicion.memories
        else:
            memories = memories_at(shift.began_at, beliefs, ensemble)
        if self.shifted is None:
            first = 1 + LEVEL_ALONE * AGES
            correct_expert(first + int(ensemble.hypotheses["weight"][first:][:AGES].argmax()), beliefs, ensemble)
            self.shifted, self.has_fallen = float(totals["time"]), shift.after < shift.before
            totals["usual_level"] = usual
        # The arms that were on show as it began have taken the credit or the blame. Other rewards than clicks have
        # moved the range since, and soon say more than memories could.
        if totals["link"]["two_valued"]:
            restore_means(memories, beliefs, ensemble)

    def remind(self, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """Tell the auditor how the experts that retired last differ from the serving one."""
        recallable = self._recallable()
        beliefs.totals["recallable"] = len(recallable)
        means = beliefs.crosses.records["mean"][ensemble.watched["entry"]]
        for place, expert in enumerate(recallable):
            ensemble.watched["recalled"][:, place] = means + Move(beliefs, ensemble, expert.memories).way_back()

    def rescale(self, factor: float) -> None:
        """Follow a change in the weights' unit."""
        for expert in self.retired:
            expert.memories = rescaled(expert.memories, factor)
        if self.suspicion:
            self.suspicion.memories = rescaled(self.suspicion.memories, factor)

    def accept_level(self, totals: Record, ensemble: Ensemble) -> None:
        """A level that has stood for long is the usual one, unless it is so far off that something must be broken."""
        if self.shifted is not None and totals["time"] > self.shifted + SHIFT_MEMORY:
            self.has_fallen = False
            if abs(ensemble.weights["mean"][LEVEL] - totals["usual_level"]) < tuning.BROKEN:
                self.shifted, totals["usual_level"] = None, nan

    def _is_change(self, move: Move, suspicion: Suspicion, now: float) -> bool:
        turnover = move.turnover(suspicion.began_at) * (not suspicion.is_general)
        if move.reverses_an_order(turnover):
            return True
        if now < suspicion.adopted + SUCCESSOR_WAIT or suspicion.began_at <= self.level_steady_from:
            return False
        # The way here was a change, so the way back is one too.
        recalled = (each.memories for each in self.retired if each.id == suspicion.returning)
        is_back = any(move.unexplained_by(each) < UNEXPLAINED for each in recalled)
        return is_back or move.makes_or_breaks_a_leader(turnover)

    def _follow_level(self, hypothesis: Record, totals: Record, ensemble: Ensemble) -> None:
        """A broken tracker is mended sooner or later, and the level then comes back."""
        usual = hypothesis["level_before"] if self.shifted is None else totals["usual_level"]
        shift = float(ensemble.weights["mean"][LEVEL] + hypothesis["level"] - usual)
        if abs(shift) > NEAR_USUAL * sqrt(totals["link"]["signal"]):
            self.shifted, self.has_fallen, totals["usual_level"] = float(totals["time"]), shift < 0, usual
        else:
            self.shifted, self.has_fallen, totals["usual_level"] = None, False, nan

    def _recallable(self) -> list[Tenure]:
        return [each for each in self.retired if each.memories][-AGES:]

    def _returning(self, move: Move, suspicion: Suspicion) -> Tenure | None:
        def misfit(expert: Tenure) -> float:
            return move.unexplained_by(expert.memories) / (BENEFIT_OF_DOUBT if expert.id == suspicion.returning else 1)

        best = min((each for each in self.retired if each.memories), key=misfit, default=None)
        return best if best and misfit(best) < UNEXPLAINED else None

    def _hand_over(self, successor: Tenure, suspicion: Suspicion) -> None:
        self.serving.learned += max(suspicion.began_at - self.serving_since, 0)
        self.serving.memories, successor.memories = suspicion.memories, b""
        self.retired = [each for each in (*self.retired, self.serving) if each is not successor][-MOST_RETIRED:]
        self.serving, self.serving_since = successor, max(suspicion.began_at, self.serving_since)


def chances_of_change(ensemble: Ensemble) -> tuple[float, float]:
    """How likely the auditor thinks it that tastes have changed, and that the level alone has."""
    weights = ensemble.hypotheses["weight"]
    of_level = float(weights[1 + LEVEL_ALONE * AGES :][:AGES].sum())
    return 1 - float(weights[EXPERT]) - of_level, of_level
