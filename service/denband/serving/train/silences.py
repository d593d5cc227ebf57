"""What a slot that got no reward teaches.

It teaches `missing_reward`, unless an outage interrupted its window: then its reward may have been turned away.
Learning those silences would teach false zeros, and learning only the rewards would teach that everything is clicked.
So each reward that did arrive vouches for as many silences as usually come with one, and the other silences are
dropped. If callers retried, that keeps nearly all of them. If no reward got through, it keeps next to none.
Lost rewards leave one long run of silences, so a run is also dropped from where it becomes improbable.

A young group does not know what is usual. It finds out from the decisions that had time for most rewards to come.
"""

from math import log

from denband.serving.state.groups import Progress
from denband.serving.windows import Window

# The usual ratio of silences to rewards rests on up to this many of the latest rewards, and is known from this many.
REMEMBERED_REWARDS = 400
FEWEST_REWARDS = 20
# What up to this many rewards vouch for carries over to the next outage, since in a short one rewards are few.
CARRIED_REWARDS = 3
# The chance of a run of silences, at the usual ratio, below which it is not believed.
IMPROBABLE = 0.03


def fill_silences(
    progress: Progress, rewards: list[float | None], made: float, window: Window, missing_reward: float | None
) -> list[float | None]:
    """A settled decision's rewards, with None for the slots that teach nothing. They are counted into `progress`."""
    silent = rewards.count(None)
    rewarded = len(rewards) - silent
    if not window.interrupted(made) or (progress.rewarded_slots < FEWEST_REWARDS and window.had_usual_time(made)):
        _note_usual(progress, rewarded, silent)
    elif not _is_vouched_for(progress, rewarded, silent):
        return rewards
    return [missing_reward if reward is None else reward for reward in rewards] if silent else rewards


def _is_vouched_for(progress: Progress, rewarded: int, silent: int) -> bool:
    progress.vouched_silences += rewarded * _silences_for_each_reward(progress)
    progress.silent_run = 0 if rewarded else progress.silent_run + silent
    if silent > progress.vouched_silences or progress.silent_run > _longest_probable_run(progress):
        return False
    progress.vouched_silences -= silent
    return True


def _note_usual(progress: Progress, rewarded: int, silent: int) -> None:
    progress.silent_run = 0
    progress.rewarded_slots += rewarded
    progress.silent_slots += silent
    if progress.rewarded_slots > REMEMBERED_REWARDS:
        progress.rewarded_slots /= 2
        progress.silent_slots /= 2
    if progress.vouched_silences:
        most = CARRIED_REWARDS * _silences_for_each_reward(progress)
        progress.vouched_silences = min(progress.vouched_silences, most)


def _longest_probable_run(progress: Progress) -> float:
    ratio = _silences_for_each_reward(progress)
    return log(IMPROBABLE) / log(ratio / (1 + ratio)) if ratio else 0.0


def _silences_for_each_reward(progress: Progress) -> float:
    return progress.silent_slots / max(progress.rewarded_slots, 1)
