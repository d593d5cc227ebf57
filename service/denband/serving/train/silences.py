"""What a slot that got no reward teaches.

It teaches `missing_reward`, unless an outage interrupted its window: then its reward may have been turned away.
Learning those silences would teach false zeros, and learning only the rewards would teach that everything is clicked.
So each reward that did arrive vouches for as many silences as usually come with one, and the other silences are
dropped. If callers retried, that keeps nearly all of them. If no reward got through, it keeps next to none.
Lost rewards leave one long run of silences, so a run that is improbable is dropped whole.

What is usual depends on the arm. Judged by its group, a poor arm that is being explored would lose its true silences,
and seem as good as the others. A young group finds out from the decisions that had time for most rewards to come.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from math import log
from typing import Protocol
from zlib import crc32

from denband.serving.state.groups import Progress
from denband.serving.state.waiting import Decision, key_time
from denband.serving.windows import Window

# The usual chance of a reward rests on up to this many of the latest rewards, and is known from this many.
REMEMBERED_REWARDS = 400
FEWEST_REWARDS = 20
# The arms shown last have chances of their own, in which the group's chance counts as this many slots.
REMEMBERED_ARMS = 32
GROUP_WEIGHT = 2
HIGHEST_CHANCE = 0.999
# What up to this many rewards vouch for carries over to the next outage, since in a short one rewards are few.
CARRIED_REWARDS = 3
# A run's surprise is minus the logarithm of its chance. This limit drops about 2% of true silences.
MOST_SURPRISE = -log(0.003)


class Outcome(Protocol):
    key: bytes
    decision: Decision
    # One for each slot, and None for a silence.
    rewards: list[float | None]


def believed(progress: Progress, window: Window, done: Sequence[Outcome], later: Iterable[Outcome]) -> list[bool]:
    """For each decision that is settled, whether its silences count. They are counted into `progress`.

    `later` are the decisions that follow them, as far as they are known.
    """
    progress.arm_slots = dict(progress.arm_slots)
    verdicts = []
    run_end, run_is_probable = 0, True
    for position, outcome in enumerate(done):
        if not _is_in_doubt(progress, window, outcome):
            _note_usual(progress, outcome)
            verdicts.append(True)
            continue
        if not _is_silent(outcome):
            progress.run_surprise, run_is_probable = 0.0, True
        elif position >= run_end:
            run = _run(progress, window, islice(done, position, None))
            run_end = position + len(run)
            progress.run_surprise += _surprise(progress, run)
            rest = _run(progress, window, later) if run_end == len(done) else []
            run_is_probable = progress.run_surprise + _surprise(progress, rest) <= MOST_SURPRISE
        verdicts.append(run_is_probable and _is_vouched_for(progress, outcome))
    return verdicts


def _is_in_doubt(progress: Progress, window: Window, outcome: Outcome) -> bool:
    made = key_time(outcome.key)
    return window.interrupted(made) and not (progress.rewarded_slots < FEWEST_REWARDS and window.had_usual_time(made))


def _is_silent(outcome: Outcome) -> bool:
    return outcome.rewards.count(None) == len(outcome.rewards)


def _run(progress: Progress, window: Window, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The first of these, for as long as they are silent and in doubt."""
    return list(takewhile(lambda each: _is_silent(each) and _is_in_doubt(progress, window, each), outcomes))


def _surprise(progress: Progress, run: list[Outcome]) -> float:
    return -sum(log(1 - _usual_chance(progress, arm)) for outcome in run for arm in outcome.decision.arms)


def _is_vouched_for(progress: Progress, outcome: Outcome) -> bool:
    """Silences are believed while the slots that were learned have more rewards than their chances add up to."""
    expected = 0.0
    for arm, reward in zip(outcome.decision.arms, outcome.rewards, strict=True):
        if reward is None:
            expected += _usual_chance(progress, arm)
        else:
            progress.spare_rewards += 1 - _usual_chance(progress, arm)
    if progress.spare_rewards <= 0:
        return False
    progress.spare_rewards -= expected
    return True


def _usual_chance(progress: Progress, arm: str) -> float:
    """Of a reward, outside outages."""
    rewarded = max(progress.rewarded_slots, 1)
    in_group = rewarded / (rewarded + progress.silent_slots)
    own_rewarded, own_silent = progress.arm_slots.get(crc32(arm.encode()), (0, 0))
    return min((own_rewarded + GROUP_WEIGHT * in_group) / (own_rewarded + own_silent + GROUP_WEIGHT), HIGHEST_CHANCE)


def _note_usual(progress: Progress, outcome: Outcome) -> None:
    silent = outcome.rewards.count(None)
    progress.run_surprise = 0.0
    progress.rewarded_slots += len(outcome.rewards) - silent
    progress.silent_slots += silent
    if progress.rewarded_slots > REMEMBERED_REWARDS:
        progress.rewarded_slots /= 2
        progress.silent_slots /= 2
    if progress.spare_rewards > CARRIED_REWARDS:
        progress.spare_rewards = CARRIED_REWARDS
    # A caller that reports every outcome is spared this work.
    if progress.silent_slots >= 1:
        for arm, reward in zip(outcome.decision.arms, outcome.rewards, strict=True):
            _note_slot(progress.arm_slots, crc32(arm.encode()), is_silent=reward is None)


def _note_slot(arm_slots: dict[int, tuple[int, int]], arm: int, *, is_silent: bool) -> None:
    rewarded, silent = arm_slots.pop(arm, (0, 0))
    if rewarded > REMEMBERED_REWARDS:
        rewarded, silent = rewarded // 2, silent // 2
    arm_slots[arm] = (rewarded, silent + 1) if is_silent else (rewarded + 1, silent)
    if len(arm_slots) > REMEMBERED_ARMS:
        del arm_slots[next(iter(arm_slots))]
