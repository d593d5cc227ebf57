"""Each field's prior variance: a first guess, and then what its own weights and those of like fields show.

A useless field is thus soon ignored, and a new value of a useful one is explored as much as its peers deserved.
"""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.models.crosses.factors import CONSTANT, IDENTITY
from denband.models.crosses.table import Record, Records
from denband.models.sparse import tuning
from denband.models.sparse.layout import CONTEXT_EFFECT, CROSSED, LEVEL, NONE, OWN_EFFECT, Beliefs, Ensemble
from denband.policies.policy import Floats

LEVEL_PRIOR = 9.0
WIDEST_PRIOR = 25.0
# The priors that are weighed against each other, as multiples of the first guess.
MULTIPLES = 2.0 ** np.arange(-14, 11)
_LOGS = np.log(MULTIPLES)
NEWTON_STEPS = 4
# A block is left alone until a prior is off by the first factor, and follows one that grows by at most the second.
TOLERANCE = 1.3
FASTEST_GROWTH = 4.0

Entries = Records | slice


@inlined
def kind_of(factor: Record, partner: Record) -> int:
    return OWN_EFFECT if partner.role == CONSTANT else CONTEXT_EFFECT if factor.role == CONSTANT else CROSSED


@inlined
def first_guess(factor: Record, partner: Record) -> float:
    """The variance of a cross's weight, in units of the signal."""
    guess = (tuning.OWN_EFFECT_GUESS, tuning.CONTEXT_EFFECT_GUESS, tuning.CROSS_GUESS)[kind_of(factor, partner)]
    return float(guess * factor.share * partner.share * (tuning.IDENTITY_BOOST if factor.role == IDENTITY else 1))


@inlined
def first_prior(factor: Record, partner: Record, totals: Record) -> float:
    """The prior of a new field: the first guess, corrected by what fields of its kind have shown."""
    return float(first_guess(factor, partner) * totals.link.signal * totals.multiples[kind_of(factor, partner)])


@inlined
def own_variance(beliefs: Beliefs, ensemble: Ensemble, cross: int) -> float:
    """A weight's variance if all others were known. Ranking uses it, since doubt that arms share ranks none of them."""
    prior = beliefs.fields.records[beliefs.crosses.records[cross].field].prior
    return float(1 / (ensemble.weights[cross].precision + 1 / np.float64(prior)))


@inlined
def variance_of(beliefs: Beliefs, ensemble: Ensemble, cross: int) -> float:
    weight = ensemble.weights[cross]
    if weight.block == NONE:
        return own_variance(beliefs, ensemble, cross)
    return float(ensemble.covariances[cells_of(ensemble, weight.block, weight.member)][weight.member])


@inlined
def places_of(ensemble: Ensemble, block: int) -> slice:
    """Where a block's members are."""
    first = ensemble.blocks[block].first
    return slice(first, first + ensemble.blocks[block].size)


@inlined
def cells_of(ensemble: Ensemble, block: int, place: int) -> slice:
    """Where one member's covariances are."""
    size = ensemble.blocks[block].size
    start = ensemble.blocks[block].cell + place * size
    return slice(start, start + size)


def priors_of(beliefs: Beliefs, entries: Entries = slice(None)) -> Floats:
    priors: Floats = beliefs.fields.used["prior"].astype(np.float64)[beliefs.crosses.used["field"][entries]]
    return priors


def own_variances(beliefs: Beliefs, ensemble: Ensemble, entries: Records) -> Floats:
    variances: Floats = 1 / (ensemble.weights["precision"][entries] + 1 / priors_of(beliefs, entries))
    return variances


def usefulness(beliefs: Beliefs, entries: Entries = slice(None)) -> Floats:
    heat = beliefs.crosses.used["heat"][entries]
    products: Floats = heat * priors_of(beliefs, entries) / beliefs.totals["link"]["signal"]
    return products


def widen_priors(beliefs: Beliefs, ensemble: Ensemble, entries: Records, squares: Floats) -> None:
    """Make room for a change, which gives these weights these expected squares. No mean moves."""
    fields, of_cross = beliefs.fields.used, beliefs.crosses.used["field"]
    counts = np.bincount(of_cross[entries], minlength=len(fields))
    needed = np.bincount(of_cross[entries], squares, len(fields)) / (counts + 1)
    growth = np.maximum(np.minimum(needed, WIDEST_PRIOR) / fields["prior"], 1)
    fields["prior"] *= growth
    ensemble.members["prior"] *= growth[of_cross[ensemble.members["entry"]]]


def learn_priors(beliefs: Beliefs, ensemble: Ensemble, steps: float) -> None:
    """Move every field's prior so many steps towards a power mean of its posterior, and its weights with it."""
    totals, fields = beliefs.totals[0], beliefs.fields.used
    guesses, before = totals["link"]["signal"] * fields["guess"].astype(np.float64), fields["prior"].astype(np.float64)
    priors = guesses[:, None] * MULTIPLES
    likelihoods = _likelihoods(_tally(beliefs, ensemble), before, priors) * (priors < WIDEST_PRIOR) + 1e-100
    # By kind. The context's effects are treated as crosses are.
    spread, hope, pace = np.array([tuning.FIELD_SPREAD, tuning.HOPE, tuning.PRIOR_PACE])[:, [0, 1, 1]]
    kinds, pace = fields["kind"], 1 - (1 - pace) ** steps
    centres, by_kind = _centres(likelihoods, fields, spread[kinds] ** 2)
    posteriors = _posteriors(likelihoods, centres, spread[kinds] ** 2)
    hoped = guesses * (posteriors * (MULTIPLES ** hope[:, None])[kinds]).sum(1) ** (1 / hope[kinds])
    revised = before * (hoped / before) ** pace[kinds]
    revised[LEVEL] = guesses[LEVEL]
    totals["multiples"] *= (np.exp(by_kind + hope * spread**2 / 2) / totals["multiples"]) ** pace
    _revise(beliefs, ensemble, revised)


def _centres(likelihoods: Floats, fields: Records, variances: Floats) -> tuple[Floats, Floats]:
    """What like fields suggest for the logarithm of each field's multiple, and the part that is each kind's.

    It is a sum of effects: of the field's kind and, for a cross, of its two features. `variances` are of the rest.
    """
    is_crossed = fields["kind"] == CROSSED
    factors, partners = (np.unique(fields[side], return_inverse=True)[1] for side in ("factor", "partner"))
    families = [
        (fields["kind"], True, tuning.KIND_SPREAD**2, np.zeros(CROSSED + 1)),
        (factors, is_crossed, tuning.FACTOR_SPREAD**2, np.zeros(factors.max() + 1)),
        (partners, is_crossed, tuning.PARTNER_SPREAD**2, np.zeros(partners.max() + 1)),
    ]
    centres = np.zeros(len(fields))
    for _ in range(NEWTON_STEPS):
        posteriors = _posteriors(likelihoods, centres, variances)
        means = (posteriors * _LOGS).sum(1)
        narrowing = variances - ((posteriors * _LOGS**2).sum(1) - means**2)
        slopes = (means - centres) / variances
        # The evidence need not be concave, and the floor keeps a step short where it is not.
        curvatures = np.maximum(narrowing / variances**2, np.abs(slopes) / 2)
        for members, counted, variance, effects in families:
            slope = np.bincount(members, counted * slopes, len(effects)) - effects / variance
            steps = slope / (np.bincount(members, counted * curvatures, len(effects)) + 1 / variance)
            effects += steps
            centres += counted * steps[members]
            slopes -= curvatures * counted * steps[members]
    return centres, families[0][-1]


def _posteriors(likelihoods: Floats, centres: Floats, variances: Floats) -> Floats:
    joint = likelihoods * np.exp(-((_LOGS - centres[:, None]) ** 2) / 2 / variances[:, None])
    posteriors: Floats = joint / joint.sum(1, keepdims=True)
    return posteriors


def _likelihoods(tallies: Floats, before: Floats, priors: Floats) -> Floats:
    """Of each field's possible priors, as if all its weights had had equally much evidence."""
    squares, determined, determined_squared, repeated = tallies.T + 1e-12
    # One reward cannot tell a weight from noise, so only what is repeated is evidence.
    from_repeats = repeated / determined_squared
    count = determined**2 / determined_squared * from_repeats
    observed = np.maximum(1 + (squares / before / determined - 1) / from_repeats, 0)
    share = np.minimum(determined_squared / determined, 1 - 1e-9)[:, None]
    # The variance of the evidence under each prior, like `observed` as a multiple of that under the present one.
    expected = 1 - share + share * priors / before[:, None]
    nats = -count[:, None] / 2 * (np.log(expected) + observed[:, None] / expected)
    nats[repeated < 1e-9] = 0
    likelihoods: Floats = np.exp(nats - nats.max(1, keepdims=True))
    return likelihoods


@entry
def _tally(beliefs: Beliefs, ensemble: Ensemble) -> Floats:
    """For each field, four sums over its weights.

    They are of the squared mean without what single rewards gave it by luck, of the share that rewards have determined,
    of that share's square, and of the part of this square that comes from different rewards.
    """
    tallies = np.zeros((beliefs.fields.slots[-1], 4))
    for cross in range(beliefs.crosses.slots[-1]):
        weight, field = ensemble.weights[cross], beliefs.crosses.records[cross].field
        mean, variance = _under_fields_prior(beliefs, ensemble, cross)
        determined = max(1 - variance / beliefs.fields.records[field].prior, 0.0)
        tallies[field, 0] += mean**2 - (weight.block == NONE) * weight.surplus * variance**2
        tallies[field, 1] += determined
        tallies[field, 2] += determined**2
        tallies[field, 3] += determined**2 * weight.returns / (1 + weight.returns)
    return tallies


@inlined
def _under_fields_prior(beliefs: Beliefs, ensemble: Ensemble, cross: int) -> tuple[float, float]:
    """A weight's mean and variance.

    A block's prior lags behind the field's. The gap would pass for evidence, and would hold the field's where it is.
    Own effects are left so, since their prior would otherwise now and then collapse early and shut the best arm out.
    """
    weight, variance = ensemble.weights[cross], variance_of(beliefs, ensemble, cross)
    field = beliefs.fields.records[beliefs.crosses.records[cross].field]
    if weight.block == NONE or field.kind == OWN_EFFECT:
        return np.float64(weight.mean), variance
    lagging = ensemble.members[places_of(ensemble, weight.block)][weight.member].prior
    revised = 1 / (max(1 / variance - 1 / lagging, 0.0) + 1 / field.prior)
    return weight.mean * revised / variance, revised


@entry
def _revise(beliefs: Beliefs, ensemble: Ensemble, priors: Floats) -> None:
    for cross in range(beliefs.crosses.slots[-1]):
        weight, prior = ensemble.weights[cross], priors[beliefs.crosses.records[cross].field]
        if weight.block == NONE:
            weight.mean /= own_variance(beliefs, ensemble, cross) * (weight.precision + 1 / prior)
    for field in range(len(priors)):
        beliefs.fields.records[field].prior = priors[field]
    gains = np.empty(len(ensemble.members))
    for block in range(len(ensemble.blocks)):
        _revise_block(beliefs, ensemble, block, gains[places_of(ensemble, block)])


@kernel
def _revise_block(beliefs: Beliefs, ensemble: Ensemble, block: int, gain: Floats) -> None:
    """Changing a prior's precision is the same as observing a weight of zero, with the difference as its precision."""
    members = ensemble.members[places_of(ensemble, block)]
    for place in range(len(members)):
        member = members[place]
        if member.entry == LEVEL:
            continue
        prior = beliefs.fields.records[beliefs.crosses.records[member.entry].field].prior
        prior = min(prior, FASTEST_GROWTH * member.prior)
        if 1 / TOLERANCE < prior / member.prior < TOLERANCE:
            continue
        precision, covariances = 1 / prior - 1 / member.prior, ensemble.covariances[cells_of(ensemble, block, place)]
        if covariances[place] <= 1.01 * member.prior:
            shrink = precision / (1 + precision * covariances[place])
            for other in range(len(members)):
                gain[other] = covariances[other]
            correct_block(ensemble, block, gain, -shrink * ensemble.weights[member.entry].mean, shrink)
        member.prior = prior


@inlined
def correct_block(ensemble: Ensemble, block: int, gain: Floats, step: float, shrink: float) -> None:
    """A Kalman update of a block's means and covariance."""
    members = ensemble.members[places_of(ensemble, block)]
    for place in range(len(members)):
        covariances, own = ensemble.covariances[cells_of(ensemble, block, place)], gain[place]
        ensemble.weights[members[place].entry].mean += step * own
        for other in range(len(members)):
            covariances[other] -= shrink * (own * gain[other])
