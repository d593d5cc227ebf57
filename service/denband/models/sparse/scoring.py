"""Each arm's expected reward and upper confidence bound.

Doubt is worth resolving as far as there is time to profit by it. A cross's *horizon* is the time that its partner is
likely still to have, for each arm that shares it. An arm factor's *doubt* is the sum of its crosses' variances, each
times its partner's *relevance*, which is less for a rarer one. Its *stake* is the same sum weighted by the horizons.
"""

from math import exp, log1p, sqrt
from typing import NamedTuple

import numpy as np

from denband.compiled import entry, inlined
from denband.features.keys import Keys, mix
from denband.features.terms import PLAIN_LIST, Numbers, Terms
from denband.models.crosses.crossing import (
    arm_factors,
    context_factors,
    field_key,
    is_crossed,
    label_slots,
    object_at,
    scale_of,
    standardise_all,
    stride_for,
    turn,
)
from denband.models.crosses.factors import CONSTANT, CONSTANT_KEY, COORDINATE, FACTOR, IDENTITY, PRODUCT
from denband.models.crosses.matches import index_labels
from denband.models.crosses.scales import standardise
from denband.models.crosses.table import Record, Records, find, record_type
from denband.models.sparse import tuning
from denband.models.sparse.layout import LEVEL, NONE, Beliefs
from denband.models.sparse.link import damping, reward_at, span_of
from denband.models.sparse.priors import first_prior
from denband.policies.policy import Floats

# One arm factor's crosses, summed over the context. `optimism` is what they add to the square of an arm's bonus.
# `in_row` is the part of the mean that a policy's row accounts for, and `seated` counts the crosses with columns.
_SUMMARY = record_type(key="u8", mean="f8", optimism="f8", in_row="f8", seated="i8", centre="f8", spread="f8")
_SEAT = record_type(column="i8", value="f8")
_REMEMBERED_LABELS = 1_024


class _Work(NamedTuple):
    """What all the arms of one request share."""

    partners: Records
    horizons: Floats
    relevances: Floats
    summaries: Records
    seats: Records  # (summaries, most columns) of _SEAT
    listed: bool
    arms: int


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
    factors, summaries = np.empty(room, FACTOR), np.zeros(room + _REMEMBERED_LABELS, _SUMMARY)
    seats = np.empty((len(summaries), min(len(partners), rows.shape[1])), _SEAT)
    work = _Work(partners, np.empty(len(partners)), np.empty(len(partners)), summaries, seats, listed, len(ids))
    _weigh_partners(beliefs, work)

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
def _weigh_partners(beliefs: Beliefs, work: _Work) -> None:
    crosses, time = beliefs.crosses.records, beliefs.totals[0].time
    for place in range(len(work.partners)):
        own = find(beliefs.crosses, mix(CONSTANT_KEY, work.partners[place].key))
        heat = 0.0 if own == NONE else crosses[own].heat
        work.horizons[place] = heat * (1 + tuning.LEAST_HORIZON / (time + 1)) / work.arms
        work.relevances[place] = min((heat + 1) / (crosses[LEVEL].heat + 1), 1.0) ** tuning.RELEVANCE


@inlined
def _sum_crosses(
    factors: Records, is_list: bool, beliefs: Beliefs, work: _Work, rows: Floats, arm: int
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
            _summarise(factor, first, step, work.listed and is_list and factor.role >= COORDINATE, beliefs, work, slot)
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


@inlined
def _summarise(factor: Record, first: int, step: int, listed: bool, beliefs: Beliefs, work: _Work, slot: int) -> None:
    summary, partners = work.summaries[slot], work.partners
    mean = doubt = stake = in_row = 0.0
    seated = 0
    for other in range(first, len(partners), step):
        place = max(other, 0)
        partner = partners[place]
        if not is_crossed(factor, partner):
            continue
        cross, is_in_row = find(beliefs.crosses, mix(factor.key, partner.key)), listed and not place
        if cross == NONE:
            variance = _prior(factor, partner, beliefs)
        else:
            belief = beliefs.crosses.records[cross]
            if belief.column != NONE and seated < work.seats.shape[1]:
                seat, seated, is_in_row = work.seats[slot, seated], seated + 1, True
                seat.column, seat.value = belief.column, partner.value
            mean += partner.value * belief.mean
            in_row += partner.value * belief.mean * is_in_row
            variance = belief.variance
        if not is_in_row:
            variance *= partner.value**2 * work.relevances[place]
            doubt += variance
            stake += variance * work.horizons[place]
    summary.mean, summary.in_row, summary.seated = mean, in_row, seated
    summary.optimism = _optimism(doubt, stake * _share_on_offer(factor, beliefs, work), beliefs.totals[0].link.signal)
    if factor.role >= PRODUCT:
        summary.centre, summary.spread = scale_of(factor, beliefs.vocabulary.scales)


@inlined
def _optimism(doubt: float, stake: float, signal: float) -> float:
    """The bound keeps growing with the horizon, so that no arm is shut out for good."""
    by_horizon = tuning.LEAST_WIDTH + tuning.WIDTH * log1p(stake / (doubt + 1e-300))
    return doubt * (by_horizon + tuning.GROWTH * log1p(tuning.STAKE_SCALE * stake / signal))


@inlined
def _prior(factor: Record, partner: Record, beliefs: Beliefs) -> float:
    field = find(beliefs.fields, field_key(factor, partner))
    if field >= 0:
        return float(beliefs.fields.records[field].prior)
    return first_prior(factor, partner, beliefs.totals[0])


@inlined
def _share_on_offer(factor: Record, beliefs: Beliefs, work: _Work) -> float:
    """About what share of pages offer this factor, judged by how often it is shown and how many rivals it has."""
    crosses = beliefs.crosses.records
    own = find(beliefs.crosses, mix(factor.key, CONSTANT_KEY))
    field = find(beliefs.fields, field_key(factor, work.partners[0]))
    shown = 0.0 if own == NONE else crosses[own].heat / (crosses[LEVEL].heat + 1e-9)
    rivals = 1.0 if field == NONE else max(beliefs.fields.records[field].newcomers, 1.0)
    return float(min(tuning.OFFERED_BOOST * work.arms * max(shown, 1 / rivals), 1.0))
