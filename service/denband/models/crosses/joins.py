"""Joins: two to four of the context's features taken as one category, for those that matter only together."""

import numpy as np

from denband.compiled import inlined, kernel
from denband.features.keys import mix
from denband.features.terms import NUMBER, Terms
from denband.models.crosses.factors import JOIN, put
from denband.models.crosses.table import Record, Records, record_type

MOST_JOINS = 16
MOST_MEMBERS = 4
JOIN_SHARE = 0.3

# Its members are features, each read as one kind of term. A number takes part by whether it lies above its cut.
JOINED = record_type(
    key="<u8",
    born="<f8",
    size="<i8",
    features=("<u4", (MOST_MEMBERS,)),
    kinds=("<u4", (MOST_MEMBERS,)),
    cuts=("<f4", (MOST_MEMBERS,)),
)


@kernel
def join_factors(context: Terms, joins: Records, out: Records, count: int) -> int:
    """One factor for each join of which the context has at least two members."""
    for place in range(len(joins)):
        join = joins[place]
        cell, present = join.key, 0
        for member in range(join.size):
            at = _member_term(context, join, member)
            present += at > 0
            is_cut = at and context[at].kind == NUMBER
            cell = mix(cell, np.uint64(context[at].value > join.cuts[member]) if is_cut else context[at].key)
        if present > 1:
            count = put(out, count, cell, join.key, JOIN, JOIN_SHARE, 1.0, 0, place)
    return count


@inlined
def _member_term(context: Terms, join: Record, member: int) -> int:
    """The opening term stands for one that is absent."""
    for at in range(1, len(context)):
        if context[at].feature == join.features[member] and context[at].kind == join.kinds[member]:
            return at
    return 0
