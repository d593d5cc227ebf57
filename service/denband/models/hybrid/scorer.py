"""The hybrid model's `Scorer`."""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from msgspec import Struct, msgpack

from denband.compiled import compiled
from denband.features.keys import identities
from denband.features.offer import Offer
from denband.models.hybrid.columns import Columns
from denband.models.hybrid.crossing import score_arms
from denband.models.hybrid.tail import BLANK, Lookup
from denband.models.positions import Bias, shuffle
from denband.policies.policy import Floats, Ranker, State
from denband.policies.registry import policy_named

_OVERHEAD_BYTES = 1_000
_read_bias = msgpack.Decoder(Bias).decode
policy_class = lru_cache(policy_named)


class HybridScorer(Struct, frozen=True, gc=False):
    policy: str
    # None until something has been learned.
    ranker: Ranker | None
    contextual: bool
    columns: Columns
    tail: Lookup = BLANK
    bias: Bias | None = None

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
            scores = means + widths
        else:
            scores, means = _combined(means, widths, moments, self.tail.variance)
        if self.bias:
            shuffle(scores, identities(offer.ids), self.bias.shuffle, self.bias.seed)
        return scores, means

    def score_many(self, offers: list[Offer]) -> list[tuple[Floats, Floats]]:
        """`score` for each offer. Those that are only plain lists are scored together, which is far faster."""
        length = self.columns.list_length
        if len(offers) < 2 or not all(offer.plain and offer.list_length == length for offer in offers):
            return list(map(self.score, offers))
        scores, means = self.score(Offer.end_to_end(offers))
        ends = accumulate((len(offer.ids) for offer in offers), initial=0)
        return [(scores[start:end], means[start:end]) for start, end in pairwise(ends)]

    def encode(self, offer: Offer) -> tuple[Floats, Floats | None]:
        """The policy's rows, with the means and relative variances that the tail adds to them, if any."""
        if not self.contextual:
            return identifying_rows(offer.ids), None
        rows = self.columns.rows(len(offer.ids), offer.matrix)
        listed = self.columns.holds(offer.matrix)
        if offer.plain and listed:
            return rows, None
        terms, numbers, ids = offer.terms()
        return rows, score_arms(terms, numbers, ids, self.tail.beliefs, self.tail.slots, self.tail.prior, listed, rows)

    def expected(self, means: Floats, slot: int) -> Floats:
        """The first slot's means as they would be in another."""
        return self.bias.expected(means, slot) if self.bias else means

    def state(self) -> State:
        columns = self.columns
        state: State = {"policy": self.policy, "columns": [columns.width, columns.list_start, columns.list_length]}
        if self.ranker is not None:
            state["ranker"] = self.ranker.state()
        if self.tail is not BLANK:
            state["tail"] = self.tail.state()
        if self.bias:
            state["bias"] = msgpack.encode(self.bias)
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
            _read_bias(state["bias"]) if "bias" in state else None,
        )


def identifying_rows(ids: list[str]) -> Floats:
    """For a policy that only tells arms apart: one column, exact in a float64."""
    return (identities(ids) >> np.uint64(16)).astype(np.float64).reshape(-1, 1)


@compiled()
def _combined(means: Floats, widths: Floats, moments: Floats, unit: float) -> tuple[Floats, Floats]:
    """The scores and means of the policy and the tail together. The tail's variances are in units of `unit`."""
    scores, totals = np.empty(len(means)), np.empty(len(means))
    for arm in range(len(means)):
        totals[arm] = means[arm] + moments[0, arm]
        scores[arm] = totals[arm] + np.sqrt(widths[arm] ** 2 + unit * moments[1, arm])
    return scores, totals
