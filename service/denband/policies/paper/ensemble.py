"""How published DenBand scores arms: the admissible set of each, and the two ways to combine it."""

from typing import NamedTuple

import numpy as np

from denband.compiled import compiled
from denband.policies.policy import Floats, State
from denband.policies.ridge import leverages


class Assessment(NamedTuple):
    """One expert's entries in `Assessments`, for one row."""

    share: float
    slack: float
    mean: float
    error: float
    leverage: float

    @property
    def admissible(self) -> bool:
        return self.slack >= 0


class Assessments(NamedTuple):
    """Each is (experts, rows)."""

    # The expert's part in the row's score: 0 unless it is admissible.
    shares: Floats
    # Not negative where it is admissible.
    slacks: Floats
    means: Floats
    errors: Floats
    leverages: Floats


class Ensemble(NamedTuple):
    """A read-only copy of M experts. Both stacks hold the experts first and then their auditors."""

    vectors: Floats  # (2M, d): θ, then β
    inverses: Floats  # (2M, d, d): A⁻¹, then C⁻¹
    blank: Floats  # (d,): the diagonal of a new expert's A⁻¹
    radius: float
    audit_radius: float
    audit_skew: float
    tolerance: float
    average: bool

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return self.assess(rows)[:2]

    def assess(self, rows: Floats) -> tuple[Floats, Floats, Assessments]:
        """Each row's mean and width, and the assessments behind them."""
        linear, quadratic = self.vectors @ rows.T, leverages(rows, self.inverses)
        blank = (rows * rows) @ self.blank
        means, widths, shares, slacks = _combine(
            linear, quadratic, blank, self.radius, self.audit_radius, self.audit_skew, self.tolerance, self.average
        )
        count = len(shares)
        return means, widths, Assessments(shares, slacks, linear[:count], linear[count:], quadratic[:count])

    def state(self) -> State:
        return self._asdict()


@compiled()
def _combine(
    linear: Floats,
    quadratic: Floats,
    blank: Floats,
    radius: float,
    audit_radius: float,
    audit_skew: float,
    tolerance: float,
    average: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
    experts, arms = len(linear) // 2, len(blank)
    means, widths = np.zeros(arms), np.zeros(arms)
    shares, slacks = np.zeros((experts, arms)), np.zeros((experts, arms))
    for arm in range(arms):
        admissible, least_bad, lowest = 0, 0, np.inf
        for expert in range(experts):
            error, leverage = abs(linear[experts + expert, arm]), quadratic[experts + expert, arm]
            badness = error - audit_radius * leverage**0.5 - audit_skew * leverage
            slacks[expert, arm] = radius * quadratic[expert, arm] ** 0.5 + tolerance - badness
            admissible += slacks[expert, arm] >= 0
            if slacks[expert, arm] >= 0 and badness <= lowest:
                least_bad, lowest = expert, badness
        if not admissible:
            widths[arm] = radius * blank[arm] ** 0.5
        for expert in range(experts):
            if slacks[expert, arm] >= 0 and (average or expert == least_bad):
                shares[expert, arm] = share = 1 / admissible if average else 1.0
                means[arm] += share * linear[expert, arm]
                widths[arm] += share * radius * quadratic[expert, arm] ** 0.5
    return means, widths, shares, slacks
