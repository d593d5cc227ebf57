"""The search for joins: those that explain least are replaced, a few at a time, by others drawn from the context."""

from itertools import combinations
from math import comb
from random import Random

import numpy as np

from denband.features.keys import mix
from denband.features.terms import CATEGORY, CODE, NUMBER, Terms
from denband.models.crosses.joins import JOINED, MOST_JOINS, MOST_MEMBERS
from denband.models.crosses.table import Records, padded
from denband.models.sparse.layout import CONTEXT_EFFECT, Beliefs
from denband.models.sparse.priors import priors_of

# A category with more values would make a join's cells too many to learn. A number with more takes part by a cut.
MOST_VALUES = 32
MOST_CODES = 7
# A number is not cut before this many of its values are known.
LEAST_SAMPLE = 8
# A join is judged after this much time and this share of the group's, and this many are replaced at once.
TRIAL = 50.0
TRIAL_SHARE = 0.1
REPLACED = 3
# One whose weights have a Bayes factor of this many nats is never replaced.
PROVEN = 10.0

# A member is a feature, the kind of term that it is read as, and for a number the values among which to cut.
Member = tuple[int, int, list[float]]


def revised_joins(context: Terms, beliefs: Beliefs) -> Records:
    joins, now = beliefs.vocabulary.joins, float(beliefs.totals["time"][0])
    if len(context) < 3:
        return joins
    members, too_varied = _members(context, beliefs)
    # More joins than there are sets of members would only repeat each other.
    most = min(2 ** len(members) - len(members) - 1, MOST_JOINS)
    kept = joins[_are_kept(beliefs, most, now) & ~np.isin(joins["features"], too_varied).any(1)]
    known = set(kept["key"].tolist())
    born = dict(zip(joins["key"].tolist(), joins["born"].tolist(), strict=True))
    rng, added = Random(int(beliefs.totals["learned"][0])), []
    for chosen in _draw(members, rng) if len(known) < most else []:
        if len(known) == most:
            break
        join = _join(chosen, rng)
        if (key := int(join["key"])) not in known:
            known.add(key)
            join["born"] = born.get(key, now)
            added.append(join)
    revised = padded(joins[:0], len(known))
    for place, join in enumerate([*kept, *added]):
        revised[place] = join
    return revised


def _members(context: Terms, beliefs: Beliefs) -> tuple[list[Member], list[int]]:
    """The features that may be joined, and those that have turned out to have too many values."""
    fields, samples = beliefs.fields.used, beliefs.vocabulary.samples.used
    of_context = fields[fields["kind"] == CONTEXT_EFFECT]
    value_counts = dict(zip((~of_context["partner"]).tolist(), of_context["newcomers"].tolist(), strict=True))
    sample_of = {key: place for place, key in enumerate((~samples["key"]).tolist())}
    has_seen_codes = beliefs.totals["learned"][0] > 2 * MOST_CODES
    members: dict[int, Member] = {}
    too_varied = []
    for key, field, kind, feature, label, _ in context[1:].tolist():
        values = value_counts.get(field, 0)
        if kind == NUMBER and key in sample_of and (sample := samples[sample_of[key]])["count"] >= LEAST_SAMPLE:
            count = int(sample["count"])
            members[feature] = feature, kind, sample["values"][count // 5 : count - count // 5].tolist()
        elif kind == CATEGORY and label and values > MOST_VALUES:
            too_varied.append(feature)
        # Flags have no label, and share one field.
        elif (kind == CATEGORY and (values > 1 or not label)) or (
            kind == CODE and 1 < values <= MOST_CODES and has_seen_codes
        ):
            members[feature] = feature, kind, []
    return list(members.values()), too_varied


def _are_kept(beliefs: Beliefs, most: int, now: float) -> Records:
    joins = beliefs.vocabulary.joins
    kept = np.ones(len(joins), bool)
    tried = np.flatnonzero(now - joins["born"] > TRIAL + TRIAL_SHARE * now)
    if len(joins) < most or len(tried) <= max(most - REPLACED, 0):
        return kept
    crosses, fields = beliefs.crosses.used, beliefs.fields.used
    # The Savage-Dickey ratio: how much less likely a weight of zero has become.
    nats = (crosses["mean"] ** 2 / crosses["variance"] + np.log(crosses["variance"] / priors_of(beliefs))) / 2
    by_field = np.bincount(crosses["field"], nats, len(fields)) * fields["ranks"]
    evidence = np.array([by_field[fields["partner"] == ~key].sum() for key in joins["key"][tried].astype(np.uint32)])
    weakest = np.argsort(evidence, kind="stable")[:REPLACED]
    kept[tried[weakest[evidence[weakest] < PROVEN]]] = False
    return kept


def _draw(members: list[Member], rng: Random) -> list[tuple[Member, ...]]:
    """Sets of members in random order, with every size equally likely. Among few members, none is left out."""
    drawn: list[tuple[float, tuple[Member, ...]]] = []
    for size in range(2, min(len(members), MOST_MEMBERS) + 1):
        if comb(len(members), size) <= 2 * MOST_JOINS:
            sets = list(combinations(members, size))
            rng.shuffle(sets)
        else:
            sets = [tuple(rng.sample(members, size)) for _ in range(MOST_JOINS)]
        drawn += [(place + rng.random(), chosen) for place, chosen in enumerate(sets)]
    return [chosen for _, chosen in sorted(drawn, key=lambda each: each[0])]


def _join(members: tuple[Member, ...], rng: Random) -> np.void:
    join: np.void = np.zeros(1, JOINED)[0]
    key = len(members)
    for place, (feature, kind, values) in enumerate(sorted(members)):
        join["features"][place], join["kinds"][place] = feature, kind
        join["cuts"][place] = rng.choice(values) if values else 0
        key = int(mix(np.uint64(key), np.uint64(feature + kind) << np.uint64(32) | join["cuts"].view(np.uint32)[place]))
    join["key"], join["size"] = key, len(members)
    return join
