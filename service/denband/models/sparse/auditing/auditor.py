"""The expert's auditor: a posterior over changes, each of which has its own estimate of the expert's error by context.

From its birth, each change hypothesis learns an error for every watched weight in its scope, and its weight over the
expert's grows by their Bayes factor. The expert learns only what the hypotheses leave unexplained.
"""

from math import inf, sqrt

from denband.compiled import entry, inlined, kernel
from denband.models.crosses.table import Record, Records
from denband.models.sparse.layout import (
    AGES,
    EXPERT,
    FIELD_LANES,
    LANES,
    LEVEL,
    LEVEL_ALONE,
    NONE,
    Beliefs,
    Ensemble,
)
from denband.models.sparse.link import weigh
from denband.models.sparse.priors import own_variance
from denband.policies.policy import Floats

NEGLIGIBLE = 1e-100
# Ranking ignores change hypotheses until they weigh this much together.
ADMISSIBLE = 0.02
# The expert is rejected when it has weighed under the first for long, or under the second for a moment.
DOUBTED, REJECTED = 0.05, 0.001
# While the expert's weight is between the first two, a fall adds this share of its square to a weight's variance.
SUSPECTED, CONVICTED, RETRIAL = 0.88, 0.02, 0.6
# When the arm that is always shown falls, only showing others can tell a change of taste from one of the level. So
# ranking disregards this share of the weight of hypotheses that the level has fallen, by at least so much.
FALL_DISREGARDED = 0.9
LEAST_FALL = 0.4
# The time for which an inadmissible expert stays: at least, and at most while it is unclear what has changed.
SHORTEST_WAIT, LONGEST_WAIT = 2.0, 30.0
# The beliefs about weights that a reward has not touched are left alone until the hypotheses' weights move this much.
STALE = 0.05

# The rows of the working space, which has a column for each hypothesis.
_MEAN, _VARIANCE, _STEP, _SHRINK = range(4)
WORK_ROWS = 4


@inlined
def hypothesis_in(lane: int, field_scope: int) -> int:
    """The hypothesis that one of a weight's lanes belongs to, or NONE if its field has no scope."""
    if lane < FIELD_LANES:
        return lane
    return NONE if field_scope == NONE else lane + (field_scope - LEVEL_ALONE) * AGES


@inlined
def row_of(cross: Record, ensemble: Ensemble) -> int:
    return NONE if cross.entry == NONE else int(ensemble.weights[cross.entry].watch)


@kernel
def weigh_hypotheses(
    crosses: Records, mean: float, variance: float, share: float, beliefs: Beliefs, ensemble: Ensemble, work: Floats
) -> tuple[float, float]:
    """Apply Bayes' rule, and let each hypothesis learn. Returns the step and shrink that are left for the expert."""
    hypotheses = ensemble.hypotheses
    for cross in crosses:
        row = row_of(cross, ensemble)
        if row != NONE:
            lanes, scope = ensemble.watched[row].lanes, beliefs.fields.records[cross.field].scope
            for lane in range(LANES):
                h = hypothesis_in(lane, scope)
                if h != NONE:
                    work[_MEAN, h] += cross.value * lanes[lane].error
                    work[_VARIANCE, h] += cross.value**2 * lanes[lane].variance

    total = step = shrink = 0.0
    for h in range(len(hypotheses)):
        hypothesis = hypotheses[h]
        if hypothesis.weight:
            likelihood, work[_STEP, h], work[_SHRINK, h] = weigh(
                mean + hypothesis.level + work[_MEAN, h],
                variance + hypothesis.level_variance + work[_VARIANCE, h],
                share,
                beliefs.totals[0].link.dispersion,
            )
            hypothesis.weight *= likelihood
            total += hypothesis.weight
            step += hypothesis.weight * work[_STEP, h]
            shrink += hypothesis.weight * work[_SHRINK, h]
    _learn_errors(crosses, total, step / total, beliefs, ensemble, work)
    return step / total, shrink / total


@inlined
def _learn_errors(
    crosses: Records, total: float, expert_step: float, beliefs: Beliefs, ensemble: Ensemble, work: Floats
) -> None:
    """An error also takes up the difference between the step that its hypothesis wants and the one the expert takes."""
    for h in range(len(ensemble.hypotheses)):
        hypothesis = ensemble.hypotheses[h]
        if hypothesis.weight:
            hypothesis.weight = max(hypothesis.weight / total, NEGLIGIBLE)
            hypothesis.level += hypothesis.level_variance * work[_STEP, h]
            hypothesis.level += crosses[0].gain * (work[_STEP, h] - expert_step)
            hypothesis.level_variance *= 1 - hypothesis.level_variance * work[_SHRINK, h]
    for cross in crosses:
        row = row_of(cross, ensemble)
        if row != NONE:
            lanes, scope = ensemble.watched[row].lanes, beliefs.fields.records[cross.field].scope
            for lane in range(LANES):
                h = hypothesis_in(lane, scope)
                if h != NONE and ensemble.hypotheses[h].weight:
                    gain = cross.value * lanes[lane].variance
                    lanes[lane].error += gain * work[_STEP, h] + cross.gain * (work[_STEP, h] - expert_step)
                    lanes[lane].variance -= gain**2 * work[_SHRINK, h]


@inlined
def level_error(hypotheses: Records) -> float:
    """Averaged over all hypotheses."""
    error = 0.0
    for hypothesis in hypotheses:
        error += hypothesis.weight * hypothesis.level
    return error


@inlined
def _weight_of_level(hypotheses: Records, below: float) -> float:
    """Of the hypotheses that the level alone has changed, and by less than this."""
    weight = 0.0
    for h in range(1 + LEVEL_ALONE * AGES, 1 + (LEVEL_ALONE + 1) * AGES):
        weight += hypotheses[h].weight * (hypotheses[h].level < below)
    return weight


@kernel
def serve_mixture(crosses: Records, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Bring up to date the beliefs that a reward has changed."""
    totals, hypotheses = beliefs.totals[0], ensemble.hypotheses
    totals.mixing = 0.0
    if hypotheses[EXPERT].weight < 1 - ADMISSIBLE:
        # A level that has shifted up is expected to fall.
        is_due_to_fall = ensemble.weights[LEVEL].mean > totals.usual_level
        fallen = 0.0 if is_due_to_fall else _weight_of_level(hypotheses, -LEAST_FALL * sqrt(totals.link.signal))
        totals.mixing = 1 / (1 - FALL_DISREGARDED * fallen)
    for cross in crosses:
        _serve(cross.entry, beliefs, ensemble)
    moved = 0.0
    for hypothesis in hypotheses[1:]:
        moved += abs(totals.mixing * hypothesis.weight - hypothesis.served)
    if moved > STALE:
        for watch in ensemble.watched:
            _serve(watch.entry, beliefs, ensemble)
        _note_served(totals, hypotheses)


@entry
def serve_all(beliefs: Beliefs, ensemble: Ensemble) -> None:
    for cross in range(beliefs.crosses.slots[-1]):
        _serve(cross, beliefs, ensemble)
    _note_served(beliefs.totals[0], ensemble.hypotheses)


@inlined
def _note_served(totals: Record, hypotheses: Records) -> None:
    for hypothesis in hypotheses:
        hypothesis.served = totals.mixing * hypothesis.weight


@inlined
def _serve(cross: int, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """A belief is the mixture of all hypotheses, so their disagreement widens it just where a change would matter."""
    if cross == NONE:
        return
    weight, belief, mixing = ensemble.weights[cross], beliefs.crosses.records[cross], beliefs.totals[0].mixing
    error = spread = 0.0
    if mixing and cross == LEVEL:
        error = level_error(ensemble.hypotheses)
    elif mixing and weight.watch != NONE:
        field = beliefs.fields.records[belief.field]
        error, spread = _mixed(ensemble.watched[weight.watch].lanes, field, ensemble.hypotheses, mixing)
        if not field.signed:
            spread += _retrial(ensemble.watched[weight.watch].lanes[EXPERT].error - error, ensemble.hypotheses[EXPERT])
    belief.mean = weight.mean + error
    belief.variance = own_variance(beliefs, ensemble, cross) + spread


@inlined
def _retrial(fall: float, expert: Record) -> float:
    """The variance that keeps a weight on show while it is suspected of a fall, which nothing else could prove."""
    if fall <= 0 or not CONVICTED < expert.weight < SUSPECTED:
        return 0.0
    return float(RETRIAL * (fall / (1 - expert.weight)) ** 2 * min(2 * (1 - expert.weight / SUSPECTED), 1.0))


@inlined
def _mixed(lanes: Records, field: Record, hypotheses: Records, mixing: float) -> tuple[float, float]:
    """The mean of a weight's errors, and their variance. A hypothesis that an arm is worse is no reason to show it."""
    mean = variance = 0.0
    for lane in range(LANES):
        h = hypothesis_in(lane, field.scope)
        if h != NONE:
            mean += mixing * hypotheses[h].weight * lanes[lane].error
    for lane in range(LANES):
        h = hypothesis_in(lane, field.scope)
        if h != NONE:
            gap, own = lanes[lane].error - mean, lanes[lane].variance
            square = gap**2 + own if field.signed or gap > 0 else max(sqrt(own) + gap, 0.0) ** 2
            variance += mixing * hypotheses[h].weight * square
    return mean, variance


@kernel
def is_rejected(beliefs: Beliefs, ensemble: Ensemble) -> bool:
    """Whether the expert is wrong, and it is clear enough whether the level or tastes have changed."""
    totals, hypotheses = beliefs.totals[0], ensemble.hypotheses
    if hypotheses[EXPERT].weight > DOUBTED:
        totals.rejected_since = totals.time
        return False
    of_level = _weight_of_level(hypotheses, inf)
    is_clear = hypotheses[EXPERT].weight < REJECTED and min(of_level, 1 - of_level) < ADMISSIBLE
    return bool(totals.time - totals.rejected_since > (SHORTEST_WAIT if is_clear else LONGEST_WAIT))


def chances_of_change(ensemble: Ensemble) -> tuple[float, float]:
    """How likely the auditor thinks it that tastes have changed, and that the level alone has."""
    weights = ensemble.hypotheses["weight"]
    of_level = float(weights[1 + LEVEL_ALONE * AGES :][:AGES].sum())
    return 1 - float(weights[EXPERT]) - of_level, of_level


def likeliest_change(ensemble: Ensemble) -> int:
    return 1 + int(ensemble.hypotheses["weight"][1:].argmax())


def scope_of(hypothesis: int) -> int:
    return (hypothesis - 1) // AGES
