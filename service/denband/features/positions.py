"""Position bias: an arm's expected reward in a slot is its first-slot reward times the slot's exposure.

Exposure falls in steps, each a weight in the policy, learned by linearising the product (an extended
Kalman filter). The policy's covariance then knows that an arm only ever seen low down might owe its
results to the slot, and tries it higher up.
"""

from bisect import bisect_right

from denband.learning.policy import Floats

# The slots at which exposure may step. Slots far down a long slate share a step.
STEPS = (1, 2, 3, 4, 6, 9, 16, 32)
# Each step's prior, divided by the step's number.
STEP_MEAN = -0.25
STEP_SPREAD = 0.3
LEAST_EXPOSURE = 0.05
MOST_EXPOSURE = 4.0


def steps_above(slot: int) -> int:
    return bisect_right(STEPS, slot)


def step_name(step: int) -> str:
    return f"slot {STEPS[step] + 1} and below"


def step_prior(step: int) -> tuple[float, float]:
    return STEP_MEAN / (step + 1) ** 1.5, (STEP_SPREAD / (step + 1) ** 0.5) ** 2


def exposures(weights: Floats, columns: list[int]) -> list[float]:
    """The exposure below each step."""
    return (1 + weights[columns].cumsum()).clip(LEAST_EXPOSURE, MOST_EXPOSURE).tolist()  # type: ignore[no-any-return]
