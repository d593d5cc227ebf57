"""The one way from scores to a slate, for the service, replay, `Recommender` and `Bandit`."""

from operator import eq
from random import Random
from typing import Literal

from msgspec import Struct

from denband.errors import InvalidInputError
from denband.policies.policy import Floats
from denband.selection.evidence import Evidence
from denband.selection.ranking import Ranking, sole_best
from denband.selection.rollout import assign
from denband.selection.shadow import Comparison, shadow_slate


class Selection(Struct, frozen=True, gc=False):
    """Arms are indices into the scores."""

    shown: list[int]
    # Each shown arm's chance of filling its slot, given the request and its side of the rollout.
    probabilities: list[float | None]
    # The bandit's best arms in order, whatever is shown.
    ranked: list[int]
    mode: Literal["live", "shadow"] = "live"
    # Present exactly when there was a comparison.
    evidence: Evidence | None = None


def select(
    scores: Floats,
    rng: Random,
    count: int = 1,
    epsilon: float = 0.0,
    *,
    ranked: int = 1,
    comparison: Comparison | None = None,
) -> Selection:
    """Fill `count` slots, or as many as there are arms, and rank at least the best `ranked` arms.

    Ties are broken at random, and with chance `epsilon` the bandit's whole slate is drawn uniformly.
    """
    if count == ranked == 1 and not epsilon and comparison is None:
        best = sole_best(scores)
        if best >= 0:
            return Selection([best], [1.0], [best])

    ranking = Ranking(scores, epsilon)
    if comparison is not None:
        return _compare(ranking, count, ranked, comparison, rng)
    top = ranking.top(max(ranked, count), rng)
    shown = ranking.explore(top[:count], rng)
    return Selection(shown, _probabilities(ranking, shown, 0), top)


def _compare(ranking: Ranking, count: int, ranked: int, comparison: Comparison, rng: Random) -> Selection:
    """Show the bandit's slate to those in the rollout, and stay in shadow for the rest."""
    first_slot = comparison.first_slot
    top = ranking.top(max(ranked, first_slot + count), rng)
    best = top[first_slot : first_slot + count]
    logged, logged_probabilities = comparison.logged.locate(comparison.ids)
    if len(best) != len(logged):
        raise InvalidInputError("count", f"asks for {len(best)} slots, but `logged` fills {len(logged)}")

    rollout, exploration = comparison.rollout, comparison.exploration
    agreement = sum(map(eq, best, logged)) / len(logged)
    rolled_out, bucket = assign(comparison.user, rollout, rng)
    if rolled_out:
        shown = ranking.explore(best, rng)
        evidence = Evidence("live", rollout, exploration, bucket, len(ranking), agreement, [])
        return Selection(shown, _probabilities(ranking, shown, first_slot), top, "live", evidence)

    slate = shadow_slate(comparison, logged, logged_probabilities, ranking, rng)
    evidence = Evidence(
        "explored" if slate.explored else "logged", rollout, exploration, bucket, len(ranking), agreement, slate.slots
    )
    return Selection(slate.shown, slate.probabilities, top, "shadow", evidence)


def _probabilities(ranking: Ranking, shown: list[int], first_slot: int) -> list[float | None]:
    return [ranking.probability(arm, slot) for slot, arm in enumerate(shown, first_slot)]
