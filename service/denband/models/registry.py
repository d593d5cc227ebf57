"""Which model runs each policy. Nothing outside `models` names an implementation."""

from denband.models.hybrid.model import HybridModel
from denband.models.hybrid.scorer import HybridScorer
from denband.models.model import Model, Scorer
from denband.policies.policy import Parameters, State


def new_model(policy: str, parameters: Parameters) -> Model:
    """Raises `InvalidInputError` for a policy or a parameter that is unknown or out of range."""
    return HybridModel(policy, parameters)


def model_from_state(state: State) -> Model:
    return HybridModel.from_state(state)


def scorer_from_state(state: State) -> Scorer:
    return HybridScorer.from_state(state)
