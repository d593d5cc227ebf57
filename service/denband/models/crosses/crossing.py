"""An arm's factors times the context's, which are their *partners*. Each product, a cross, has a weight."""

import numpy as np

from denband.compiled import inlined, kernel
from denband.features.keys import mix
from denband.features.terms import OBJECT, PLAIN_LIST, Numbers, Terms
from denband.limits import ALWAYS_CROSSED, CROSSES
from denband.models.crosses.factors import (
    CONSTANT,
    CONSTANT_KEY,
    IDENTITY,
    IDENTITY_FIELD,
    JOIN,
    KNOT,
    LONG_COORDINATE,
    MATCH,
    PRODUCT,
    SCALAR,
    SKETCHED,
    SLOT,
    Vocabulary,
    feature_factors,
    list_length,
    most_factors,
    put,
    share_out,
)
from denband.models.crosses.joins import MOST_JOINS, join_factors
from denband.models.crosses.matches import MOST_MATCHES, MOST_PRODUCTS, Labels, match_factors, product_factors
from denband.models.crosses.scales import standardise
from denband.models.crosses.table import Record, Records, Table, find


@kernel
def object_at(terms: Terms, start: int) -> tuple[int, int, int]:
    """Where the context or the arm that opens here ends, how many numbers it has, and the most factors it can have."""
    end, numbers, factors = start, 0, 2 + max(MOST_JOINS, MOST_MATCHES)
    while end == start or (end < len(terms) and terms[end].kind > PLAIN_LIST):
        numbers += list_length(terms[end])
        factors += most_factors(terms[end])
        end += 1
    return end, numbers, factors + (MOST_PRODUCTS if numbers else 0)


@kernel
def label_slots(context_terms: int) -> int:
    slots = 4
    while slots < 4 * context_terms:
        slots *= 2
    return slots


@kernel
def context_factors(context: Terms, numbers: Numbers, vocabulary: Vocabulary, out: Records) -> int:
    """The constant, whose crosses are an arm's own effects, and then the context. Returns how many."""
    count = put(out, 0, CONSTANT_KEY, CONSTANT_KEY, CONSTANT, 1.0, 1.0, 0, 0)
    count = feature_factors(context, 0, len(context), numbers, vocabulary.samples, out, count)
    count = join_factors(context, vocabulary.joins, out, count)
    share_out(out[1:count])
    for factor in out[1:count]:
        factor.key, factor.field = ~factor.key, ~factor.field
    return count


@kernel
def arm_factors(
    terms: Terms,
    start: int,
    end: int,
    numbers: Numbers,
    taken: int,
    identity: np.uint64,
    context_terms: int,
    labels: Labels,
    samples: Table,
    out: Records,
) -> int:
    """The constant, the id unless the arm is a plain list, and its features. Its numbers begin at `taken`."""
    count, first = put(out, 0, CONSTANT_KEY, CONSTANT_KEY, CONSTANT, 1.0, 1.0, start, 0), start
    if terms[start].kind == OBJECT:
        count, first = put(out, count, identity, IDENTITY_FIELD, IDENTITY, 1.0, 1.0, start, 0), start + 1
    count = feature_factors(terms, start, end, numbers[taken:], samples, out, count)
    share_out(out[1:count])
    if context_terms > 1:
        count = product_factors(terms, first, end, numbers, taken, context_terms, out, count)
        if first > start:
            count = match_factors(terms, start, end, identity, labels, out, count)
    return count


@inlined
def scale_of(factor: Record, scales: Table) -> tuple[float, float]:
    """A number's centre and spread. With no spread, all that counts is whether it is there."""
    scale = find(scales, factor.key)
    if scale < 0:
        return 0.0, 0.0
    return np.float64(scales.records[scale].centre), np.float64(scales.records[scale].spread)


@kernel
def standardise_all(factors: Records, scales: Table) -> None:
    for factor in factors:
        if factor.role >= PRODUCT:
            centre, spread = scale_of(factor, scales)
            factor.value = standardise(np.float64(factor.value), centre, spread)


@inlined
def stride_for(factors: int, partners: int) -> int:
    """1, unless arm and context are both so wide that the arm's factors must share the context out among them."""
    met = max(ALWAYS_CROSSED, CROSSES // factors)
    return (partners + met - 1) // met


@inlined
def turn(factor: Record, place: int, stride: int, partners: int) -> tuple[int, int]:
    """The start and step of the partners that a factor meets. The start, 0 or less, stands for the constant.

    The arm's constant and id meet them all. Its other factors take turns, so that no partner is left out.
    """
    if factor.role == MATCH or factor.role == SLOT:
        return 0, partners
    return (0, 1) if factor.role <= IDENTITY else (-(place % stride), stride)


@inlined
def is_crossed(factor: Record, partner: Record) -> bool:
    """Two long lists meet through their sketches alone, and a number meets a join through its rank alone."""
    is_left_to_sketch = factor.role == LONG_COORDINATE and partner.role == SKETCHED
    is_left_to_rank = partner.role == JOIN and (factor.role == KNOT or factor.role == SCALAR)
    return bool(partner.value != 0 and not (is_left_to_sketch or is_left_to_rank))


@inlined
def field_key(factor: Record, partner: Record) -> np.uint64:
    return mix(~np.uint64(factor.field), np.uint64(partner.field))
