"""A serving copy of format version 1 that goes on ranking, with a weight that falls as its successor learns."""

from typing import Self

from msgspec import Struct

from denband.features.offer import Offer
from denband.models.combined.scorer import CombinedScorer
from denband.policies.policy import Floats, State


class FadingScorer(Struct, frozen=True, gc=False):
    """A `Scorer`."""

    former: CombinedScorer
    present: CombinedScorer
    # Of the former.
    weight: float

    @property
    def nbytes(self) -> int:
        return self.former.nbytes + self.present.nbytes

    def score(self, offer: Offer) -> tuple[Floats, Floats]:
        (old_scores, old_means), (scores, means) = self.former.score(offer), self.present.score(offer)
        return scores + self.weight * (old_scores - scores), means + self.weight * (old_means - means)

    def score_many(self, offers: list[Offer]) -> list[tuple[Floats, Floats]]:
        return list(map(self.score, offers))

    def expected(self, means: Floats, slot: int) -> Floats:
        return (self.former if self.weight > 0.5 else self.present).expected(means, slot)

    def state(self) -> State:
        return {"former": self.former.state(), "present": self.present.state(), "weight": self.weight}

    @classmethod
    def from_state(cls, state: State) -> Self:
        former, present = (CombinedScorer.from_state(state[name]) for name in ("former", "present"))
        return cls(former, present, state["weight"])


class Fade(Struct, frozen=True):
    """From when to when, in rewards learned."""

    former: CombinedScorer
    start: int
    end: int

    def blended(self, present: CombinedScorer, learned: int) -> FadingScorer:
        return FadingScorer(self.former, present, (self.end - learned) / (self.end - self.start))

    def state(self) -> State:
        return {"former": self.former.state(), "start": self.start, "end": self.end}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(CombinedScorer.from_state(state["former"]), state["start"], state["end"])
