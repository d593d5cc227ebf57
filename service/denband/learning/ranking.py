"""From scores to a choice, with the true probability of each outcome."""

from random import Random

from denband.learning.policy import Floats

# Equal rows can differ in their last bits, depending on where BLAS meets them.
TIE_TOLERANCE = 1e-11


class Ranking:
    """Arms by score. Ties are broken at random, and with chance `epsilon` the whole slate is drawn uniformly."""

    __slots__ = ("_epsilon", "_order", "_scores")

    def __init__(self, scores: Floats, epsilon: float = 0.0) -> None:
        self._scores: list[float] = scores.tolist()
        self._order: list[int] = scores.argsort()[::-1].tolist()
        self._epsilon = epsilon

    def __len__(self) -> int:
        return len(self._order)

    def top(self, count: int, rng: Random) -> list[int]:
        """The best `count` arms, best first."""
        arms: list[int] = []
        count = min(count, len(self._order))
        while len(arms) < count:
            tied = self.tied(len(arms))
            arms += tied if len(tied) == 1 else rng.sample(tied, min(len(tied), count - len(arms)))
        return arms

    def explore(self, best: list[int], rng: Random) -> list[int]:
        """The slate to show, given the best one."""
        if self._epsilon and rng.random() < self._epsilon:
            return rng.sample(range(len(self._order)), len(best))
        return best

    def tied(self, slot: int) -> list[int]:
        """The arms that have an equal claim to a slot."""
        order, scores = self._order, self._scores
        first = last = slot
        while first and _equal(scores[order[first - 1]], scores[order[first]]):
            first -= 1
        while last + 1 < len(order) and _equal(scores[order[last]], scores[order[last + 1]]):
            last += 1
        return order[first : last + 1]

    def probability(self, arm: int, slot: int = 0) -> float:
        """The chance that this arm fills this slot."""
        tied = self.tied(slot)
        return (1 - self._epsilon) * (arm in tied) / len(tied) + self._epsilon / len(self._order)

    def expectation(self, values: Floats, slot: int = 0) -> float:
        """The expected value, among one for each arm, of the arm that fills this slot."""
        tied = self.tied(slot)
        greedy = float(values[tied[0]] if len(tied) == 1 else values[tied].mean())
        return greedy + self._epsilon * (float(values.mean()) - greedy) if self._epsilon else greedy


def _equal(higher: float, lower: float) -> bool:
    return higher - lower <= TIE_TOLERANCE * abs(higher)
