"""How one expert follows another.

When the auditor rejects the expert, its likeliest hypothesis is *adopted* at once, so that ranking does not wait. That
alone announces nothing, since a model that is still learning is corrected in the same way. A change is announced when
the order of some features has clearly changed. The old expert then retires, and one that fits the new tastes returns.
"""

from msgspec import Struct

from denband.models.explanations import Change, Name
from denband.models.sparse.auditing.adoption import correct_expert
from denband.models.sparse.auditing.auditor import likeliest_change, scope_of
from denband.models.sparse.auditing.memories import memories_at, rescaled, share_of_same_arms
from denband.models.sparse.auditing.moves import Move
from denband.models.sparse.auditing.shifts import ShiftDetector
from denband.models.sparse.layout import AGES, EXPERT, LEVEL_ALONE, RECURRENCE, Beliefs, Ensemble
from denband.policies.policy import Expert

MOST_RETIRED = 7
# In rewards. A jump of the level is first blamed on arms, so the hypothesis that wins is born a little late.
EARLY_BY = 8
# The time for which an adopted change is left to settle. It is longer if no order has reversed, so that the new leader
# can be named, or if a level shift may be behind it, which takes longer to see.
SETTLING, LONG_SETTLING = 10.0, 20.0
# The time that it has to show itself at all.
PATIENCE = 300.0
# A change has gone unheeded if this share of the pages have the same arms. That is asked while the expert weighs under
# the second, and for this much time after an adoption.
SAME_ARMS, UNLIKELY, HEEDED_WITHIN = 0.6, 0.3, 50.0
# Reviews are slow, so they thin out: the next comes after this share of the time since the adoption, or this time.
REVIEW_GAP, SHORTEST_REVIEW_GAP = 0.15, 2.0
# A retired expert returns if it leaves at most this share of the change unexplained,
UNEXPLAINED = 0.5
# or this many times as much if the auditor has chosen it.
BENEFIT_OF_DOUBT = 2.0
# The log Bayes factor that a move needs where items come and go, and what a standard deviation of excess adds to it.
BEYOND_ITEMS, EVIDENCE_OF_EXCESS = 1.0, 0.5
# The log Bayes factor at which a fall is too sudden for a swing.
BEYOND_SWINGS = 2.5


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
    # The log Bayes factor that rewards fell suddenly as it began, and whether the level swung until then.
    fall: float
    amid_swings: bool
    # The retired expert whose tastes the auditor takes to have returned.
    returning: int | None = None
    next_review: float = 0.0

    @property
    def may_be_night(self) -> bool:
        return self.amid_swings and self.fall < BEYOND_SWINGS


class Succession(Struct):
    serving: Tenure
    serving_since: int = 0
    # The one that retired last comes last.
    retired: list[Tenure] = []
    suspicion: Suspicion | None = None
    # In time. What is adopted of before then is the aftermath of an announcement, or of the first rewards.
    settled: float = LONG_SETTLING
    # In rewards. While the level is off, a leader may lose its lead to that alone.
    level_steady_from: int = -1
    # In rewards: the last adoption, and the last of a change of taste.
    adopted_at: int = 0
    corrected_at: int = 0

    def experts(self, learned: int) -> list[Expert]:
        serving = self.serving
        return [
            Expert(serving.id, "serving", 1.0, serving.born_at, serving.learned + learned - self.serving_since),
            *(Expert(each.id, "retired", 0.0, each.born_at, each.learned) for each in self.retired),
        ]

    def adopt(self, chosen: int, detector: ShiftDetector, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """Make this hypothesis the expert's view."""
        totals = beliefs.totals[0]
        hypothesis, (scope, place) = ensemble.hypotheses[chosen], divmod(chosen - 1, AGES)
        if hypothesis["born"] >= self.settled:
            self._suspect(chosen, detector, beliefs, ensemble)
        if self.suspicion and scope == RECURRENCE:
            self.suspicion.returning = self._recallable()[place].id
        if self.suspicion:
            self.suspicion.next_review = max(float(totals["time"]), self.suspicion.adopted + SETTLING)
        self.adopted_at = int(totals["learned"])
        if scope != LEVEL_ALONE:
            totals["adopted"], self.corrected_at = totals["adopted"] + 1, int(totals["learned"])
        correct_expert(chosen, beliefs, ensemble)

    def review(self, beliefs: Beliefs, ensemble: Ensemble, names: list[Name]) -> Change | None:
        """Announce the suspected change if it has changed an order, and forget it if it has had long enough."""
        suspicion, totals = self.suspicion, beliefs.totals[0]
        if suspicion is None or (now := float(totals["time"])) < suspicion.next_review:
            return None
        suspicion.next_review = now + max(REVIEW_GAP * (now - suspicion.adopted), SHORTEST_REVIEW_GAP)
        if now < suspicion.adopted + LONG_SETTLING and self._may_be_level(suspicion, beliefs, ensemble):
            return None
        move = Move(beliefs, ensemble, suspicion.memories)
        if not self._is_change(move, suspicion, now):
            if now > suspicion.adopted + PATIENCE:
                self.suspicion = None
            return None

        returning = self._returning(move, suspicion)
        newest = max(each.id for each in (self.serving, *self.retired))
        self._hand_over(returning or Tenure(newest + 1, suspicion.began_at), suspicion)
        self.suspicion, self.settled = None, now + SETTLING
        ensemble.hypotheses["weight"][1 + RECURRENCE * AGES :][:AGES] = 0
        self.remind(beliefs, ensemble)
        # An arm that fell is shown until the change is adopted, so one that left well before then has gone.
        shown_since = suspicion.adopted_at - (suspicion.adopted_at - suspicion.began_at) // 4
        moved = [names[row].shifted(shift) for row, shift in move.largest(shown_since)]
        return Change(int(totals["learned"]), suspicion.began_at, self.serving.id, returning is not None, moved)

    def unheeded_since(self, beliefs: Beliefs, ensemble: Ensemble) -> int | None:
        """When a change began that is likely or was lately adopted, if much the same arms are shown in spite of it."""
        if self.suspicion and beliefs.totals["time"] < self.suspicion.adopted + HEEDED_WITHIN:
            began_at, memories = self.suspicion.began_at, self.suspicion.memories
        elif ensemble.hypotheses["weight"][EXPERT] < UNLIKELY:
            began_at = int(ensemble.hypotheses["born_at"][likeliest_change(ensemble)])
            memories = memories_at(began_at, beliefs, ensemble)
        else:
            return None
        return began_at if share_of_same_arms(memories, beliefs, ensemble) > SAME_ARMS else None

    def dismiss(self, began_at: int, beliefs: Beliefs, ensemble: Ensemble) -> bytes:
        """Put what has been adopted since that moment down to the level. Returns memories of the expert before."""
        self.settled = float(beliefs.totals["time"][0]) + SETTLING
        if self.suspicion is None or self.adopted_at < began_at:
            return memories_at(began_at, beliefs, ensemble)
        memories, self.suspicion = self.suspicion.memories, None
        return memories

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

    def _suspect(self, chosen: int, detector: ShiftDetector, beliefs: Beliefs, ensemble: Ensemble) -> None:
        """An open suspicion stands, unless rewards seem to have fallen with the new one and not with it."""
        totals, began_at = beliefs.totals[0], int(ensemble.hypotheses["born_at"][chosen])
        fall = detector.evidence_of_fall(began_at, totals["link"])
        if self.suspicion is None or self.suspicion.fall < 0 <= fall:
            memories = memories_at(began_at - EARLY_BY * (scope_of(chosen) == LEVEL_ALONE), beliefs, ensemble)
            adopted_at, swung = int(totals["learned"]), detector.swung_before(began_at, totals["link"])
            self.suspicion = Suspicion(began_at, adopted_at, float(totals["time"]), memories, fall, swung)

    def _may_be_level(self, suspicion: Suspicion, beliefs: Beliefs, ensemble: Ensemble) -> bool:
        return suspicion.began_at <= self.level_steady_from or self.unheeded_since(beliefs, ensemble) is not None

    def _is_change(self, move: Move, suspicion: Suspicion, now: float) -> bool:
        if move.items_have_turned_over(suspicion.began_at) and not self._is_beyond_items(move, suspicion):
            return False
        if move.reverses_an_order():
            return True
        if now < suspicion.adopted + LONG_SETTLING or suspicion.began_at <= self.level_steady_from:
            return False
        # The way here was a change, so the way back is one too.
        recalled = (each.memories for each in self.retired if each.id == suspicion.returning)
        is_back = any(move.unexplained_by(each) < UNEXPLAINED for each in recalled)
        return is_back or move.makes_or_breaks_a_leader(needs_successor=suspicion.may_be_night)

    def _is_beyond_items(self, move: Move, suspicion: Suspicion) -> bool:
        """New items move the weights of their features, but cause no sudden fall, and move all audiences alike."""
        if suspicion.returning is not None:
            # The adoption itself has moved the audiences back.
            return suspicion.fall > BEYOND_ITEMS
        excess = move.excess_of_audiences(self.retired[-1].memories if self.retired else b"")
        return suspicion.fall + EVIDENCE_OF_EXCESS * excess > BEYOND_ITEMS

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
