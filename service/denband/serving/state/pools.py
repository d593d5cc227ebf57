"""A pool's life in the store. It has a group's records, but its summary is in no list of groups.

While it is closed, its header says why, as that of a damaged group does. No worker then ranks with it or adds to it.
"""

from denband.serving.state import Transaction, groups, log, published, schedule, summaries
from denband.serving.state.groups import HEADER, PROGRESS, Header, Progress
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import PolicySwitch
from denband.serving.state.summaries import Summary

EMPTIED = "it has been emptied"
SEEDING = "it is being seeded"
# What logs call it, in place of a group's name.
NAME = "(pool)"


def erase(keys: GroupKeys) -> Transaction:
    """The visit finds nothing, and frees the ensemble in its learner's memory."""
    return [*groups.erase(keys), schedule.wake(keys)]


def empty(keys: GroupKeys, now: bytes) -> Transaction:
    """Erase it, and say when, so that it is not seeded again at once."""
    return [*erase(keys), HEADER.put(keys, Header(now, None, damage=EMPTIED)), PROGRESS.put(keys, Progress(now))]


def begin(keys: GroupKeys, header: Header, progress: Progress, first: PolicySwitch) -> Transaction:
    _, writes = log.append(keys, progress, [first])
    return [*groups.erase(keys), HEADER.put(keys, header), *writes]


def opening(keys: GroupKeys, created: bytes, policy_revision: int, summary: Summary) -> Transaction:
    return [
        HEADER.put(keys, Header(created, None)),
        published.add_scorer(keys, published.version(created, policy_revision)),
        summaries.add(keys, summary),
        schedule.wake(keys),
    ]
