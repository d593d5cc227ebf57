"""Models and serving copies of format version 1, in the present form.

Version 1 kept linear weights in the rewards' unit, some in the policy's columns and the rest in a *tail*, under the
same keys as now. Over a very wide range of rewards the logistic function is a straight line, so there they convert
exactly. Narrowing the range then bends the means, and keeps their order.

Some models have huge weights that cancel, which no prior could hold. Those are left blank, to learn the kept log again.
"""

from math import log
from typing import Any

import numpy as np
from msgspec import msgpack

from denband.models.combined.fading import Fade
from denband.models.combined.model import CombinedModel
from denband.models.combined.scorer import CombinedScorer
from denband.models.crosses.scales import SCALE
from denband.models.crosses.table import Record, Records, padded, table_of
from denband.models.dense.learner import DenseLearner
from denband.models.sparse import forgetting, tuning
from denband.models.sparse.auditing.auditor import serve_all
from denband.models.sparse.auditing.experts import Succession, Tenure
from denband.models.sparse.layout import BELIEF, FIELD, LEVEL, NONE, Beliefs
from denband.models.sparse.learner import SparseLearner, blank_arrays
from denband.models.sparse.link import set_units_of, unit_of
from denband.models.sparse.priors import WIDEST_PRIOR, priors_of
from denband.models.sparse.scorer import SparseScorer
from denband.policies.policy import Expert, Floats, Policy, State
from denband.policies.registry import DEFAULT_POLICY, policy_named

# An entry of a tail is a cross, a field, whose spread is its prior's, or a number, whose mean is its centre.
_BELIEF_1 = np.dtype([("key", "<u8"), ("mean", "<f4"), ("spread", "<f4"), ("column", "<i2")])
# Means are in the rewards' unit, which may be too small for single precision.
_ENTRY = np.dtype([("key", "<u8"), ("mean", "<f8"), ("spread", "<f4"), ("column", "<i2")])
_HISTORY_1 = np.dtype(
    [
        ("precision", "<f8"),
        ("total", "<f8"),
        ("heat", "<f4"),
        ("share", "<f4"),
        ("field", "<i4"),
        ("count", "<i4"),
        ("born", "<i8"),
        ("last", "<f4"),
        ("misfits", "<i4"),
    ]
)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# In standard deviations of the rewards.
_STRAIGHT_RANGE = 1e4
# A bent weight is only roughly right, so it keeps at most this precision, in units of the signal.
_MOST_PRECISION = 50.0
# In log odds, for a signal of 1.
_LARGEST_WEIGHT = 8.0
# Rewards whose mean is twice this many standard deviations from zero lie within this many of their mean.
_REACH = 5.0
# In rewards.
_SHORTEST_FADE, _LONGEST_FADE = 200, 20_000


def upgraded_scorer(state: State) -> State:
    """It serves until the group next learns, and gives the very same means."""
    if "ranks_all" in state:
        return state
    upgraded = {name: value for name, value in state.items() if name != "tail"} | {"ranks_all": True}
    if "tail" not in state:
        return upgraded
    entries, variance = _entries(state["tail"]), state["tail"]["variance"]
    # It does not say which entries are what, so each is taken as all three.
    beliefs = _straight_beliefs(entries, entries, entries, 0.0, variance)
    beliefs.totals["link"]["signal"] *= state["tail"]["prior"]
    # With no horizon, the bonus would be this small part of what it was.
    beliefs.crosses.records["variance"] /= tuning.LEAST_WIDTH
    beliefs.fields.records["prior"] /= tuning.LEAST_WIDTH
    return upgraded | {"sparse": SparseScorer(beliefs).state()}


def upgraded_model(state: State) -> State:
    if "dense" in state:
        return state
    dense = DenseLearner.from_state(state)
    policy = dense.policy
    upgraded = {
        "learned": policy.learned,
        "announcements": msgpack.encode([policy.changes, msgpack.decode(state["changes"])]),
        "sparse": None,
        "fade": None,
    }
    if state["tail"] and state["tail"]["rewards"]["count"]:
        sparse = _sparse_learner(state["tail"], policy)
        if policy.name == DEFAULT_POLICY and _is_wild(sparse):
            has_lists = bool(dense.columns.list_length)
            return upgraded | {"dense": dense.state()} if has_lists else CombinedModel.blank(policy.name, {}).state()
        if policy.name == DEFAULT_POLICY:
            sparse.succession = _succession(policy.experts(), policy.learned)
            if not dense.columns.list_length:
                dense = DenseLearner(policy_named(policy.name)(0))
                sparse.beliefs.crosses.records["column"] = NONE
        upgraded["sparse"] = sparse.state()
    return upgraded | {"dense": dense.state()}


def take_over(model: CombinedModel, scorer: State, experts: list[Expert]) -> None:
    """Succeed a serving copy that has learned the same rewards. It fades out, the slower the more the model lacks.

    A policy needs no such help, as it has learned them much as version 1 did.
    """
    if not (model.name == DEFAULT_POLICY and "tail" in scorer and "ranker" in scorer):
        return
    model.sparse = model.sparse or SparseLearner.blank()
    learner, lacking = model.sparse, sum(expert.learned for expert in experts) - model.learned
    end = model.learned + min(max(lacking, _SHORTEST_FADE), _LONGEST_FADE)
    model.fade = Fade(CombinedScorer.from_state(upgraded_scorer(scorer)), model.learned, end)
    beliefs, ensemble, link = learner.beliefs, learner.ensemble, learner.beliefs.totals["link"][0]
    learner.succession, beliefs.totals["recallable"] = _succession(experts, learner.learned), 0
    forgetting.clear_auditor(beliefs, ensemble)
    if not (unit := unit_of(link)):
        return
    entries = _with_columns(scorer["tail"], *_coefficients(scorer["ranker"]))
    old, found = _matched(entries, beliefs.crosses.used["key"])
    if _is_too_large((found * old["mean"])[1:] / unit, link):
        return
    # Version 1 knew nothing of the other crosses.
    forgetting.renew(beliefs, ensemble, found.astype(np.float64))
    share = (link["mean"] - link["floor"]) / link["span"]
    ensemble.weights["mean"][: len(old)] = found * old["mean"] / unit
    ensemble.weights["mean"][LEVEL] += log(share / (1 - share)) - link["mean"] / unit
    scales = beliefs.vocabulary.scales.used
    old, found = _matched(entries, scales["key"])
    scales["centre"][found], scales["spread"][found] = old["mean"][found], old["spread"][found]
    serve_all(beliefs, ensemble)


def _is_wild(learner: SparseLearner) -> bool:
    link, priors = learner.beliefs.totals["link"][0], priors_of(learner.beliefs)[1:]
    is_too_wide = bool((priors > WIDEST_PRIOR * link["signal"]).any())
    return is_too_wide or _is_too_large(learner.ensemble.weights["mean"][1:], link)


def _is_too_large(weights: Floats, link: Record) -> bool:
    return bool((weights**2 > _LARGEST_WEIGHT**2 * link["signal"]).any())


def _matched(entries: Records, keys: Records) -> tuple[Records, Records]:
    """The entry with each key, and whether there is one."""
    in_order = entries[np.argsort(entries["key"])]
    nearest = in_order[np.searchsorted(in_order["key"][:-1], keys)]
    return nearest, nearest["key"] == keys


def _coefficients(ranker: State) -> tuple[Floats, float]:
    """The default policy's, and its intercept. It packs the means and then the columns' centres, the level's first."""
    means, centres = np.frombuffer(ranker["packed"], count=2 * (ranker["width"] + 1)).reshape(2, -1)
    return means[1:], float(means[0] - (means[1:] * centres[1:]).sum())


def _entries(tail: State) -> Records:
    return np.frombuffer(tail["beliefs"], _BELIEF_1).astype(_ENTRY)


def _with_columns(tail: State, coefficients: Floats, intercept: float) -> Records:
    """A tail's entries, with the policy's weights for those that have columns. The first is the constant's."""
    entries = _entries(tail)
    seated = entries["column"] >= 0
    entries["mean"][seated] = coefficients[entries["column"][seated]]
    entries["mean"][LEVEL] += intercept
    return entries


def _straight_beliefs(crosses: Records, fields: Records, numbers: Records, mean: float, variance: float) -> Beliefs:
    """Spreads are in standard deviations of the rewards, whose mean and variance are given."""
    span = 4 * _STRAIGHT_RANGE * variance**0.5
    new_crosses, new_fields = np.zeros(len(crosses), BELIEF), np.zeros(len(fields), FIELD)
    new_crosses["key"], new_crosses["column"] = crosses["key"], crosses["column"]
    # A serving copy's entries include the centres of numbers, which may dwarf the rewards.
    new_crosses["mean"] = (crosses["mean"] * (4 / span)).clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32)
    new_crosses["variance"] = (crosses["spread"] / _STRAIGHT_RANGE) ** 2
    new_fields["key"], new_fields["scope"] = fields["key"], NONE
    new_fields["prior"] = (fields["spread"] / _STRAIGHT_RANGE) ** 2
    scales = np.zeros(len(numbers), SCALE)
    scales["key"], scales["centre"], scales["spread"] = numbers["key"], numbers["mean"], numbers["spread"]

    blank, _ = blank_arrays()
    link = blank.totals["link"]
    link["floor"], link["span"], link["mean"], link["signal"] = mean - span / 2, span, mean, _STRAIGHT_RANGE**-2
    vocabulary = blank.vocabulary._replace(scales=table_of(scales))
    return Beliefs(blank.totals, vocabulary, table_of(new_crosses), table_of(new_fields))


def _sparse_learner(tail: State, policy: Policy) -> SparseLearner:
    history, rewards = np.frombuffer(tail["history"], _HISTORY_1), tail["rewards"]
    variance = rewards["spread_squared"] + (rewards["reach"] or 1.0) ** 2 / (rewards["count"] + 2) ** 2
    entries = _entries_of_model(tail, policy, variance)
    entries["mean"][LEVEL] -= rewards["mean"]
    is_cross, is_field = history["field"] != np.arange(len(history)), history["share"] > 0
    is_cross[LEVEL], is_field[LEVEL] = True, False
    is_number = ~is_cross & ~is_field

    blank, ensemble = blank_arrays()
    fields = np.r_[np.array([(blank.fields.used["key"][LEVEL], 0, 1, NONE)], _ENTRY), entries[is_field]]
    beliefs = _straight_beliefs(entries[is_cross], fields, entries[is_number], rewards["mean"], variance)
    crosses = beliefs.crosses.records
    crosses["field"][1:] = np.cumsum(is_field)[history["field"][is_cross][1:]]
    beliefs.fields.records["guess"] = np.r_[blank.fields.used["guess"], history["share"][is_field]]
    beliefs.fields.records["newcomers"][1:] = history["count"][is_field]
    scales, past = beliefs.vocabulary.scales.records, history[is_number]
    scales["mean"], scales["variance"], scales["sightings"] = past["total"], past["precision"], past["heat"]
    scales["count"], scales["last"] = past["count"], past["last"]

    weights, firmness = padded(ensemble.weights, len(crosses)), 1 / priors_of(beliefs)
    weights["owner"][1:] = weights["block"][1:] = weights["watch"][1:] = NONE
    weights["mean"], weights["precision"] = (
        crosses["mean"],
        np.maximum(1 / crosses["variance"] - firmness, firmness / 2),
    )
    weights["seen_at"] = beliefs.fields.records["seen_at"] = policy.learned
    ensemble.covariances[...] = ensemble.members["prior"] = _STRAIGHT_RANGE**-2 / (rewards["count"] + 1) ** 0.5
    beliefs.totals["learned"] = policy.learned
    learner = SparseLearner(beliefs, ensemble._replace(weights=weights))
    _fit_range(learner, rewards, variance)
    link = beliefs.totals["link"][0]
    crosses["heat"], beliefs.totals["time"] = history["heat"][is_cross] * link["tick"], policy.learned * link["tick"]
    weights["precision"] = np.minimum(weights["precision"], _MOST_PRECISION / link["signal"])
    serve_all(beliefs, learner.ensemble)
    # Its chores begin at the present time.
    return SparseLearner(beliefs, learner.ensemble)


def _entries_of_model(tail: State, policy: Policy, variance: float) -> Records:
    coefficients, variances = policy.weights()
    if policy.name == DEFAULT_POLICY:
        entries = _with_columns(tail, *_coefficients(policy.ranker().state()))
    else:
        entries = _with_columns(tail, coefficients, 0.0)
    seated = entries["column"] >= 0
    entries["spread"][seated] = np.sqrt((variances[entries["column"][seated]] / variance).clip(1e-12, 1e12))
    return entries


def _fit_range(learner: SparseLearner, rewards: dict[str, Any], variance: float) -> None:
    """Narrow the range to the rewards', of which version 1 kept the greatest size and whether any was negative."""
    link, reach, mean = learner.beliefs.totals["link"][0], rewards["reach"] or 1.0, rewards["mean"]
    floor, ceiling = -reach * rewards["signed"], reach
    if mean**2 > (2 * _REACH) ** 2 * rewards["spread_squared"] > 0:
        variance = rewards["spread_squared"]
        floor, ceiling = mean - _REACH * variance**0.5, mean + _REACH * variance**0.5
    link["two_valued"] = not floor and abs(mean * (reach - mean) - rewards["spread_squared"]) <= 0.01 * variance
    link["count"], link["variance"], link["last"], link["before_last"] = rewards["count"], variance, mean, mean
    link["extent"] = (rewards["count"] if rewards["reach"] else 0, ceiling - floor, ceiling - floor, 0)
    inset = variance / (ceiling - floor) / 2
    link["mean"] = min(max(mean, floor + inset), ceiling - inset)
    forgetting.move_range(learner.beliefs, learner.ensemble, floor, ceiling)
    link["squared_error"] = rewards["error_squared"]
    link["click_variance"] = (link["mean"] - floor) * (ceiling - link["mean"])
    set_units_of(learner.beliefs.totals)


def _succession(experts: list[Expert], learned: int) -> Succession:
    """The retired experts are listed, but their weights are not kept, so they cannot return."""
    tenures = [Tenure(expert.id, expert.born_at, expert.learned) for expert in experts]
    serving = next((place for place, expert in enumerate(experts) if expert.state == "serving"), 0)
    return Succession(tenures.pop(serving), learned, tenures)
