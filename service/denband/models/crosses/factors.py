"""Terms to factors: the single numbers that get crossed.

A category gives one factor. A number gives its standard score, its rank, and the two knots of a curve between which
the rank lies. A list gives one for each coordinate. Two features can also give a factor together.
"""

from hashlib import shake_128
from typing import NamedTuple

import numpy as np

from denband.compiled import inlined, kernel
from denband.features.keys import mix
from denband.features.terms import CATEGORY, LIST, NUMBER, OBJECT, PLAIN_LIST, TAG, Numbers, Terms
from denband.limits import LIST_LENGTH
from denband.models.crosses.scales import place_in_range, rank
from denband.models.crosses.table import Record, Records, Table, find, record_type

# `share` is a first guess at how much of the reward's variance the factor explains. `term` and `part` lead to its name.
FACTOR = record_type(key="u8", field="u4", role="u4", share="f4", value="f4", term="i4", part="i4")
# A MATCH or a SLOT meets no context. The roles from RANK on may be negative, and those from PRODUCT on are in the
# caller's units until they are standardised.
CONSTANT, IDENTITY, LABEL, JOIN, MATCH, SLOT, KNOT = range(7)
RANK, PRODUCT, SKETCHED, SCALAR, COORDINATE, LONG_COORDINATE = range(7, 13)
CONSTANT_KEY = np.uint64(1)
IDENTITY_FIELD = np.uint64(2)
SLOT_FIELD = np.uint64(3)

KNOTS = 6
# How far an arm's knots are spread evenly over a number's range, instead of by rank.
EVENNESS = 0.25
# A longer list is also folded into this many sums, which stand in for it where it is too wide to use whole.
SKETCH = 16
# A list has as much share as this many other features.
LIST_SHARE = 3.0

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_SIGNS = np.unpackbits(np.frombuffer(shake_128(b"sketch").digest(LIST_LENGTH // 8), np.uint8)) * np.float32(2) - 1


class Vocabulary(NamedTuple):
    """What has been learned about features, by which terms become factors."""

    scales: Table
    samples: Table
    joins: Records


@inlined
def put(
    out: Records,
    count: int,
    key: np.uint64,
    field: np.uint64,
    role: int,
    share: float,
    value: float,
    term: int,
    part: int,
) -> int:
    factor = out[count]
    factor.key, factor.field, factor.role, factor.share = key, field, role, share
    factor.value, factor.term, factor.part = value, term, part
    return count + 1


@inlined
def list_length(term: Record) -> int:
    return int(term.value) if term.kind == LIST or term.kind == PLAIN_LIST else 0


@inlined
def most_factors(term: Record) -> int:
    length = list_length(term)
    return length + SKETCH if length else 4 if term.kind == NUMBER else 1


@kernel
def feature_factors(
    terms: Terms, start: int, end: int, numbers: Numbers, samples: Table, out: Records, count: int
) -> int:
    """Add the factors of an object's terms, whose lists begin `numbers`. A context's long lists give sketches alone."""
    taken, tags, in_context = 0, 1, not start
    start += terms[start].kind == OBJECT
    for at in range(start, end):
        term = terms[at]
        if term.kind == TAG and (at == start or terms[at - 1].field != term.field):
            tags = _run_length(terms, at, end)
        if term.kind >= CATEGORY:
            share = 1 / (tags * term.value**2) if term.kind == TAG else 1.0 if term.kind == CATEGORY else 0.25
            count = put(out, count, term.key, np.uint64(term.field), LABEL, share, term.value, at, 0)
        elif term.kind == NUMBER:
            count = _number_factors(term, at, in_context, samples, out, count)
        else:
            count = _list_factors(term, at, numbers[taken:], not in_context, out, count)
            taken += list_length(term)
    return count


@inlined
def _run_length(terms: Terms, start: int, end: int) -> int:
    at = start
    while at < end and terms[at].field == terms[start].field:
        at += 1
    return at - start


@inlined
def _number_factors(term: Record, at: int, in_context: bool, samples: Table, out: Records, count: int) -> int:
    field = np.uint64(term.field)
    count = put(out, count, term.key, field, SCALAR, 0.25, term.value, at, 0)
    sample = find(samples, ~term.key if in_context else term.key)
    if sample < 0 or samples.records[sample].count < 2:
        return count
    ranked = rank(samples.records[sample], term.value)
    if not in_context:
        # An arm's numbers are sampled from those shown, which are often the extremes, and ranks would miss the middle.
        ranked += EVENNESS * (place_in_range(samples.records[sample], term.value) - ranked)
    count = put(out, count, mix(term.key, KNOTS), field + np.uint64(1), RANK, 0.35, (ranked - 0.5) * 12**0.5, at, 0)
    position = ranked * (KNOTS - 1)
    below = min(int(position), KNOTS - 2)
    for knot in (below, below + 1):
        count = put(
            out, count, mix(term.key, knot), field + np.uint64(2), KNOT, 0.5, 1 - abs(position - knot), at, knot
        )
    return count


@inlined
def _list_factors(term: Record, at: int, numbers: Numbers, whole: bool, out: Records, count: int) -> int:
    length, field = list_length(term), np.uint64(term.field)
    if whole or length <= SKETCH:
        share, role = min(LIST_SHARE / length, 1.0), COORDINATE if length <= SKETCH else LONG_COORDINATE
        for part in range(length):
            key = term.key + _STRIDE * np.uint64(part)
            count = put(out, count, key, field, role, share, numbers[part], at, part)
    if length > SKETCH:
        for part in range(SKETCH):
            total = np.float32(0)
            for place in range(part, length, SKETCH):
                total += _SIGNS[place] * numbers[place]
            key = term.key + _STRIDE * np.uint64(length + part)
            count = put(out, count, key, field + _STRIDE, SKETCHED, LIST_SHARE / SKETCH, float(total), at, part)
    return count


@kernel
def share_out(factors: Records) -> None:
    """Many features together are expected to explain more than one, but not in proportion."""
    total = 0.0
    for factor in factors:
        total += factor.share * (factor.value**2 if factor.role == LABEL else 0.5 if factor.role == KNOT else 1.0)
    scale = max(total, 1.0) ** -0.5
    for factor in factors:
        factor.share *= scale
