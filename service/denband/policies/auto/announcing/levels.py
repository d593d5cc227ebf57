"""Whether all rewards have moved together. That takes a fresh sample that is far enough from what was expected."""

from collections.abc import Sequence
from math import log, sqrt

import numpy as np

from denband.policies.auto import inspection
from denband.policies.auto.change_points import adopt
from denband.policies.auto.layout import (
    ACCEPTED,
    ADDEND,
    DRIFT_MODELS,
    EVEN_ODDS,
    FALL,
    LEVEL,
    MEAN,
    MULTIPLIER,
    OFF,
    RECENT_PREDICTIONS,
    RISE,
    USUAL,
    WARM_UP,
    Ensemble,
    Record,
)
from denband.policies.auto.tuning import (
    FALL_ODDS,
    LEAST_MEASURED_SHIFT,
    LEAST_MULTIPLE,
    LONGEST_TIME_OFF,
    NEAR_USUAL,
    RETURN_ODDS,
    RISE_ODDS,
    SHIFT_REFUTED,
    SWING_PRIOR,
)
from denband.policies.levels import LevelShift, awaits_return
from denband.policies.policy import Floats

# A sample needs this many rewards, and counted ones this many hits, seen or expected.
LEAST_SAMPLE = 20
LEAST_HITS = 15
# For hits to have fallen, it needs this many rewards, since new favourites may take as long to find. If it has no hit
# at all, it is enough that this many were expected.
LEAST_FALL, LEAST_MISSED = 250, 20
# A move by less than this multiple might be part of a swing, so it must last for more hits.
MODERATE_MULTIPLE, LEAST_MODERATE_HITS = 4.0, 70
# Until this many hits have been learned, the level may be wrong by this multiple.
LEAST_HITS_BEFORE, WORST_GUESS = 50, 8.0
# A sample grows until the move is this many standard errors from the least announced, or is known to this share.
DECISIVE = 1.5
PRECISE = 0.25
# The sample may be of other arms, so against the earlier mean its move may be smaller by this factor.
ARMS_ALLOWANCE = 1.2
# A run of nothing but hits is a shift if this share of misses was expected.
LEAST_MISSES = 0.1
# The steep part of a daily swing can pass for a shift that multiplies the odds of a hit by less than this.
ANNOUNCED_MULTIPLE = 2.8


def review_level(ensemble: Ensemble) -> LevelShift | None:
    totals = ensemble.totals[0]
    if totals["level_state"] == OFF and totals["time_off"] > LONGEST_TIME_OFF:
        _accept_level(ensemble)
        totals["level_state"] = ACCEPTED
        return None
    slot, odds, sampled = _likelier_shift(ensemble)
    if sampled and odds > 1:
        totals["next_review"] = totals["learned"] + min(1 + sampled // 8, LEAST_SAMPLE)
        if found := _judge_level(ensemble, slot, odds):
            return found
    return _note_return(totals) if totals["is_back"] else None


def may_be_level_shift(ensemble: Ensemble) -> bool:
    _, odds, sampled = _likelier_shift(ensemble)
    return sampled > 0 and odds > SHIFT_REFUTED


def is_worth_announcing(shift: LevelShift, earlier: Sequence[LevelShift], totals: Record) -> bool:
    """A smaller one is followed in silence, and so is its return."""
    if shift.restored:
        return awaits_return(earlier)
    if not totals["counted"]:
        return True
    hits = ((np.array([shift.before, shift.after]) - totals["base"]) / totals["hit_size"]).clip(1e-6, 1 - 1e-6)
    return bool(np.ptp(np.log(hits / (1 - hits))) > log(ANNOUNCED_MULTIPLE))


def _likelier_shift(ensemble: Ensemble) -> tuple[int, float, int]:
    """Of a rise and a fall: its slot, its odds and the size of its sample."""
    weights = ensemble.hypotheses["weight"]
    slot = RISE if weights[RISE] > weights[FALL] else FALL
    return slot, float(weights[slot] / EVEN_ODDS), int(ensemble.hypotheses["sampled"][slot])


def _judge_level(ensemble: Ensemble, slot: int, odds: float) -> LevelShift | None:
    """Adopt the hypothesis if its sample bears it out, and drop it if that does not."""
    totals, shift = ensemble.totals[0], ensemble.hypotheses[slot]
    if shift["sampled"] < LEAST_SAMPLE:
        return None
    usual, before = (_expected(totals, shift, terms) for terms in (totals["usual"], shift["level_before"]))
    is_return = totals["level_state"] == OFF and (slot == RISE) == totals["has_fallen"]
    # The level that returns is known better than from a few hits.
    after = _expected(totals, shift, ensemble.level_terms[:, MEAN, slot]) if is_return else float(shift["mean_reward"])
    is_near_usual = abs(after - usual) < min(abs(after - before), _least_move(totals, usual, after, NEAR_USUAL))
    restored = bool(totals["level_state"] != USUAL and is_near_usual)
    if odds < (RETURN_ODDS if is_return else RISE_ODDS if slot == RISE else FALL_ODDS):
        return None
    is_large = (is_return and restored) or _is_large(totals, shift, before, after)
    if is_large is None:
        return None
    if not is_large:
        shift["weight"] = shift["sampled"] = 0
        return None

    # The sample may have been of other arms than those in use.
    return _adopt_level(ensemble, slot, after + restored * (float(totals["usual_reward"]) - usual), restored)


def _adopt_level(ensemble: Ensemble, slot: int, after: float, restored: bool) -> LevelShift:
    totals, shift = ensemble.totals[0], ensemble.hypotheses[slot]
    before, was_accepted = _earlier_mean(totals, shift), totals["level_state"] == ACCEPTED
    if not restored and totals["level_state"] != OFF:
        totals["usual"], totals["usual_reward"] = shift["level_before"], before
    totals["level_state"], totals["has_fallen"] = USUAL if restored else OFF, after < totals["usual_reward"]
    totals["shifted"] = 0 if restored else ensemble.level_terms[:, MEAN, slot]
    # The noise may have moved with the level.
    totals["time_off"] = totals["noise_count"] = 0
    totals["shifted_reward"] = totals["recent_prediction"] = after
    adopt(ensemble, slot, SWING_PRIOR)
    if restored and was_accepted:
        _accept_level(ensemble)
    return LevelShift(int(totals["learned"]), int(shift["born_at"]) - 1, before, after, restored)


def _note_return(totals: Record) -> LevelShift:
    """The ensemble has followed it already, so there is nothing to adopt."""
    totals["level_state"], totals["shifted"], learned = USUAL, 0, int(totals["learned"])
    before, after = float(totals["shifted_reward"]), float(totals["recent_prediction"])
    return LevelShift(learned, learned - 2 * RECENT_PREDICTIONS, before, after, restored=True)


def _is_large(totals: Record, shift: Record, before: float, after: float) -> bool | None:
    """Whether the move is worth adopting, or None while the sample is too small to say."""
    count, least = int(shift["sampled"]), _least_move(totals, before, after, LEAST_MULTIPLE)
    error = sqrt(totals["noise"] / count)
    if totals["counted"]:
        hits = (max(after, before) - totals["base"]) / totals["hit_size"]
        is_moderate = abs(after - before) < _least_move(totals, before, after, MODERATE_MULTIPLE)
        if _may_be_learning(totals, shift, before, after):
            return False
        is_dead = totals["rewards"]["run"] >= count and count * hits >= LEAST_MISSED
        is_hasty_fall = after < before and count < LEAST_FALL and not is_dead
        if is_hasty_fall or count * hits < (LEAST_MODERATE_HITS if is_moderate else LEAST_HITS):
            return None
        error = totals["hit_size"] * sqrt(hits / count)
        if totals["rewards"]["run"] >= count and after > before:
            least, error = min(least, LEAST_MISSES * totals["hit_size"]), 0.0
    # The move must also show in the rewards themselves, and not only against what was expected of an unknown arm.
    margin = min(abs(after - before), ARMS_ALLOWANCE * abs(after - _earlier_mean(totals, shift))) - least
    return None if abs(margin) < DECISIVE * error and error > PRECISE * least else bool(margin > 0)


def _may_be_learning(totals: Record, shift: Record, before: float, after: float) -> bool:
    """A level that was guessed from a few hits may be far out, and putting it right is no shift."""
    hits_before = shift["born_at"] * (_earlier_mean(totals, shift) - totals["base"]) / totals["hit_size"]
    is_plausible = abs(after - before) < _least_move(totals, before, after, WORST_GUESS)
    return bool(totals["level_state"] != OFF and hits_before < LEAST_HITS_BEFORE and is_plausible)


def _earlier_mean(totals: Record, shift: Record) -> float:
    """The mean reward before the move, of the arms that were then in use."""
    return float(totals["shifted_reward"] if totals["level_state"] == OFF else shift["reward_before"])


def _expected(totals: Record, shift: Record, terms: Floats) -> float:
    """The mean reward that the sampled rows would have at the level that these terms give."""
    mean = inspection.at_level(totals, terms, shift["mean_plain"]) + shift["mean_offset"]
    return float(np.clip(mean, totals["base"], totals["rewards"]["high"]) if totals["counted"] else mean)


def _least_move(totals: Record, start: float, end: float, multiple: float) -> float:
    """How far the mean must go from `start`, in the direction of `end`."""
    if totals["counted"]:
        return float((start - totals["base"]) * (multiple - 1 if end > start else 1 - 1 / multiple))
    return LEAST_MEASURED_SHIFT * sqrt(totals["signal"]) * (multiple - 1) / (LEAST_MULTIPLE - 1)


def _accept_level(ensemble: Ensemble) -> None:
    """Take the present level into the coefficients and the units. The usual one is still remembered."""
    totals, rewards = ensemble.totals[0], ensemble.totals[0]["rewards"]
    best = int(ensemble.hypotheses["weight"][:DRIFT_MODELS].argmax())
    terms = ensemble.level_terms[:, MEAN, best].copy()
    multiplier = 1 + terms[MULTIPLIER]
    ensemble.means[LEVEL] = inspection.at_level(totals, terms, ensemble.means[LEVEL])
    ensemble.means[1:] *= multiplier
    ensemble.velocities[...] *= multiplier
    ensemble.covariances[...] *= multiplier**2
    ensemble.columns["prior"] *= multiplier**2
    ensemble.level_terms[...] = 0
    totals["effect_variance"] *= multiplier**2
    totals["usual_level"] = inspection.at_level(totals, terms, totals["usual_level"])
    rewards["mean"], rewards["count"] = totals["shifted_reward"], min(rewards["count"], 2 * WARM_UP)
    if totals["counted"]:
        rewards["variance"] *= multiplier
    else:
        rewards["variance"] = totals["noise"] + totals["effect_variance"] * totals["active"]

    back = (1 + totals["usual"][MULTIPLIER]) / multiplier
    totals["usual"] = back - 1, totals["usual"][ADDEND] - back * terms[ADDEND]
    totals["shifted"] = 0
