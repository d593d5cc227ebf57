"""How far a group relies on its pool, by stacking (Wolpert 1992) with a prior and with forgetting.

Let d be the group's own prediction less the pool's, and e the reward less the pool's, both from before the reward was
known. The own model's share is the regression of e on d, Σde / (Σd² + λ), in units of the noise. It stays near 0 until
the own model has predicted what the pool missed, and returns there when the two agree.
"""

from msgspec import Struct

# A group is thin until it has more rewards than this. The pool alone ranks for it, unless it has plain lists: those
# a group's own model learns cheaply, and sooner than a pool learns how one group differs.
THIN = 64
# λ, the evidence that it takes to leave the pool. It grows with the rewards, as the pool comes to know the group.
FIRST_PRIOR, LAST_PRIOR = 1.5, 8.0
PRIOR_FOR_A_REWARD = 1 / 32
# In rewards.
MEMORY = 3_000.0
NOISE_MEMORY = 500
# A new pool knows only the latest of the rewards that came while there was none. Each is thus a little evidence for
# the own model, up to a limit, and that fades in this many comparisons.
ALONE, MOST_ALONE = 0.01, 64.0
ALONE_MEMORY = 64
# A share below this is dropped, so that most pages are scored once.
NEGLIGIBLE = 0.15
# Of one reward.
MOST_GAIN = 2.0

_KEPT = 1 - 1 / MEMORY


class Trust(Struct, array_like=True, gc=False):
    rewards: int = 0
    # Σde and Σd².
    gain: float = 0.0
    distance: float = 0.0
    # The mean squared error of the better prediction, and how many rewards that rests on.
    noise: float = 0.0
    compared: int = 0
    alone: float = 0.0
    has_lists: bool = False

    @classmethod
    def after_learning_alone(cls, rewards: int) -> "Trust":
        return cls(rewards, alone=min(ALONE * rewards, MOST_ALONE))

    @property
    def weight(self) -> float:
        """From 0, for the own model alone, to 1, for the pool alone."""
        if self.is_thin():
            return 1.0
        prior = min(FIRST_PRIOR + PRIOR_FOR_A_REWARD * self.rewards, LAST_PRIOR)
        own = ((self.gain + self.alone) / (self.distance + self.alone + prior) - NEGLIGIBLE) / (1 - 2 * NEGLIGIBLE)
        return 1 - min(max(own, 0.0), 1.0)

    def is_thin(self, further_rewards: int = 0) -> bool:
        return self.rewards + further_rewards <= THIN and not self.has_lists

    def observe(self, reward: float, own: float, pooled: float) -> None:
        apart, missed = own - pooled, reward - pooled
        self.compared = min(self.compared + 1, NOISE_MEMORY)
        self.noise += (min(missed**2, (reward - own) ** 2) - self.noise) / self.compared
        # With d² in the unit, no one reward can settle the matter.
        unit = (self.noise + apart**2) or 1.0
        self.gain = _KEPT * self.gain + min(max(apart * missed / unit, -MOST_GAIN), MOST_GAIN)
        self.distance = _KEPT * self.distance + apart**2 / unit
        self.alone *= 1 - 1 / ALONE_MEMORY
        self.rewards += 1

    def observe_alone(self) -> None:
        self.alone = min(self.alone + ALONE, MOST_ALONE)
        self.rewards += 1
