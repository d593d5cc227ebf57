"""The read-only copy of a model that serves requests."""

from functools import lru_cache
from typing import Self

import numpy as np
from msgspec import Struct

from denband.features.crossing import score_terms
from denband.features.offer import Offer
from denband.features.positions import steps_above
from denband.features.tail import BLANK, Lookup
from denband.features.terms import CACHED, stable_hash
from denband.learning.policy import Floats, Policy, Ranker, State
from denband.learning.registry import policy_named

# The tail's confidence width, in standard deviations.
EXPLORATION = 1.0
_OVERHEAD_BYTES = 1_000


class Columns(Struct, frozen=True, gc=False):
    """The policy's width, and where in it plain lists go."""

    width: int = 0
    list_start: int = 0
    list_length: int = 0

    def rows(self, count: int, matrix: Floats | None) -> tuple[Floats, bool]:
        """Rows that hold only the plain lists, and whether those have columns."""
        fits = matrix is not None and matrix.shape[1] == self.list_length
        rows = np.zeros((count, self.width))
        if fits:
            rows[:, self.list_start : self.list_start + self.list_length] = matrix
        return rows, fits


class Scorer(Struct, frozen=True, gc=False):
    policy: str
    # None until something has been learned.
    ranker: Ranker | Policy | None
    contextual: bool
    columns: Columns
    tail: Lookup = BLANK
    exposures: tuple[float, ...] = ()

    @property
    def nbytes(self) -> int:
        return _OVERHEAD_BYTES + 8 * (self.columns.width + 1) ** 2 + self.tail.beliefs.nbytes + self.tail.slots.nbytes

    def score(self, offer: Offer) -> tuple[Floats, Floats]:
        """Each arm's upper confidence bound and mean, for the first slot."""
        if self.ranker is None:
            return np.zeros(len(offer.ids)), np.zeros(len(offer.ids))
        if offer.plain and offer.list_length == self.columns.width == self.columns.list_length:
            means, widths = self.ranker.score(offer.matrix)  # type: ignore[arg-type]
            return means + widths, means
        rows, moments = self.encode(offer)
        means, widths = self.ranker.score(rows)
        if moments is None:
            return means + widths, means
        means = means + moments[0]
        return means + np.sqrt(widths * widths + EXPLORATION**2 * self.tail.variance * moments[1]), means

    def encode(self, offer: Offer) -> tuple[Floats, Floats | None]:
        """The policy's rows, with the means and relative variances that the tail adds to them, if any."""
        if not self.contextual:
            return identifying_rows(offer.ids), None
        rows, in_columns = self.columns.rows(len(offer.ids), offer.matrix)
        if offer.plain and in_columns:
            return rows, None
        beliefs, slots, prior, _ = self.tail
        return rows, score_terms(offer.terms(), offer.context.terms, beliefs, slots, prior, in_columns, rows)

    def expected(self, means: Floats, slot: int) -> Floats:
        """The first slot's means as they would be in another."""
        steps = min(steps_above(slot), len(self.exposures))
        return means * self.exposures[steps - 1] if steps else means

    def state(self) -> State:
        columns = self.columns
        state: State = {"policy": self.policy, "columns": [columns.width, columns.list_start, columns.list_length]}
        if self.ranker is not None:
            state["ranker"] = self.ranker.state()
        if self.tail is not BLANK:
            state["tail"] = self.tail.state()
        if self.exposures:
            state["exposures"] = list(self.exposures)
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        policy = policy_class(state["policy"])
        return cls(
            state["policy"],
            policy.ranker_from_state(state["ranker"]) if "ranker" in state else None,
            policy.contextual,
            Columns(*state["columns"]),
            Lookup.from_state(state["tail"]) if "tail" in state else BLANK,
            tuple(state.get("exposures", ())),
        )


policy_class = lru_cache(policy_named)


def identifying_rows(ids: list[str]) -> Floats:
    """For a policy that only tells arms apart: one column, exact in a float64."""
    return np.array([_identifier(arm) for arm in ids]).reshape(-1, 1)


@lru_cache(CACHED)
def _identifier(arm: str) -> float:
    return float(stable_hash("id", arm) >> 16)
