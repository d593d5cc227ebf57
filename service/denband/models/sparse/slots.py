"""Position bias. Each step down a slate adds a weight of its own to the log odds, on top of a first guess."""

from math import log, sqrt

import numpy as np

from denband.compiled import entry
from denband.features.keys import mix
from denband.models.crosses.factors import CONSTANT_KEY, SLOT_FIELD
from denband.models.crosses.table import find
from denband.models.positions import FIRST_GUESS, SLIGHT, STEPS
from denband.models.sparse.layout import NONE, Beliefs, Ensemble
from denband.models.sparse.priors import variance_of
from denband.policies.policy import Floats


def slot_guess(steps: int, beliefs: Beliefs) -> float:
    if not steps:
        return 0.0
    return FIRST_GUESS * log(STEPS[steps - 1] + 1) * sqrt(beliefs.totals["link"]["signal"].item())


@entry
def slot_effects(steps: int, beliefs: Beliefs, ensemble: Ensemble) -> tuple[Floats, float]:
    """What the weights have added by each step, and the greatest doubt about one, which counts for less once slight."""
    shifts, shift, doubt = np.zeros(steps), 0.0, 0.0
    for step in range(steps):
        cross = find(beliefs.crosses, mix(mix(SLOT_FIELD, step), CONSTANT_KEY))
        if cross != NONE:
            shift += beliefs.crosses.records[cross].mean
            doubt = max(doubt, sqrt(variance_of(beliefs, ensemble, cross)))
        shifts[step] = shift
    return shifts, doubt * min(doubt / SLIGHT / sqrt(beliefs.totals[0].link.signal), 1.0)
