"""Each arm's expected reward and upper confidence bound."""

from math import exp, sqrt

import numpy as np

from denband.compiled import entry, inlined
from denband.features.keys import Keys, mix
from denband.features.terms import PLAIN_LIST, Numbers, Terms
from denband.models.crosses.crossing import (
    arm_factors,
    context_factors,
    label_slots,
    object_at,
    standardise_all,
    stride_for,
    turn,
)
from denband.models.crosses.factors import CONSTANT, COORDINATE, FACTOR, IDENTITY, PRODUCT
from denband.models.crosses.matches import index_labels
from denband.models.crosses.scales import standardise
from denband.models.crosses.table import Records
from denband.models.sparse.layout import Beliefs
from denband.models.sparse.link import damping, reward_at, span_of
from denband.models.sparse.summing import (
    BLANK,
    MEETING,
    REMEMBERED_KINDS,
    SEAT,
    SUMMARY,
    Work,
    summarise,
    weigh_partners,
)
from denband.policies.policy import Floats

_REMEMBERED_LABELS = 1_024


@entry
def score_arms(
    terms: Terms, numbers: Numbers, ids: Keys, beliefs: Beliefs, lifts: Floats, listed: bool, rows: Floats
) -> Floats:
    """Three rows: the bounds, the means, and the means from only what is in a policy's `rows`.

    If there are `lifts`, each is added to an arm's bound, in log odds. If there are `rows`, crosses with columns are
    added to them, and their doubt is left out. `listed` says that plain lists are in the rows already.
    """
    totals, vocabulary = beliefs.totals[0], beliefs.vocabulary
    context_terms, taken, room = object_at(terms, 0)
    partners = np.empty(room, FACTOR)
    partners = partners[: context_factors(terms[:context_terms], numbers, vocabulary, partners)]
    standardise_all(partners, vocabulary.scales)
    labels = np.zeros(label_slots(context_terms), np.int32)
    index_labels(terms[:context_terms], labels)

    at, room = context_terms, 0
    while at < len(terms):
        at, _, needed = object_at(terms, at)
        room = max(room, needed)
    factors, summaries = np.empty(room, FACTOR), np.zeros(room + _REMEMBERED_LABELS, SUMMARY)
    seats = np.empty((len(summaries), min(len(partners), rows.shape[1])), SEAT)
    blanks, meetings = np.zeros(REMEMBERED_KINDS, BLANK), np.empty((REMEMBERED_KINDS, len(partners)), MEETING)
    horizons, relevances, likely = np.empty(len(partners)), np.empty(len(partners)), np.empty(len(partners), np.int64)
    work = Work(partners, horizons, relevances, summaries, seats, blanks, meetings, likely, listed, len(ids))
    weigh_partners(beliefs, work)

    scored, at = np.empty((3, len(ids))), context_terms
    for arm in range(len(ids)):
        end, length, _ = object_at(terms, at)
        count = arm_factors(
            terms, at, end, numbers, taken, ids[arm], context_terms, labels, vocabulary.samples, factors
        )
        is_list = terms[at].kind == PLAIN_LIST
        at, taken = end, taken + length
        mean, optimism, in_row = _sum_crosses(factors[:count], is_list, beliefs, work, rows, arm)
        scored[0, arm] = reward_at(totals.link, mean + sqrt(optimism) + (lifts[arm] if len(lifts) else 0.0))
        scored[1, arm] = reward_at(totals.link, mean)
        scored[2, arm] = reward_at(totals.link, in_row) if len(rows) else 0.0
    return scored


@entry
def rewards_at(log_odds: Floats, totals: Records) -> Floats:
    rewards = np.empty(len(log_odds))
    for place in range(len(rewards)):
        rewards[place] = reward_at(totals[0].link, log_odds[place])
    return rewards


@entry
def shifted(means: Floats, shift: float, totals: Records) -> Floats:
    """Expected rewards after a shift in their log odds."""
    link, moved = totals[0].link, np.empty(len(means))
    odds = exp(damping(link.doubt) * shift)
    for place in range(len(means)):
        share = min(max((means[place] - link.floor) / span_of(link), 0.0), 1.0)
        moved[place] = link.floor + span_of(link) * share * odds / (1 + share * (odds - 1))
    return moved


@inlined
def _sum_crosses(
    factors: Records, is_list: bool, beliefs: Beliefs, work: Work, rows: Floats, arm: int
) -> tuple[float, float, float]:
    """An arm's log odds, the square of its bonus, and the part of its log odds that is in its row."""
    mean = optimism = in_row = 0.0
    stride = stride_for(len(factors), len(work.partners))
    for place in range(len(factors)):
        factor = factors[place]
        first, step = turn(factor, place, stride, len(work.partners))
        # Arms have most factors in common, so summaries are kept: of numbers by place, and of labels by key.
        # No id comes twice, so it takes no label's slot.
        is_number = factor.role >= PRODUCT
        is_by_place = is_number or factor.role == IDENTITY
        slot = _REMEMBERED_LABELS + place if is_by_place else int(np.int64(factor.key)) % _REMEMBERED_LABELS
        summary, key = work.summaries[slot], factor.key if step == 1 else mix(mix(factor.key, first), step)
        if summary.key != key:
            summary.key = key
            summarise(factor, first, step, work.listed and is_list and factor.role >= COORDINATE, beliefs, work, slot)
        value: float = np.float64(factor.value)
        if is_number:
            value = standardise(value, summary.centre, summary.spread)
        mean += value * summary.mean
        in_row += value * summary.in_row
        for seat in range(summary.seated):
            rows[arm, work.seats[slot, seat].column] += value * work.seats[slot, seat].value
        # Doubt that all arms share ranks none of them.
        if factor.role != CONSTANT:
            optimism += value**2 * summary.optimism
    return mean, optimism, in_row
