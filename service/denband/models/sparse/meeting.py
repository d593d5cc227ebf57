"""One arm's crosses, one by one, as learning and explaining need them."""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.features.keys import Keys, mix
from denband.features.terms import Numbers, Terms
from denband.models.crosses.crossing import (
    arm_factors,
    context_factors,
    field_key,
    is_crossed,
    label_slots,
    object_at,
    standardise_all,
    stride_for,
    turn,
)
from denband.models.crosses.factors import (
    CONSTANT,
    CONSTANT_KEY,
    FACTOR,
    PRODUCT,
    RANK,
    SCALAR,
    SLOT,
    SLOT_FIELD,
    Vocabulary,
    put,
)
from denband.models.crosses.matches import index_labels
from denband.models.crosses.scales import add_to_sample, observe
from denband.models.crosses.table import Record, Records, enter, find
from denband.models.sparse import tuning
from denband.models.sparse.layout import CROSS, CROSSED, LEVEL, NONE, Beliefs, Ensemble
from denband.models.sparse.priors import first_guess, first_prior, kind_of

# A field's first crosses all get a weight, and so do this many more for each that comes again. Beyond that only a
# sample does, so that visit ids take next to no room while user ids are soon all let in.
FREELY_ADMITTED = 64
ADMITTED_FOR_A_RETURN = 32
MOST_RETURNS = 1_000


@entry
def meet(
    terms: Terms, numbers: Numbers, ids: Keys, steps: int, beliefs: Beliefs, measuring: bool
) -> tuple[Records, Records, Records]:
    """The factors, partners and crosses of one arm, this many steps down a slate. It may add to the numbers' scales."""
    vocabulary = beliefs.vocabulary
    context_terms, taken, room = object_at(terms, 0)
    partners = np.empty(room, FACTOR)
    partners = partners[: context_factors(terms[:context_terms], numbers, vocabulary, partners)]
    labels = np.zeros(label_slots(context_terms), np.int32)
    index_labels(terms[:context_terms], labels)
    end, _, room = object_at(terms, context_terms)
    factors = np.empty(room + steps, FACTOR)
    count = arm_factors(
        terms, context_terms, end, numbers, taken, ids[0], context_terms, labels, vocabulary.samples, factors
    )
    stride = stride_for(count, len(partners))
    for step in range(steps):
        count = put(factors, count, mix(SLOT_FIELD, step), SLOT_FIELD, SLOT, 1.0, 1.0, context_terms, step)
    for each, of_arms in ((factors[:count], True), (partners, False)):
        if measuring:
            _measure(each, of_arms, vocabulary, beliefs.totals[0].learned)
        standardise_all(each, vocabulary.scales)
    crosses = np.empty(count * (len(partners) // stride + 2) + 2 * len(partners), CROSS)
    return factors[:count], partners, crosses[: _cross(factors[:count], partners, stride, beliefs, crosses)]


@kernel
def _measure(factors: Records, of_arms: bool, vocabulary: Vocabulary, now: int) -> None:
    for factor in factors:
        scale = enter(vocabulary.scales, factor.key) if factor.role >= PRODUCT else NONE
        if scale == NONE or not observe(vocabulary.scales.records[scale], np.float64(factor.value), now):
            continue
        sample = enter(vocabulary.samples, factor.key) if factor.role == SCALAR else NONE
        if sample != NONE:
            if vocabulary.scales.records[scale].count == 1:
                vocabulary.samples.records[sample].count = 0
            vocabulary.samples.records[sample].of_arms = of_arms
            add_to_sample(vocabulary.samples.records[sample], np.float64(factor.value))


@inlined
def _cross(factors: Records, partners: Records, stride: int, beliefs: Beliefs, crosses: Records) -> int:
    count = 0
    for place in range(len(factors)):
        factor = factors[place]
        first, step = turn(factor, place, stride, len(partners))
        for other in range(first, len(partners) if factor.value else first, step):
            partner = partners[max(other, 0)]
            if is_crossed(factor, partner):
                cross, count = crosses[count], count + 1
                cross.key, cross.value = mix(factor.key, partner.key), np.float64(factor.value) * partner.value
                cross.deserves_watch = False
                cross.entry, cross.factor, cross.partner = find(beliefs.crosses, cross.key), place, max(other, 0)
    return count


@kernel
def admit(factors: Records, partners: Records, crosses: Records, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Find each cross's field, and give weights to the new ones that deserve them."""
    totals, own_effect = beliefs.totals[0], NONE
    for cross in crosses:
        factor, partner = factors[cross.factor], partners[cross.partner]
        if cross.entry == NONE:
            cross.field = _field_of(factor, partner, beliefs)
            # A user's crosses with common arms are let in with the user, as they would take far longer to return.
            is_common = own_effect > LEVEL and ensemble.weights[own_effect].returns >= FREELY_ADMITTED
            is_known = partner.role != CONSTANT and find(beliefs.crosses, mix(CONSTANT_KEY, partner.key)) != NONE
            is_vouched = is_common and is_known
            if cross.field != NONE and _is_admitted(beliefs.fields.records[cross.field], cross, is_vouched, totals):
                _enter_weight(cross, beliefs, ensemble)
        else:
            cross.field, weight = beliefs.crosses.records[cross.entry].field, ensemble.weights[cross.entry]
            field = beliefs.fields.records[cross.field]
            field.returners += not weight.returns
            field.longest_gap = max(field.longest_gap, totals.learned - weight.seen_at)
            weight.returns += weight.returns < MOST_RETURNS
        if cross.field != NONE:
            field = beliefs.fields.records[cross.field]
            field.factor, field.partner, field.kind = factor.field, partner.field, kind_of(factor, partner)
            field.seen_at = totals.learned
            field.signed = max(factor.role, partner.role) >= RANK
            field.ranks = factor.role != CONSTANT and factor.role != SLOT
        if partner.role == CONSTANT:
            own_effect = cross.entry
        if cross.entry != NONE:
            ensemble.weights[cross.entry].owner, ensemble.weights[cross.entry].seen_at = own_effect, totals.learned


@inlined
def _field_of(factor: Record, partner: Record, beliefs: Beliefs) -> int:
    place = enter(beliefs.fields, field_key(factor, partner))
    if place != NONE and not beliefs.fields.records[place].guess:
        field, totals = beliefs.fields.records[place], beliefs.totals[0]
        field.guess = first_guess(factor, partner)
        field.prior, field.kind, field.scope = first_prior(factor, partner, totals), kind_of(factor, partner), NONE
    return place


@inlined
def _is_admitted(field: Record, cross: Record, is_vouched: bool, totals: Record) -> bool:
    lot = mix(cross.key, totals.learned) / 2.0**64
    if field.kind == CROSSED:
        surely_admitted = tuning.SURELY_ADMITTED * max(tuning.ADMITTED_FOR_A_FACTOR * totals.breadth, 1.0)
        lot /= min(field.prior / totals.link.signal * totals.link.tick / surely_admitted, 1.0)
        if lot > 1:
            return False
    field.newcomers += 1
    return is_vouched or bool(lot * field.newcomers <= FREELY_ADMITTED + ADMITTED_FOR_A_RETURN * field.returners)


@inlined
def _enter_weight(cross: Record, beliefs: Beliefs, ensemble: Ensemble) -> None:
    cross.entry = enter(beliefs.crosses, cross.key)
    if cross.entry != NONE:
        belief, weight = beliefs.crosses.records[cross.entry], ensemble.weights[cross.entry]
        belief.field = cross.field
        belief.column = weight.owner = weight.block = weight.watch = NONE
