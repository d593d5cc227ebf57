"""Position bias. In a lower slot, reward = exposure × (the arm's reward in the first slot) + shift.

Shifts are weights in the learner, so it knows that an arm only ever seen low down may owe its results to the slot.
Exposure starts from a guess, and takes over from the shift once that is known. Moving it sooner, as an extended
Kalman filter would, makes the learner sure of things that it has not seen.
"""

from bisect import bisect_right

import numpy as np
from msgspec import Struct

from denband.compiled import compiled
from denband.features.keys import Keys, mix
from denband.policies.policy import Floats, Policy

# The slots at which the bias may step. Slots far down a long slate share a step.
STEPS = (1, 2, 3, 4, 6, 9, 16, 32)
# Exposure is first guessed to be this power of the slot's rank.
FIRST_GUESS = -0.5
LEAST_EXPOSURE = 0.1
MOST_EXPOSURE = 4.0
# A shift is known when its standard deviation is this part of what arms in its slot would earn in the first.
KNOWN = 0.1
# A doubt below this part of those earnings is slight.
SLIGHT = 0.3
# The part of the way that exposure and appeal move at each review.
RATE = 0.2
# In rewards.
REVIEW_EVERY = 32
IN_USE_FOR = 500
# The range of the shuffle, in standard deviations of the least known step.
SHUFFLE = 5.0


def step_name(step: int) -> str:
    return f"slot {STEPS[step] + 1} and below"


class Step(Struct):
    """The bias of a run of slots. Its fields are stored by name."""

    column: int
    exposure: float
    # What has been taken out of the shift as exposure moved. The learner's weights hold the rest.
    rebate: float = 0.0
    # The recent mean of what its arms would earn in the first slot.
    appeal: float = 0.0
    # How many rewards came from its slots, and how many the learner had learned at the last of them.
    count: int = 0
    used_at: int = 0

    def review(self, appeal: float, base: float, weight: float, variance: float) -> None:
        """Move some of the shift into the exposure, leaving the usual arm's expected reward as it was."""
        self.appeal += (appeal - self.appeal) * max(REVIEW_EVERY / self.count, RATE)
        if variance < (KNOWN * self.appeal) ** 2:
            exposure = self.exposure + RATE * self.shift(base, weight) / self.appeal
            exposure = min(max(exposure, LEAST_EXPOSURE), MOST_EXPOSURE)
            self.rebate += (exposure - self.exposure) * (self.appeal - base)
            self.exposure = exposure

    def shift(self, base: float, weight: float) -> float:
        """`base` is the reward of an arm with no features, which the learner does not scale by exposure."""
        return weight - self.rebate + (1 - self.exposure) * base

    def doubt(self, variance: float) -> float:
        """How far the step may have misled about an arm. It counts for less once it is slight beside its reward."""
        spread: float = variance**0.5 / self.exposure
        return spread * min(spread / (SLIGHT * abs(self.appeal)), 1) if self.appeal else spread


class Bias(Struct, frozen=True):
    """What a serving copy needs: each step's exposure and shift, and how far to shuffle scores."""

    lines: list[tuple[float, float]]
    shuffle: float
    seed: int

    def expected(self, means: Floats, slot: int) -> Floats:
        if not slot:
            return means
        exposure, shift = self.lines[min(bisect_right(STEPS, slot), len(self.lines)) - 1]
        return exposure * means + shift


class Positions(Struct):
    """The steps down to the lowest slot that has been learned."""

    steps: list[Step] = []

    def add_steps(self, learner: Policy, slot: int) -> list[tuple[int, str]]:
        """Give a column to each step above this slot. Returns the new columns and their names."""
        added = []
        for first in STEPS[len(self.steps) : bisect_right(STEPS, slot)]:
            self.steps.append(Step(learner.width, (first + 1) ** FIRST_GUESS))
            added.append((learner.width, step_name(len(self.steps) - 1)))
            learner.grow(learner.width + 1)
        return added

    def place(self, learner: Policy, row: Floats, blank: Floats, offset: float, slot: int) -> float:
        """Turn a first-slot row into this slot's, in place. Returns its offset.

        `blank` is the row of an arm with no features.
        """
        above = self.steps[: bisect_right(STEPS, slot)]
        step = above[-1]
        columns = [each.column for each in above]
        step.count += 1
        step.used_at = learner.learned
        if not step.count % REVIEW_EVERY:
            means, variances = learner.weights()
            appeal, base = learner.score(np.array([row, blank]))[0].tolist()
            step.review(appeal + offset, base, float(means[columns].sum()), float(variances[columns].sum()))
        row += (step.exposure - 1) * (row - blank)
        row[columns] = 1
        return step.exposure * offset - step.rebate

    def bias(self, learner: Policy, blank: Floats) -> Bias:
        means, variances = (weights.tolist() for weights in learner.weights())
        base = learner.score(blank[None])[0].item()
        lines = []
        weight = doubt = 0.0
        for step in self.steps:
            weight += means[step.column]
            lines.append((step.exposure, step.shift(base, weight)))
            if learner.learned - step.used_at < IN_USE_FOR:
                doubt = max(doubt, step.doubt(variances[step.column]))
        return Bias(lines, SHUFFLE * doubt, learner.learned)


@compiled()
def shuffle(scores: Floats, ids: Keys, reach: float, seed: int) -> None:
    """Raise each score by up to `reach`, by its id and the model's age.

    A slate that never changed order could not tell arms from slots, and so would never find out that it is wrong.
    """
    for arm in range(len(scores)):
        scores[arm] += reach * (mix(ids[arm], np.uint64(seed)) / 2.0**64)
