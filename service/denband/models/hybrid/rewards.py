"""Running figures about a group's rewards, from which the long tail takes its units."""

from msgspec import Struct

MEMORY = 2_000
STRAY = 4.0
# One reward dwarfs another that is this many times smaller.
DWARFED = 50.0


class Rewards(Struct):
    count: int = 0
    mean: float = 0.0
    spread_squared: float = 0.0
    # The mean squared error of prediction, and how much of it the tail's own uncertainty explains.
    error_squared: float = 0.0
    doubt: float = 0.0
    reach: float = 0.0
    signed: bool = False

    @property
    def variance(self) -> float:
        """Never 0, so that untried arms rank first even before the first click."""
        return self.spread_squared + (self.reach or 1.0) ** 2 / (self.count + 2) ** (2 if self.spread_squared else 1)

    @property
    def signal(self) -> float:
        """The share of the variance that features might explain. Rates near 0 differ by about their own size."""
        if self.signed:
            return 1.0
        return min((self.mean + (self.reach or 1.0) / (self.count + 2)) ** 2 / self.variance, 1.0)

    @property
    def time(self) -> float:
        """The count, weighed by how much a reward can tell. For rare clicks it is about the number of clicks."""
        return self.count * self.signal

    @property
    def noise(self) -> float:
        """The share of the variance that is chance."""
        if not self.spread_squared:
            return 1.0
        unexplained = max(self.error_squared - self.doubt, self.error_squared / 4) / self.spread_squared
        return min(max(unexplained, 1e-3, 4 / self.count), 1.0)

    def rests_on_stray(self, reward: float) -> bool:
        """Whether these figures rest on one reward that dwarfs this one. Nothing limits the first that is not 0."""
        if not 0 < DWARFED * abs(reward) < self.reach or self.count > MEMORY:
            return False
        others_squared = self.count * (self.spread_squared + self.mean**2) - self.reach**2
        return abs(others_squared) < (self.reach / DWARFED) ** 2

    def screen(self, reward: float) -> float:
        """The reward, or the mean in place of one that dwarfs all before it. If such keep coming, they pass."""
        if not 0 < DWARFED * self.reach < abs(reward):
            return reward
        self.reach *= STRAY
        return self.mean

    def is_credible(self, prediction: float) -> bool:
        return not self.reach or abs(prediction) <= STRAY * self.reach

    def observe(self, reward: float, predicted: float, doubt: float) -> float:
        """Returns the error of the prediction, limited so that one stray reward does little harm."""
        if self.reach:
            limit = STRAY * self.reach
            reward, predicted = min(max(reward, -limit), limit), min(max(predicted, -limit), limit)
        self.count += 1
        rate = 1 / min(self.count, MEMORY)
        deviation, error = reward - self.mean, reward - predicted
        self.mean += rate * deviation
        self.spread_squared += rate * (deviation * (reward - self.mean) - self.spread_squared)
        self.error_squared += rate * (error * error - self.error_squared)
        self.doubt += rate * (doubt - self.doubt)
        self.reach, self.signed = max(self.reach, abs(reward)), self.signed or reward < 0
        return error
