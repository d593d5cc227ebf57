"""The sparse learner's serving copy."""

from bisect import bisect_right
from typing import Self

import numpy as np
from msgspec import Struct

from denband.features.keys import Keys, identities
from denband.features.offer import Offer
from denband.features.terms import Numbers, Terms
from denband.models.positions import STEPS, shuffle
from denband.models.sparse.layout import Beliefs
from denband.models.sparse.scoring import score_arms, shifted
from denband.models.sparse.storage import beliefs_from, beliefs_state
from denband.policies.policy import Floats, State

_NO_LIFTS, _NO_ROWS = np.empty(0), np.empty((0, 0))


class SparseScorer(Struct, frozen=True, gc=False):
    beliefs: Beliefs
    # What each step down a slate has added to the log odds by then, and how far to shuffle the arms' bounds.
    shifts: list[float] = []
    shuffle: float = 0.0

    @property
    def nbytes(self) -> int:
        return self.beliefs.nbytes

    def copy(self) -> "SparseScorer":
        return SparseScorer(self.beliefs.copy(), self.shifts, self.shuffle)

    def score(self, offer: Offer) -> tuple[Floats, Floats]:
        terms, numbers, ids = offer.terms()
        lifts = _NO_LIFTS
        if self.shuffle:
            lifts = np.zeros(len(ids))
            shuffle(lifts, identities(offer.ids), self.shuffle, self.beliefs.totals["learned"].item())
        scored = score_arms(terms, numbers, ids, self.beliefs, lifts, False, _NO_ROWS)
        return scored[0], scored[1]

    def remainders(
        self, terms: Terms, numbers: Numbers, ids: Keys, listed: bool, rows: Floats
    ) -> tuple[Floats, Floats]:
        """Add each arm's crosses that have columns to its row. Returns what the others add to its mean and its width.

        `listed` says that plain lists are in the rows already.
        """
        bounds, means, in_rows = score_arms(terms, numbers, ids, self.beliefs, _NO_LIFTS, listed, rows)
        return means - in_rows, bounds - means

    def expected(self, means: Floats, slot: int) -> Floats:
        steps = min(bisect_right(STEPS, slot), len(self.shifts))
        return shifted(means, self.shifts[steps - 1], self.beliefs.totals) if steps else means

    def state(self) -> State:
        return beliefs_state(self.beliefs) | {"shifts": self.shifts, "shuffle": self.shuffle}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(beliefs_from(state), state["shifts"], state["shuffle"])
