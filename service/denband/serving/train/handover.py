"""What format version 1 last published about a group, which learning its log anew would not quite give again.

A checkpoint may be far behind the log's end, and today's learner makes other sense of the rest. So on reaching that
end an ensemble takes over the published counts, change points and weights, and only then goes its own way.
"""

from contextlib import suppress

from msgspec import Struct

from denband.errors import UnreadableStateError
from denband.policies.policy import State
from denband.serving.state import published, summaries
from denband.serving.state.keys import GroupKeys
from denband.serving.state.published import CHANGES, CHECKPOINT, ChangeRecord
from denband.serving.state.summaries import Summary
from denband.store.interface import Store


class Handover(Struct):
    # How much of the log had been learned.
    offset: int
    summary: Summary
    changes: list[ChangeRecord]
    scorer: State


async def read_start(store: Store, keys: GroupKeys) -> tuple[bytes | None, list[bytes], Handover | None]:
    """The stored checkpoint, the group's summary in a list, and the handover unless it has been made."""
    reads = CHECKPOINT.get(keys), summaries.get(keys)
    checkpoint, listed = await store.read(*reads)
    if not (listed and summaries.is_of_version_1(listed[0])):
        return checkpoint, listed, None
    # All in one read, since another worker may make the handover meanwhile.
    checkpoint, listed, changes, scorers = await store.read(*reads, CHANGES.get(keys), published.get_scorer(keys))
    handover = None
    # Damaged copies are made again from the checkpoint and the log.
    with suppress(UnreadableStateError):
        if (
            listed
            and scorers
            and summaries.is_of_version_1(listed[0])
            and (scorer := published.decode_scorer(scorers[-1]))
        ):
            offset, summary = published.offset_in(scorers[-1]), summaries.decode(listed[0])
            handover = Handover(offset, summary, CHANGES.decode(changes) if changes else [], scorer)
    return checkpoint, listed, handover
