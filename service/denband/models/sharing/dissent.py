"""Keeps one group's change of taste, or its lies, from passing for everybody's.

A group *dissents* once its rewards have fallen or risen well away from the pool's predictions, by a two-sided CUSUM
test (Page 1954). The pool then learns only a few of them. This takes less evidence than the pool's auditor needs, so no
one group can convince it. If the pool errs on other groups too, it is wrong itself, and for a while it learns from all.

Rewards and predictions are shares of the rewards' range. An *agreeing* reward is one of a group that does not dissent.
"""

from math import expm1, log1p, sqrt

from msgspec import Struct, field

# The fall or rise that is tested for, in the log odds of a click. It is less for rewards with less noise.
SHIFT = 1.25
# In nats: the evidence at which a dissent begins, that at which it ends, and that which chance does not give.
BEGINS, ENDS, SURE = 4.0, 2.0, 8.0
# In nats: the most that one reward gives, and the most that is kept.
MOST_OF_ONE, MOST_EVIDENCE = 2.0, 12.0
# The agreeing rewards that come between two of a dissenter's that are learned. They are few until the dissent is sure,
# since one by chance should cost little.
SHORT_GAP, LONG_GAP = 2, 16
# The pool is wrong if that is sure of the agreeing rewards together, or of at least two groups that are half of the
# last so many to have had rewards.
RECENT_GROUPS = 8
# How long it then learns from all, as a sum of the variances of clicks. For rare clicks, that is about their number.
RELEARNING = 50.0
# In rewards.
NOISE_MEMORY = 2_000
# How many of its own rewards a dissenter waits for the other groups to send some.
PATIENCE = 1_000

_TINY = 1e-6


class Cusum(Struct, array_like=True, gc=False):
    """Log likelihood ratios, each since the moment that makes it largest."""

    of_fall: float = 0.0
    of_rise: float = 0.0

    def exceeds(self, nats: float) -> bool:
        return max(self.of_fall, self.of_rise) > nats

    def add(self, of_fall: float, of_rise: float) -> None:
        self.of_fall = min(max(self.of_fall + of_fall, 0.0), MOST_EVIDENCE)
        self.of_rise = min(max(self.of_rise + of_rise, 0.0), MOST_EVIDENCE)


class Stance(Struct, array_like=True, gc=False):
    """Whether one group dissents."""

    evidence: Cusum = field(default_factory=Cusum)
    dissents: bool = False
    # The count of agreeing rewards when its dissent began, and when one of its rewards was last learned.
    began_at: int = 0
    learned_at: int = 0
    # Its rewards since its dissent began.
    waited: int = 0


class Dissent(Struct, array_like=True):
    # The agreeing rewards: their count, their mean squared error, and the same if they were clicks.
    agreeing: int = 0
    noise: float = 0.0
    click_noise: float = 0.0
    # Of the agreeing rewards since a dissent last began.
    evidence: Cusum = field(default_factory=Cusum)
    # Whether each of the recent groups surely dissents. The latest comes last.
    recent: dict[str, bool] = {}
    # What is left of `RELEARNING`.
    relearning: float = 0.0

    def take_turn(self, stance: Stance) -> bool:
        """Whether a group's next reward is learned. The reward itself has no say, so the sample is not biased."""
        gap = LONG_GAP if stance.evidence.exceeds(SURE) else SHORT_GAP
        if stance.dissents and not self.relearning and self.agreeing < stance.learned_at + gap:
            return False
        stance.learned_at = self.agreeing
        return True

    def observe(self, group: str, stance: Stance, reward: float, predicted: float) -> None:
        """For every reward, learned or not."""
        predicted = min(max(predicted, _TINY), 1 - _TINY)
        if not stance.dissents:
            self._count_agreeing(reward, predicted)
        nats = self._nats(-SHIFT, reward, predicted), self._nats(SHIFT, reward, predicted)
        stance.evidence.add(*nats)
        if stance.dissents:
            stance.waited += 1
            stance.dissents = not self._may_end(stance)
        elif stance.evidence.exceeds(BEGINS):
            stance.dissents, stance.began_at, stance.waited = True, self.agreeing, 0
            # This group's last rewards are in it, and would count against the pool.
            self.evidence = Cusum()
        else:
            self.evidence.add(*nats)
        self._note_recent(group, stance)
        self.relearning = RELEARNING if self._is_pool_wrong() else max(self.relearning - self.click_noise, 0.0)

    def _may_end(self, stance: Stance) -> bool:
        """Until other groups have sent rewards, the pool may agree with this one only because it has been swayed."""
        has_waited = self.agreeing >= stance.began_at + LONG_GAP or stance.waited > PATIENCE
        # A group that comes to like one arm in place of another passes from a fall to a rise, and dissents throughout.
        return has_waited and stance.evidence.of_fall + stance.evidence.of_rise < ENDS

    def _count_agreeing(self, reward: float, predicted: float) -> None:
        self.agreeing += 1
        count = min(self.agreeing, NOISE_MEMORY)
        self.noise += ((reward - predicted) ** 2 - self.noise) / count
        self.click_noise += (predicted * (1 - predicted) - self.click_noise) / count

    def _nats(self, shift: float, reward: float, predicted: float) -> float:
        """The evidence for a shift, by the quasi-likelihood of a click whose noise is that of these rewards."""
        dispersion = min(max(self.noise / self.click_noise, _TINY), 1.0)
        shift *= sqrt(dispersion)
        return min((shift * reward - log1p(expm1(shift) * predicted)) / dispersion, MOST_OF_ONE)

    def _note_recent(self, group: str, stance: Stance) -> None:
        self.recent.pop(group, None)
        self.recent[group] = stance.evidence.exceeds(SURE)
        if len(self.recent) > RECENT_GROUPS:
            del self.recent[next(iter(self.recent))]

    def _is_pool_wrong(self) -> bool:
        return self.evidence.exceeds(SURE) or sum(self.recent.values()) >= max(len(self.recent) / 2, 2)
