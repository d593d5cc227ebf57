"""Runs the compiled code that taught models need, without any code that learns."""

from collections.abc import Iterator

from denband.models.combined.scorer import CombinedScorer
from denband.models.dense.columns import Columns
from denband.models.model import Scorer
from denband.models.sparse.learner import SparseLearner
from denband.models.sparse.link import set_units_of
from denband.models.sparse.scorer import SparseScorer
from denband.policies.registry import DEFAULT_POLICY, POLICY_NAMES, policy_named


def untaught_scorers(list_length: int) -> Iterator[Scorer]:
    """One for each policy, for ids, named features, and plain lists of this length."""
    sparse = SparseScorer(SparseLearner.blank().beliefs, shifts=[0.0], shuffle=1.0)
    for name in POLICY_NAMES:
        policy = policy_named(name)
        columns = Columns(list_length, 0, list_length) if policy.contextual else Columns(1)
        ranker = policy(columns.width).ranker()
        yield CombinedScorer(name, ranker, policy.contextual, name != DEFAULT_POLICY, columns, None, sparse)


def run_upgrading_code() -> None:
    """What only the upgrade of a stored model calls."""
    set_units_of(SparseLearner.blank().beliefs.totals)
