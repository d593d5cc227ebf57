"""DenBand as published: Wu, Wang, Li and Wang, "Dynamic Ensemble of Contextual Bandits to Satisfy Users'
Changing Interests"."""

from math import sqrt
from typing import ClassVar

import msgspec
import numpy as np

from denband.limits import MAGNITUDE
from denband.policies.linear import RANGES, LinearPolicy
from denband.policies.paper.audited import AuditedExpert, Window
from denband.policies.paper.ensemble import Assessment, Ensemble
from denband.policies.parameters import Range
from denband.policies.policy import MOST_CHANGE_POINTS, Audit, ChangePoint, Expert, Floats, State
from denband.policies.ridge import Ridge

GATE = 1.645  # √2·erf⁻¹(1 − δ₁) at δ₁ = 0.1
LONGEST_DERIVED_WINDOW = 2_000
SHARE_MEMORY = 50
REWARD_MEMORY = 500
MOST_MOVED = 5


class DenBand(LinearPolicy):
    """Each expert is a ridge regression θ. Its auditor is a ridge regression β of its last τ errors.

        admissible for x:   |xᵀβ| ≤ B_θ + B_β + Δ_L,     B_θ = α·√(xᵀA⁻¹x),    B_β = z·σ·√(xᵀC⁻¹x)
        learns (x, r):      admissible, and |xᵀθ − r| ≤ B_θ + Δ_L + ε
        score:              xᵀθ + B_θ, combined over the admissible experts

    A reward whose arm has no admissible expert starts a new one, and that is a change point.

    Departures from Algorithm 1, which docs/policies.md explains: C is windowed; every expert is audited on
    every reward; ε is positive; the bounds grow with σ and not with σ²·√(d·ln n); clicks bypass the gate;
    the ensemble is bounded; choosing creates nothing; and σ and τ are estimated unless given.
    """

    average: ClassVar[bool]
    ranges: ClassVar[dict[str, Range]] = RANGES | {
        "window": Range(2, 20_000, whole=True),
        "tolerance": Range(0, MAGNITUDE, 0),
        "confidence": Range(0, 100, 4),
        "experts": Range(2, 64, 6, whole=True),
    }
    _experts: list[AuditedExpert]
    _window: Window
    _ensemble: Ensemble | None  # built on demand, and dropped by whatever changes an expert
    _seen: float
    _previous: float
    _repeats: float
    _mean_square: float

    def __init__(self, width: int, /, **parameters: float) -> None:
        self.changes = 0
        self.change_points: list[ChangePoint] = []
        super().__init__(width, **parameters)

    @property
    def noise(self) -> float:
        # Whatever σ was given, clicks have the noise of clicks.
        return max(super().noise, self._estimated_noise()) if self._discrete else super().noise

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return self.ranker().score(rows)

    def ranker(self) -> Ensemble:
        if self._ensemble is None:
            experts, confidence = self._experts, self.parameters["confidence"]
            self._ensemble = Ensemble(
                vectors=np.array([each.model.theta for each in experts] + [each.badness() for each in experts]),
                inverses=np.array([model.inverse for model in self._models()]),
                blank=1 / experts[0].model.penalty,
                radius=self._radius(),
                audit_radius=confidence * self.noise,
                # One rare click is further out than Gaussian noise ever is: the Cornish-Fisher term for that.
                audit_skew=confidence**2 / 6 * self._magnitudes.reward * self._discrete,
                tolerance=self.parameters["tolerance"],
                average=self.average,
            )
        return self._ensemble

    def grow(self, width: int) -> None:
        super().grow(width)
        self._window.grow(self.width)
        self._ensemble = None

    def weights(self) -> tuple[Floats, Floats]:
        model = self._serving().model
        return model.theta.copy(), self.noise**2 * model.inverse.diagonal()

    def experts(self) -> list[Expert]:
        serving = self._serving()
        return [
            Expert(
                id=each.id,
                state="serving" if each is serving else "admissible" if each.share > 0.01 else "retired",
                weight=each.share,
                born_at=each.born_at,
                learned=each.model.count,
            )
            for each in self._experts
        ]

    def audit(self, row: Floats) -> list[Audit]:
        return [
            Audit(expert=expert.id, weight=assessment.share, mean=assessment.mean, error=assessment.error)
            for expert, assessment in zip(self._experts, self._assessments(row), strict=True)
            if assessment.admissible
        ]

    def affected(self, row: Floats) -> bool:
        """Whether the arm is change-sensitive, according to the auditor of the expert that last gave way."""
        return bool(self.changes) and self._displaced not in [audit.expert for audit in self.audit(row)]

    def state(self) -> State:
        return super().state() | {
            "changes": self.changes,
            "change_points": [msgspec.json.decode(msgspec.json.encode(change)) for change in self.change_points],
            "experts": [expert.state() for expert in self._experts],
            "window": self._window.lines.copy(),
            "displaced": self._displaced,
            "rewards": [self._seen, self._previous, self._repeats, self._mean_square],
        }

    @staticmethod
    def ranker_from_state(state: State) -> Ensemble:
        return Ensemble(**state)

    @property
    def _discrete(self) -> bool:
        """Rewards that keep repeating exactly (clicks, stars, mostly-zero revenue) have no Gaussian noise."""
        return self._repeats > 0.05

    def _window_length(self) -> float:
        """τ as given, or else long enough for the auditor to see through the noise."""
        signal = max(self._mean_square - self._variance, self._mean_square / 1_000, 1e-60)
        derived = self.width * (2 + 16 * self.noise**2 / signal)
        return self.parameters.get("window") or min(max(derived, 20), LONGEST_DERIVED_WINDOW)

    def _serving(self) -> AuditedExpert:
        return max(self._experts, key=lambda expert: expert.share)

    def _assessments(self, row: Floats) -> list[Assessment]:
        """One for each expert."""
        _, _, assessments = self.ranker().assess(row[None])
        return list(map(Assessment._make, np.concatenate(assessments, axis=1).tolist()))

    def _predict(self, row: Floats) -> float:
        return float(self.score(row[None])[0][0])

    def _learn(self, row: Floats, reward: float, offset: float) -> None:
        target = reward - offset
        assessments = self._assessments(row)
        if all(assessment.slack < 0 for assessment in assessments):
            self._announce()
            assessments = self._assessments(row)
        ensemble = self.ranker()
        self._observe_reward(reward)
        allowance = np.inf if self._discrete else ensemble.tolerance + GATE * self.noise
        error = leverage = 0.0
        for expert, (share, slack, mean, _, own_leverage) in zip(self._experts, assessments, strict=True):
            # An expert that knows less of this row than one reward would tell it cannot judge an outlier.
            plausible = own_leverage > 1 or abs(target - mean) <= ensemble.radius * sqrt(own_leverage) + allowance
            if slack >= 0 and plausible:
                expert.model.learn(row, target)
            expert.auditor.learn(row, target)
            expert.share += (share - expert.share) / SHARE_MEMORY
            error += share * (target - mean)
            leverage += share * own_leverage
        if not self._discrete and self._errors:
            # The errors between a change and its detection are not noise.
            error = min(abs(error), 3 * self._estimated_noise() * sqrt(1 + leverage))
        self._observe_error(error, leverage)
        self._slide(row, target)
        self._ensemble = None

    def _observe_reward(self, reward: float) -> None:
        self._seen = min(self._seen + 1, REWARD_MEMORY)
        self._repeats += ((reward == self._previous) - self._repeats) / self._seen
        self._mean_square += (reward * reward - self._mean_square) / self._seen
        self._previous = reward

    def _slide(self, row: Floats, target: float) -> None:
        self._window.push(row, target)
        # At most two leave for each that comes, so that a shrinking τ never stalls one reward.
        for _ in range(min(2, len(self._window) - int(self._window_length()))):
            oldest, reward = self._window.pop()
            for expert in self._experts:
                if expert.auditor.count > len(self._window):
                    expert.auditor.learn(oldest, reward, sign=-1)

    def _announce(self) -> None:
        displaced = self._serving()
        badness = displaced.badness()
        columns = np.argsort(-np.abs(badness) * self._magnitudes.units, kind="stable")[:MOST_MOVED].tolist()
        self.changes += 1
        change = ChangePoint(
            detected_at=self.learned,
            began_at=self.learned - 1 - self._window.rewards_since_change(displaced.model.theta, badness),
            expert=self.changes,
            reused=False,
            moved=[(column, -float(badness[column])) for column in columns if badness[column]],
        )
        self.change_points = [*self.change_points[1 - MOST_CHANGE_POINTS :], change]
        self._displaced = displaced.id
        if len(self._experts) == self.parameters["experts"]:
            least_used = min((each for each in self._experts if each is not displaced), key=lambda each: each.share)
            self._experts = [each for each in self._experts if each is not least_used]
        for expert in self._experts:
            expert.share = 0.0
        self._add_expert()

    def _add_expert(self) -> None:
        penalty = self._penalty()
        self._experts.append(AuditedExpert(self.changes, self.learned, Ridge(penalty), Ridge(penalty), share=1.0))
        self._ensemble = None

    def _start(self) -> None:
        super()._start()
        self._experts = []
        self._window = Window(np.zeros((0, self.width + 1)))
        self._displaced = self.changes
        self._seen = self._previous = self._repeats = self._mean_square = 0.0
        self._add_expert()

    def _models(self) -> list[Ridge]:
        return [expert.model for expert in self._experts] + [expert.auditor for expert in self._experts]

    def _follow_units(self) -> None:
        super()._follow_units()
        self._ensemble = None

    def _reset(self, column: int, mean: float, precision: float) -> None:
        penalty, weight = self._penalty()[column], self._serving().model.theta[column]
        self._window.remove(column, weight)
        for expert in self._experts:
            expert.model.reset(column, penalty, mean, precision)
            expert.auditor.remove(column, penalty, weight)
        self._ensemble = None

    def _restore(self, state: State) -> None:
        self.changes, self._displaced = state["changes"], state["displaced"]
        self.change_points = msgspec.convert(state["change_points"], list[ChangePoint])
        self._experts = [AuditedExpert.from_state(expert) for expert in state["experts"]]
        self._window = Window(state["window"])
        self._seen, self._previous, self._repeats, self._mean_square = state["rewards"]


class DenBandLCB(DenBand):
    """Option 2: each arm is scored by the admissible expert with the lowest |xᵀβ| − B_β."""

    name: ClassVar[str] = "denband-lcb"
    average: ClassVar[bool] = False


class DenBandAverage(DenBand):
    """Option 1: each arm's score is the mean over its admissible experts."""

    name: ClassVar[str] = "denband-avg"
    average: ClassVar[bool] = True
