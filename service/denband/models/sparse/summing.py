"""One arm factor's crosses with a context, summed: what they add to an arm's mean and to its bound.

Doubt is worth resolving as far as there is time to profit by it. A cross's *horizon* is the time that its partner is
likely still to have, for each arm that shares it. An arm factor's *doubt* is the sum of its crosses' variances, each
times its partner's *relevance*, which is less for a rarer one. Its *stake* is the same sum weighted by the horizons.
"""

from math import log1p
from typing import NamedTuple

import numpy as np

from denband.compiled import inlined
from denband.features.keys import mix
from denband.models.crosses.crossing import field_key, is_crossed, scale_of
from denband.models.crosses.factors import CONSTANT_KEY, PRODUCT
from denband.models.crosses.table import Record, Records, find, may_hold, record_type
from denband.models.sparse import tuning
from denband.models.sparse.layout import LEVEL, NONE, Beliefs
from denband.models.sparse.priors import first_prior
from denband.policies.policy import Floats

# One arm factor's crosses, summed over the context. `optimism` is what they add to the square of an arm's bonus.
# `in_row` is the part of the mean that a policy's row accounts for, and `seated` counts the crosses with columns.
SUMMARY = record_type(key="u8", mean="f8", optimism="f8", in_row="f8", seated="i8", centre="f8", spread="f8")
SEAT = record_type(column="i8", value="f8")
# The same sums for a kind of factor if none of its crosses had a weight, and each of the partners that it meets.
BLANK = record_type(key="u8", met="i8", doubt="f8", stake="f8", rivals="f8")
MEETING = record_type(key="u8", value="f8", weight="f8", doubt="f8", horizon="f8")
REMEMBERED_KINDS = 128


class Work(NamedTuple):
    """What all the arms of one request share."""

    partners: Records
    horizons: Floats
    relevances: Floats
    summaries: Records
    seats: Records  # (summaries, most columns) of SEAT
    blanks: Records
    meetings: Records  # (blanks, partners) of MEETING
    likely: Records  # the meetings of the factor in hand whose crosses may have weights
    listed: bool
    arms: int


@inlined
def weigh_partners(beliefs: Beliefs, work: Work) -> None:
    crosses, time = beliefs.crosses.records, beliefs.totals[0].time
    for place in range(len(work.partners)):
        own = find(beliefs.crosses, mix(CONSTANT_KEY, work.partners[place].key))
        heat = 0.0 if own == NONE else crosses[own].heat
        work.horizons[place] = heat * (1 + tuning.LEAST_HORIZON / (time + 1)) / work.arms
        work.relevances[place] = min((heat + 1) / (crosses[LEVEL].heat + 1), 1.0) ** tuning.RELEVANCE


@inlined
def summarise(factor: Record, first: int, step: int, listed: bool, beliefs: Beliefs, work: Work, slot: int) -> None:
    """It starts from the priors, and corrects them for the few crosses that have weights."""
    summary, crosses = work.summaries[slot], beliefs.crosses
    kind = _blank_summary(factor, first, step, listed, beliefs, work)
    blank, meetings = work.blanks[kind], work.meetings[kind]
    # With no branch in this loop, the processor fetches all the slots at once.
    count = 0
    for place in range(blank.met):
        work.likely[count] = place
        count += may_hold(crosses, mix(factor.key, meetings[place].key))

    mean = in_row = heat = 0.0
    doubt, stake, seated = blank.doubt, blank.stake, 0
    for place in work.likely[:count]:
        meeting = meetings[place]
        cross = find(crosses, mix(factor.key, meeting.key))
        if cross == NONE:
            continue
        belief, is_in_row = crosses.records[cross], listed and not place
        if belief.column != NONE and seated < work.seats.shape[1]:
            seat, seated, is_in_row = work.seats[slot, seated], seated + 1, True
            seat.column, seat.value = belief.column, meeting.value
        mean += meeting.value * belief.mean
        in_row += meeting.value * belief.mean * is_in_row
        heat += belief.heat * (not place)
        learned = belief.variance * meeting.weight * (not is_in_row) - meeting.doubt
        doubt += learned
        stake += learned * meeting.horizon
    summary.mean, summary.in_row, summary.seated = mean, in_row, seated
    # About what share of pages offer this factor, judged by how often it is shown and how many rivals it has.
    shown = max(heat / (crosses.records[LEVEL].heat + 1e-9), 1 / blank.rivals)
    stake *= min(tuning.OFFERED_BOOST * work.arms * shown, 1.0)
    summary.optimism = _optimism(max(doubt, 0.0), max(stake, 0.0), beliefs.totals[0].link.signal)
    if factor.role >= PRODUCT:
        summary.centre, summary.spread = scale_of(factor, beliefs.vocabulary.scales)


@inlined
def _blank_summary(factor: Record, first: int, step: int, listed: bool, beliefs: Beliefs, work: Work) -> int:
    """The slot of what all factors like this one have in common, which is worked out if it is not there."""
    key = mix(mix(factor.field, np.int64(factor.share * 2.0**32) + 2 * factor.role + listed), first + (step << 32))
    slot = int(np.int64(key)) % REMEMBERED_KINDS
    blank = work.blanks[slot]
    if blank.key == key:
        return slot
    blank.key, blank.met, blank.doubt, blank.stake = key, 0, 0.0, 0.0
    for other in range(first, len(work.partners), step):
        place = max(other, 0)
        partner = work.partners[place]
        if is_crossed(factor, partner):
            meeting = work.meetings[slot, blank.met]
            meeting.key, meeting.value, meeting.horizon = partner.key, partner.value, work.horizons[place]
            meeting.weight = partner.value**2 * work.relevances[place]
            meeting.doubt = 0.0 if listed and not place else meeting.weight * _prior(factor, partner, beliefs)
            blank.met += 1
            blank.doubt += meeting.doubt
            blank.stake += meeting.doubt * meeting.horizon
    field = find(beliefs.fields, field_key(factor, work.partners[0]))
    blank.rivals = 1.0 if field == NONE else max(beliefs.fields.records[field].newcomers, 1.0)
    return slot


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
