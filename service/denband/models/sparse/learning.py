"""What one reward does to the expert."""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.models.crosses.table import Record, Records
from denband.models.sparse import tuning
from denband.models.sparse.auditing.auditor import WORK_ROWS, is_rejected, serve_mixture, weigh_hypotheses
from denband.models.sparse.auditing.proposals import audit
from denband.models.sparse.layout import LEVEL, NONE, PERIOD_TIME, Beliefs, Ensemble
from denband.models.sparse.link import damping, elapsed, observe_reward, reward_at, share_of
from denband.models.sparse.meeting import admit
from denband.models.sparse.priors import cells_of, correct_block, own_variance, places_of
from denband.policies.policy import Floats

SLOWEST_PACE = 0.01


@entry
def learn_reward(
    factors: Records,
    partners: Records,
    crosses: Records,
    offset: float,
    reward: float,
    beliefs: Beliefs,
    ensemble: Ensemble,
) -> tuple[float, bool, bool, bool]:
    """Returns the prediction, and whether a cross has earned a watch, the expert is rejected, and a period is over."""
    totals = beliefs.totals[0]
    link = totals.link
    admit(factors, partners, crosses, beliefs, ensemble)
    predicted = _prediction(crosses, offset, beliefs)
    is_broken = abs(beliefs.crosses.records[LEVEL].mean - totals.usual_level) > tuning.BROKEN
    # The first reward after a repair would be blamed on its arm, unless the repair had just been proposed.
    may_be_repaired = is_broken and bool(link.two_valued) and reward != link.before_last
    if may_be_repaired or totals.time >= totals.next_audit:
        audit(factors, partners, crosses, may_be_repaired, beliefs, ensemble)

    gains, in_use = np.zeros(len(ensemble.members)), np.zeros(len(ensemble.blocks), np.bool_)
    mean, variance = _moments(crosses, beliefs, ensemble, gains, in_use)
    _add_to_period(totals.period, link, reward, mean + offset - ensemble.weights[LEVEL].mean)
    work = np.zeros((WORK_ROWS, len(ensemble.hypotheses)))
    step, shrink = weigh_hypotheses(crosses, mean + offset, variance, share_of(link, reward), beliefs, ensemble, work)
    for block in range(len(in_use)):
        if in_use[block]:
            gain = gains[places_of(ensemble, block)]
            correct_block(ensemble, block, gain, step, shrink)
            _serve_block(ensemble.members[places_of(ensemble, block)], gain, step, beliefs)
    pace = _pace(step, shrink, link) if is_broken else 1.0
    deserves_watch = _correct_weights(crosses, step, shrink, pace * link.tick, beliefs, ensemble)

    # A flood of false clicks would raise the mean, and with it the pace of time, for long after the repair.
    if not (is_broken and link.two_valued and link.mean < reward == link.before_last):
        observe_reward(link, reward, mean + offset, variance)
    totals.learned += 1
    totals.time += pace * elapsed(link, reward)
    ensemble.covariances[LEVEL] += totals.level_drift * link.signal * pace * link.tick
    serve_mixture(crosses, beliefs, ensemble)
    return predicted, deserves_watch, is_rejected(beliefs, ensemble), totals.period.time >= PERIOD_TIME


@inlined
def _prediction(crosses: Records, offset: float, beliefs: Beliefs) -> float:
    """As scoring has it."""
    mean, variance = offset, 0.0
    for cross in crosses:
        belief = beliefs.crosses.records[max(cross.entry, 0)]
        if cross.entry != NONE and belief.variance:
            mean += cross.value * belief.mean
            variance += cross.value**2 * belief.variance
        elif cross.field != NONE:
            variance += cross.value**2 * beliefs.fields.records[cross.field].prior
    return reward_at(beliefs.totals[0].link, mean * damping(variance))


@inlined
def _serve_block(members: Records, gain: Floats, step: float, beliefs: Beliefs) -> None:
    """The beliefs about a block's members move as their means do."""
    for place in range(len(members)):
        beliefs.crosses.records[members[place].entry].mean += step * gain[place]


@inlined
def _add_to_period(period: Record, link: Record, reward: float, tastes: float) -> None:
    period.count += 1
    period.rewards += reward
    period.tastes += tastes
    period.time += elapsed(link, reward)
    period.varied |= reward != link.before_last


@inlined
def _pace(step: float, shrink: float, link: Record) -> float:
    """Time all but stands still while a broken tracker's rewards say nothing. Else every arm would be due a trial."""
    return float(min(max(link.signal * (shrink + step**2) / 2 / link.tick, SLOWEST_PACE), 1.0))


@kernel
def _moments(
    crosses: Records, beliefs: Beliefs, ensemble: Ensemble, gains: Floats, in_use: Records
) -> tuple[float, float]:
    """The mean and variance of the weights' sum. Each weight's *gain* is its covariance with that sum."""
    for cross in crosses:
        block = NONE if cross.entry == NONE else ensemble.weights[cross.entry].block
        if block != NONE:
            in_use[block] = True
            covariances = ensemble.covariances[cells_of(ensemble, block, ensemble.weights[cross.entry].member)]
            gain, value = gains[places_of(ensemble, block)], cross.value
            for place in range(len(gain)):
                gain[place] += value * covariances[place]
    mean = variance = 0.0
    for cross in crosses:
        if cross.entry == NONE:
            cross.gain = 0.0 if cross.field == NONE else cross.value * beliefs.fields.records[cross.field].prior
        else:
            weight = ensemble.weights[cross.entry]
            mean += cross.value * weight.mean
            if weight.block == NONE:
                cross.gain = cross.value * own_variance(beliefs, ensemble, cross.entry)
            else:
                cross.gain = gains[places_of(ensemble, weight.block)][weight.member]
        variance += cross.value * cross.gain
    return mean, max(variance, 1e-30)


@kernel
def _correct_weights(
    crosses: Records, step: float, shrink: float, time: float, beliefs: Beliefs, ensemble: Ensemble
) -> bool:
    """Outside the blocks, a Kalman update that keeps only the diagonal. Returns whether a cross has earned a watch."""
    totals, deserves_watch = beliefs.totals[0], False
    for cross in crosses:
        if cross.entry == NONE:
            continue
        weight, field = ensemble.weights[cross.entry], beliefs.fields.records[cross.field]
        information = cross.value**2 * shrink
        weight.precision += information / max(1 - information * own_variance(beliefs, ensemble, cross.entry), 1e-6)
        weight.surplus += cross.value**2 * step**2 - information
        if weight.block == NONE:
            weight.mean += step * cross.gain
        belief = beliefs.crosses.records[cross.entry]
        belief.heat += cross.value**2 * time
        is_useful = belief.heat * field.prior > totals.watch_bar * totals.link.signal
        cross.deserves_watch = is_useful and field.ranks and weight.watch == NONE
        deserves_watch |= cross.deserves_watch
    return deserves_watch
