"""What a slot that got no reward teaches.

It teaches `missing_reward`, unless an outage interrupted its window: then its reward may have been turned away.
Learning those silences would teach false zeros, and learning only the rewards would teach that everything is clicked.
So each reward that did arrive vouches for as many silences as usually come with one, and the other silences are
dropped. If callers retried, that keeps nearly all of them. If no reward got through, it keeps none.
"""

from denband.serving.state.groups import Progress

# The usual ratio of silences to rewards rests on about this many of the latest rewards.
REMEMBERED_REWARDS = 400


def fill_silences(
    progress: Progress, rewards: list[float | None], missing_reward: float | None, *, interrupted: bool
) -> list[float | None]:
    """A settled decision's rewards, with None for the slots that teach nothing. They are counted into `progress`."""
    silent = rewards.count(None)
    rewarded = len(rewards) - silent
    if interrupted:
        believed = _is_vouched_for(progress, rewarded, silent)
    else:
        _note_usual(progress, rewarded, silent)
        believed = True
    if silent and believed:
        return [missing_reward if reward is None else reward for reward in rewards]
    return rewards


def _is_vouched_for(progress: Progress, rewarded: int, silent: int) -> bool:
    if progress.rewarded_slots:
        progress.vouched_silences += rewarded * progress.silent_slots / progress.rewarded_slots
    if silent > progress.vouched_silences:
        return False
    progress.vouched_silences -= silent
    return True


def _note_usual(progress: Progress, rewarded: int, silent: int) -> None:
    progress.vouched_silences = 0.0
    progress.rewarded_slots += rewarded
    progress.silent_slots += silent
    if progress.rewarded_slots > REMEMBERED_REWARDS:
        progress.rewarded_slots /= 2
        progress.silent_slots /= 2
