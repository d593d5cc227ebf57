"""A group's scores: for each arm, a weighted mean of its own model's and its pool's.

Each is a complete prediction, so a reward that both have learned counts once. The weights are those of covariance
intersection (Julier and Uhlmann 1997): the group's trust in each model, over that model's doubt about the arm. An arm
that only the other groups have tried is thus judged by the pool.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from msgspec import Struct, structs

from denband.compiled import compiled
from denband.features.offer import Offer
from denband.models.explanations import Contribution, Explanation, merged
from denband.models.model import Model, Scorer
from denband.models.sharing import contexts
from denband.policies.policy import Audit, Floats

# The pool's id among a group's experts.
POOL_EXPERT = -1
# A group that has left the pool still asks it about this share of its pages, to find out when to return.
ASKED_SHARE = 1 / 8


class Scored(Struct, frozen=True, gc=False):
    scores: Floats
    means: Floats
    # The pool's means, if it was asked, and its share of each arm's.
    pooled: Floats | None = None
    shares: Floats | float = 0.0


class Blend(Struct, frozen=True, gc=False):
    group: str
    own: Scorer
    pool: Scorer | None = None
    # The group's trust in the pool, which is 0 if there is none.
    weight: float = 0.0

    def score(self, offer: Offer, rng: Random | None = None) -> Scored:
        """Without `rng`, a pool that has no weight is not asked."""
        if self.pool is None or not (self.weight or (rng and rng.random() < ASKED_SHARE)):
            return Scored(*self.own.score(offer))
        bounds, pooled = self.pool.score(contexts.to_score(offer, self.group))
        if self.weight == 1:
            return Scored(bounds, pooled, pooled, 1.0)
        scores, means, shares = _intersected(*self.own.score(offer), bounds, pooled, self.weight)
        return Scored(scores, means, pooled, shares)

    def expected(self, means: Floats, slot: int) -> Floats:
        """The first slot's expected rewards as they would be in another."""
        return (self.pool if self.pool and self.weight > 0.5 else self.own).expected(means, slot)

    def pool_predictions(self, scored: Scored, shown: list[int]) -> list[float] | None:
        """What the pool expects of each slot. Empty if it was not asked, and None if there is none."""
        if self.pool is None:
            return None
        if scored.pooled is None:
            return []
        return [self.pool.expected(scored.pooled, slot).item(arm) for slot, arm in enumerate(shown)]

    def explain(self, offer: Offer, indices: Sequence[int], own: list[Explanation], pool: Model) -> list[Explanation]:
        """The own model's explanations of these candidates, with the pool as one more expert."""
        shares = np.broadcast_to(self.score(offer).shares, len(offer.ids))[list(indices)].tolist()
        return list(map(_blended, own, pool.explain(contexts.to_explain(offer, self.group), indices), shares))


@compiled()
def _intersected(own_bounds: Floats, own_means: Floats, bounds: Floats, means: Floats, weight: float) -> Floats:
    """Three rows: the blended bounds and means, and the pool's share of each."""
    blended = np.empty((3, len(means)))
    for arm in range(len(means)):
        for_pool = weight * (own_bounds[arm] - own_means[arm]) ** 2
        for_own = (1 - weight) * (bounds[arm] - means[arm]) ** 2
        share = for_pool / (for_pool + for_own) if for_pool + for_own else weight
        blended[0, arm] = own_bounds[arm] + share * (bounds[arm] - own_bounds[arm])
        blended[1, arm] = own_means[arm] + share * (means[arm] - own_means[arm])
        blended[2, arm] = share
    return blended


def _blended(own: Explanation, pooled: Explanation, share: float) -> Explanation:
    experts = [structs.replace(audit, weight=audit.weight * (1 - share)) for audit in own.experts if share < 1]
    if pooled.experts:
        mean = sum(audit.weight * audit.mean for audit in pooled.experts)
        error = sum(audit.weight * audit.error for audit in pooled.experts)
        experts.append(Audit(POOL_EXPERT, share, mean, error))
    features = [
        Contribution(contexts.plainly_named(each.feature), part * each.contribution)
        for explanation, part in ((own, 1 - share), (pooled, share))
        for each in explanation.features
    ]
    return Explanation(experts, merged(features), own.affected)
