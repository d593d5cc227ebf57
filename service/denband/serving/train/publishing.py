"""Writes what a learner has learned: the small serving copy each time, and the whole state now and then."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Raw

from denband.errors import UnreadableStateError
from denband.serving.state.damage import replacing_summary
from denband.serving.state.groups import Groups
from denband.serving.state.keys import GroupKeys
from denband.serving.state.records import OFFSET_BYTES, Birth, Ledger, offset_bytes, version
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.joining import Pace
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

# A checkpoint is written once the log since the last has grown as large as the state, or at least this large.
LEAST_CHECKPOINT_BYTES = 2**15

log = logging.getLogger("denband")


@dataclass(slots=True)
class Resident:
    """An ensemble in this worker's memory, and how much of it the store is known to have."""

    stored_birth: bytes
    birth: Birth
    ensemble: Ensemble
    checkpointed: int
    published: bytes = b""
    published_bytes: int = 0
    changes_published: int = -1
    pace: Pace = field(default_factory=Pace)


async def publish(
    store: Store,
    groups: Groups,
    keys: GroupKeys,
    resident: Resident,
    ledger: Ledger,
    kept_bytes: int,
    switching: Sequence[op.Operation],
) -> bool:
    """True once the store has this, or more of the same. False if the ensemble is no longer the group's."""
    ensemble, summary, born = resident.ensemble, resident.ensemble.summary, resident.birth.key
    new = version(born, ensemble.policy_revision, ensemble.offset, ledger.decisions)
    if new == resident.published:
        return True
    summary.settled, summary.answered = ledger.decisions, ledger.answered
    scorer = ensemble.model.scorer()
    same_group = op.require_value(keys.birth, resident.stored_birth)
    transaction = [same_group, op.require_count(keys.scorer, op.after(new), op.after(born), 0)]
    if ensemble.mark:
        # A failover may have lost the entries that were just learned.
        transaction.append(op.require_count(keys.log, ensemble.mark, op.after(ensemble.mark), 1))
    copy = new + codec.encode(scorer.state())
    resident.published_bytes += len(copy)
    transaction += (op.delete(keys.scorer), op.add(keys.scorer, [copy]))
    transaction += (*replacing_summary(keys, summary), *switching)
    if summary.changes != resident.changes_published and ensemble.changes:
        transaction.append(op.put(keys.changes, codec.encode(ensemble.changes)))
    if ensemble.tally:
        transaction.append(op.put(keys.tally, codec.encode(ensemble.tally.state())))
    if switching or ensemble.offset - resident.checkpointed >= max(LEAST_CHECKPOINT_BYTES, ensemble.model.nbytes):
        # The last entry always stays, for the condition above.
        oldest = min(max(ensemble.offset - kept_bytes, 0), int.from_bytes(ensemble.mark[:OFFSET_BYTES]))
        transaction.insert(0, op.get(keys.checkpoint))
        transaction.append(op.put(keys.checkpoint, codec.encode(ensemble.checkpoint())))
        transaction.append(op.remove_range(keys.log, b"", offset_bytes(oldest)))

    replaced = await store.run(transaction)
    if replaced is None:
        overtaken = op.require_count(keys.scorer, op.after(new), version(born, ensemble.policy_revision + 1), 1)
        if await store.run([same_group, overtaken]) is None:
            return False
    else:
        resident.changes_published = summary.changes
        if replaced:
            resident.checkpointed = ensemble.offset
            _note_if_damaged(replaced[0], ensemble)
    resident.published = new
    groups.install(keys, resident.stored_birth, new, scorer)
    return True


def _note_if_damaged(checkpoint: bytes | None, ensemble: Ensemble) -> None:
    try:
        if checkpoint:
            codec.decode(checkpoint, Raw)
    except UnreadableStateError as error:
        names = ensemble.summary.group, ensemble.summary.placement
        log.error("Replaced the checkpoint of group %r of placement %r from memory, losing nothing: %s", *names, error)
