"""The peers on the worlds. Each takes the visits and its settings, and returns its picks.

They are helped as a careful user would help them: numbers come standardised, and the group is a context feature.
"""

from collections import Counter
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from numpy.random import Generator
from vowpalwabbit import Workspace

from benchmarks.environments.worlds import Json, Visits
from denband.policies.policy import Floats
from denband.simulation.environments import Indices

COMMONEST_TAGS = 60
# LinUCB leaves out a category with more values than this.
WIDEST_CATEGORY = 50
TIE_BREAK = 1e-9


class Table(NamedTuple):
    """Objects as rows of standardised numbers, codes for text, and flags for the commonest tags."""

    values: Floats
    is_code: list[bool]


def thompson(visits: Visits, misses: float) -> Indices:
    """Textbook Thompson sampling, with a Beta(1, misses) prior for each id. It ignores features and context."""
    rng, arms = np.random.default_rng(0), _offered_ids(visits)
    counts = np.tile([misses, 1.0], (arms.max() + 1, 1))
    picks = []
    for offered, clicked in zip(arms, visits.clicked, strict=True):
        pick = int(rng.beta(counts[offered, 1], counts[offered, 0]).argmax())
        counts[offered[pick], int(clicked[pick])] += 1
        picks.append(pick)
    return np.array(picks)


def vowpal_wabbit(visits: Visits, options: str) -> Indices:
    """Action-dependent features, each crossed with the context."""
    rng, model = np.random.default_rng(0), Workspace(f"--cb_explore_adf -q ua -b 22 --quiet {options}")
    actions = [f"|a {line}" for line in _text_lines(_item_objects(visits))]
    picks = []
    for context, offer, clicked in zip(_text_lines(_contexts(visits)), visits.offers, visits.clicked, strict=True):
        shared, offered = f"shared |u {context}", [actions[place] for place in offer]
        chances = np.array(model.predict([shared, *offered]))
        pick = min(int(np.searchsorted(chances.cumsum(), rng.random() * chances.sum())), len(chances) - 1)
        offered[pick] = f"0:{-int(clicked[pick])}:{chances[pick]} {offered[pick]}"
        model.learn([shared, *offered])
        picks.append(pick)
    return np.array(picks)


def linucb(visits: Visits, width: float, ridge: float, discount: float) -> Indices:
    """Li, Chu, Langford and Schapire's disjoint model: one regression on the context for each id."""
    rng, arms, rows = np.random.default_rng(0), _offered_ids(visits), _one_hot(_table(_contexts(visits)))
    count, prior = arms.max() + 1, ridge * np.eye(rows.shape[1])
    grams, inverses = np.tile(prior, (count, 1, 1)), np.tile(prior / ridge**2, (count, 1, 1))
    moments = np.zeros((count, rows.shape[1]))
    picks = []
    for row, offered, clicked in zip(rows, arms, visits.clicked, strict=True):
        gains = inverses[offered] @ row
        bounds = (gains * moments[offered]).sum(axis=1) + width * np.sqrt(gains @ row)
        pick = int((bounds + TIE_BREAK * rng.random(len(bounds))).argmax())
        arm = offered[pick]
        moments[arm] = discount * moments[arm] + clicked[pick] * row
        if discount == 1:
            inverses[arm] -= np.outer(gains[pick], gains[pick]) / (1 + gains[pick] @ row)
        else:
            grams[arm] = discount * grams[arm] + (1 - discount) * prior + np.outer(row, row)
            inverses[arm] = np.linalg.inv(grams[arm])
        picks.append(pick)
    return np.array(picks)


def boosted_trees(visits: Visits, greed: float, leaves: int, leaf_size: int, memory: int = 10**9) -> Indices:
    """LightGBM under SquareCB, refitted on the last `memory` visits each time that the log grows by 8% or by 500."""
    rng, contexts, items = np.random.default_rng(0), _table(_contexts(visits)), _table(_item_objects(visits))
    codes = np.flatnonzero(contexts.is_code + items.is_code).tolist()
    total, offered = visits.offers.shape
    # The first few picks stay random.
    picks, done = rng.integers(offered, size=total), 5 * offered
    while done < total:
        past = np.arange(max(0, done - memory), done)
        shown = np.hstack([contexts.values[past], items.values[visits.offers[past, picks[past]]]])
        log = lightgbm.Dataset(shown, visits.clicked[past, picks[past]].astype(float), categorical_feature=codes)
        model = lightgbm.train(_tree_settings(leaves, leaf_size), log, num_boost_round=60)

        coming = np.arange(done, min(total, done + min(500, 1 + done * 8 // 100)))
        rows = np.hstack([contexts.values[coming].repeat(offered, axis=0), items.values[visits.offers[coming].ravel()]])
        means = model.predict(rows, num_threads=1).reshape(-1, offered)
        picks[coming] = _square_cb(rng, means, gamma=greed * np.sqrt(offered * done))
        done += len(coming)
    return picks


def _tree_settings(leaves: int, leaf_size: int) -> Json:
    return {
        "objective": "l2",
        "num_leaves": leaves,
        "learning_rate": 0.15 if leaf_size < 20 else 0.06,
        "min_data_in_leaf": leaf_size,
        "min_data_per_group": leaf_size,
        "cat_smooth": leaf_size,
        "min_data_in_bin": 1,
        "max_bin": 63,
        "num_threads": 1,
        "verbose": -1,
    }


def _square_cb(rng: Generator, means: Floats, gamma: float) -> Indices:
    """Foster and Rakhlin's exploration: an arm's chance falls with its gap to the best, which gets the rest."""
    visits, offered = means.shape
    best = (means + TIE_BREAK * rng.random(means.shape)).argmax(axis=1)
    chances = 1 / (offered + gamma * (means.max(axis=1, keepdims=True) - means))
    chances[np.arange(visits), best] += 1 - chances.sum(axis=1)
    return (chances.cumsum(axis=1) < rng.random((visits, 1))).sum(axis=1).clip(max=offered - 1)


def _contexts(visits: Visits) -> list[Json]:
    if len(set(visits.groups)) == 1:
        return visits.contexts
    return [context | {"group": group} for context, group in zip(visits.contexts, visits.groups, strict=True)]


def _item_objects(visits: Visits) -> list[Json]:
    return [{"id": item["id"], **item.get("features", {})} for item in visits.pool]


def _offered_ids(visits: Visits) -> Indices:
    """The offers, with one number for each id, which may have several places in the pool."""
    return _codes([item["id"] for item in visits.pool])[visits.offers]


def _codes(values: list[Any]) -> Indices:
    return np.unique_inverse([str(value) for value in values]).inverse_indices


def _standardised(values: list[float | None]) -> Floats:
    numbers = np.array(values, float)
    return np.nan_to_num((numbers - np.nanmean(numbers)) / (np.nanstd(numbers) or 1))


def _table(objects: list[Json]) -> Table:
    columns, is_code = [], []
    for name in dict.fromkeys(name for each in objects for name in each):
        values = [each.get(name) for each in objects]
        example = next(value for value in values if value is not None)
        if isinstance(example, list):
            common = Counter(tag for tags in values for tag in tags).most_common(COMMONEST_TAGS)
            added = [[tag in tags for tags in values] for tag, _ in common]
        else:
            added = [_codes(values) if isinstance(example, str) else _standardised(values)]
        columns += added
        is_code += [isinstance(example, str)] * len(added)
    return Table(np.array(columns, float).reshape(len(columns), len(objects)).T, is_code)


def _one_hot(table: Table) -> Floats:
    parts = [np.ones((len(table.values), 1))]
    for column, is_code in zip(table.values.T, table.is_code, strict=True):
        if not is_code:
            parts.append(column[:, None])
        elif column.max() < WIDEST_CATEGORY:
            parts.append(np.eye(int(column.max()) + 1)[column.astype(int)])
    return np.hstack(parts)


def _text_lines(objects: list[Json]) -> list[str]:
    """Each object's features in Vowpal Wabbit's text format."""
    numeric = [name for name, value in objects[0].items() if isinstance(value, int | float)]
    numbers = {name: _standardised([each.get(name) for each in objects]) for name in numeric}
    lines = []
    for row, each in enumerate(objects):
        words = []
        for name, value in each.items():
            if name in numbers:
                words.append(f"{name}:{numbers[name][row]:.4f}")
            else:
                tags = value if isinstance(value, list) else [value]
                words += [f"{name}={tag}".replace(" ", "_").replace(":", "_") for tag in tags]
        lines.append(" ".join(words))
    return lines


PEERS = {
    "thompson": (thompson, [{"misses": 1}, {"misses": 30}]),
    "vowpal-wabbit": (
        vowpal_wabbit,
        [
            {"options": "--epsilon 0.05"},
            {"options": "--squarecb --gamma_scale 10 -l 0.5"},
            {"options": "--squarecb --gamma_scale 100 -l 0.1"},
            {"options": "--squarecb --gamma_scale 100 -l 0.02"},
        ],
    ),
    "linucb": (
        linucb,
        [
            {"width": 0.2, "ridge": 1, "discount": 1},
            {"width": 1, "ridge": 1, "discount": 1},
            {"width": 0.3, "ridge": 30, "discount": 1},
            {"width": 0.5, "ridge": 1, "discount": 0.99},
            {"width": 0.2, "ridge": 0.1, "discount": 0.95},
        ],
    ),
    "boosted-trees": (
        boosted_trees,
        [
            {"greed": 3, "leaves": 31, "leaf_size": 3, "memory": 6_000},
            {"greed": 30, "leaves": 31, "leaf_size": 3},
            {"greed": 30, "leaves": 8, "leaf_size": 40},
        ],
    ),
}
