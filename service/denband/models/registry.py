"""Which model runs each policy. Nothing outside `models` names an implementation."""

from denband.models.combined.fading import FadingScorer
from denband.models.combined.model import CombinedModel
from denband.models.combined.scorer import CombinedScorer
from denband.models.combined.upgrades import take_over, upgraded_model, upgraded_scorer
from denband.models.model import Model, Scorer
from denband.models.sharing.pool import Pool
from denband.policies.policy import Expert, Parameters, State
from denband.policies.registry import DEFAULT_POLICY


def new_model(policy: str, parameters: Parameters) -> Model:
    """Raises `InvalidInputError` for a policy or a parameter that is unknown or out of range."""
    return CombinedModel.blank(policy, parameters)


def new_pool(parameters: Parameters) -> Model:
    """A model for all the groups of a placement that has the default policy with these parameters."""
    return Pool(new_model(DEFAULT_POLICY, parameters).state(), model_from_state)


def model_from_state(state: State) -> Model:
    if "pooled" in state:
        return Pool(state["blank"], model_from_state, state)
    return CombinedModel.from_state(upgraded_model(state))


def scorer_from_state(state: State) -> Scorer:
    return FadingScorer.from_state(state) if "former" in state else CombinedScorer.from_state(upgraded_scorer(state))


def inherit(model: Model, scorer: State, experts: list[Expert]) -> None:
    """Give a model the weights and the experts that format version 1 published."""
    assert isinstance(model, CombinedModel)
    take_over(model, scorer, experts)
