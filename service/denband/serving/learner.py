"""Brings a group's ensemble up to date with its log, and publishes the result.

Any worker may do this at any time. The log fixes what is learned and in what order, and a publication is refused
unless it is newer than the last, so two learners at once waste work but cannot disagree.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from cachetools import LRUCache
from msgspec import structs

from denband.errors import NotFoundError, UnreadableStateError
from denband.features.model import Model
from denband.serving import log as group_log
from denband.serving.ensemble import Checkpoint, Ensemble, teach
from denband.serving.groups import Groups, version
from denband.serving.joining import Joined, Pace, join
from denband.serving.keys import GROUP_ID_BYTES, GroupKeys
from denband.serving.placements import UNKNOWN, Placement, Placements
from denband.serving.records import Ledger, Shelved, Summary, offset_bytes
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

CACHE_BYTES = 160 * 2**20
# A checkpoint is written once the log since the last has grown as large as the state, or at least this large.
LEAST_CHECKPOINT_BYTES = 2**15
MOST_SHELVED = 4

log = logging.getLogger("denband")


@dataclass(slots=True)
class Resident:
    """An ensemble in this worker's memory, and how much of it the store is known to have."""

    birth: bytes
    ensemble: Ensemble
    checkpointed: int
    published: bytes = b""
    changes_published: int = -1
    settled_published: int = -1
    pace: Pace = field(default_factory=Pace)


class Learner:
    def __init__(self, store: Store, placements: Placements, groups: Groups) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._residents: LRUCache[bytes, Resident] = LRUCache(CACHE_BYTES, lambda resident: resident.ensemble.nbytes)
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        # Groups whose placement has another policy than their ensemble, for `switch` to take in turn.
        self.outdated: dict[bytes, GroupKeys] = {}

    async def visit(self, keys: GroupKeys) -> Joined | None:
        """Settle, learn and publish. None if the group does not exist."""
        async with self._lock(keys):
            resident = self._residents.get(keys.id)
            pace = resident.pace if resident else Pace()
            joined = await join(self._store, keys, self._placements.settings(keys.placement), pace)
            if joined is None:
                self._residents.pop(keys.id, None)
                return None
            try:
                resident = await self._caught_up(keys, joined)
                resident.pace = pace
                if not await self._publish(keys, resident, joined.ledger):
                    joined.due = 0
            except NotFoundError:
                return None
            except UnreadableStateError as error:
                await self._mark_damaged(keys, error)
                raise
            if self._placement(keys).policy_revision > resident.ensemble.policy_revision:
                self.outdated[keys.id] = keys
            return joined

    async def ensemble(self, keys: GroupKeys) -> Ensemble:
        """The group's ensemble as of now, for reading at once."""
        async with self._lock(keys):
            return (await self._caught_up(keys, Joined(await self._ledger(keys)))).ensemble

    async def model_soon(self, keys: GroupKeys) -> Model:
        """The group's model, for a request that must not wait on a store that has stalled."""
        await self._store.read(op.get(keys.birth), urgent=True)
        return (await self.ensemble(keys)).model

    async def switch(self, keys: GroupKeys) -> None:
        """Move a group to its placement's policy. The old model is shelved, and the new one learns the kept log."""
        placement = self._placement(keys)
        policy, parameters = placement.settings.policy, placement.settings.parameters
        ledger = await self._ledger(keys)
        (stored,) = await self._store.read(op.get(keys.shelf))
        shelf = codec.decode(stored, list[Shelved]) if stored else []
        found = next((each for each in shelf if (each.policy, each.parameters) == (policy, parameters)), None)
        model, offset = (Model.from_state(found.model), found.offset) if found else (Model(policy, parameters), 0)
        # The old policy goes on learning and serving during the long part.
        await self._teach(keys, model, offset, ledger.log_end)
        async with self._lock(keys):
            latest = await self._ledger(keys)
            resident = await self._caught_up(keys, Joined(latest))
            old = resident.ensemble
            if latest.birth != ledger.birth or old.policy_revision >= placement.policy_revision:
                return
            if (old.summary.policy, old.parameters) == (policy, parameters):
                model = old.model
            else:
                await self._teach(keys, model, ledger.log_end, old.offset)
                aside = Shelved(old.summary.policy, old.parameters, old.offset, old.model.state())
                shelf = [*(each for each in shelf if each is not found), aside][-MOST_SHELVED:]
            # It stays out of the cache unless the store takes it, since no log entry records the switch.
            self._residents.pop(keys.id, None)
            old.adopt(model, parameters, placement.policy_revision)
            if await self._publish(keys, resident, latest, op.put(keys.shelf, codec.encode(shelf))):
                self._residents[keys.id] = resident

    def _lock(self, keys: GroupKeys) -> asyncio.Lock:
        return self._locks.get(keys.id) or self._locks.setdefault(keys.id, asyncio.Lock())

    def _placement(self, keys: GroupKeys) -> Placement:
        return self._placements.by_id.get(keys.placement, UNKNOWN)

    async def _ledger(self, keys: GroupKeys) -> Ledger:
        (stored,) = await self._store.read(op.get(keys.ledger))
        if stored is None:
            raise NotFoundError("there is no such group")
        return codec.decode(stored, Ledger)

    async def _teach(self, keys: GroupKeys, model: Model, start: int, end: int) -> None:
        async for _, _, entry in group_log.entries(self._store, keys, start, end):
            teach(model, entry)
            await asyncio.sleep(0)

    async def _caught_up(self, keys: GroupKeys, joined: Joined) -> Resident:
        """The ensemble at the end of the log. While it learns it is out of the cache, so a failure leaves no half."""
        resident = self._residents.pop(keys.id, None)
        ledger = joined.ledger
        start = joined.entries[0][0] if joined.entries else ledger.log_end
        if not (resident and resident.birth == ledger.birth and await self._can_resume(keys, resident, start)):
            resident = await self._load(keys, ledger.birth)
            # Another learner may have moved the checkpoint on, and trimmed the log, between the two reads.
            while not await self._replay(keys, resident.ensemble, start):
                checkpointed, resident = resident.checkpointed, await self._load(keys, ledger.birth)
                if resident.checkpointed == checkpointed:
                    raise UnreadableStateError("stored state is damaged: part of the group's log is missing")
        for index, (offset, end, entry) in enumerate(joined.entries):
            if index:
                await asyncio.sleep(0)
            if offset == resident.ensemble.offset:
                resident.ensemble.learn(entry, end)
        self._residents[keys.id] = resident
        return resident

    async def _can_resume(self, keys: GroupKeys, resident: Resident, end: int) -> bool:
        ensemble = resident.ensemble
        if ensemble.offset > end:
            # A failover lost the end of the log.
            return False
        if ensemble.policy_revision < self._placement(keys).policy_revision:
            switched = version(resident.birth, ensemble.policy_revision + 1, 0)
            if (await self._store.read(op.count(keys.scorer, switched)))[0]:
                return False
        return ensemble.offset == end or await self._replay(keys, ensemble, end)

    async def _replay(self, keys: GroupKeys, ensemble: Ensemble, end: int) -> bool:
        unyielded = 0
        async for offset, following, entry in group_log.entries(self._store, keys, ensemble.offset, end):
            if offset != ensemble.offset:
                return False
            ensemble.learn(entry, following)
            if (unyielded := unyielded + 4 + len(entry.settled)) > 100:
                unyielded = 0
                await asyncio.sleep(0)
        return ensemble.offset >= end

    async def _load(self, keys: GroupKeys, birth: bytes) -> Resident:
        stored, summaries = await self._store.read(
            op.get(keys.checkpoint), op.members(keys.summaries, keys.id, op.after(keys.id))
        )
        if not summaries:
            raise NotFoundError("there is no such group")
        if stored:
            ensemble = Ensemble.restored(codec.decode(stored, Checkpoint))
            return Resident(birth, ensemble, ensemble.offset)
        named = codec.decode(summaries[0][GROUP_ID_BYTES:], Summary)
        placement = self._placements.by_id.get(keys.placement) or await self._placements.ensure(named.placement)
        settings = placement.settings
        model = Model(settings.policy, settings.parameters)
        summary = Summary(named.placement, named.group, settings.policy, experts=model.policy.experts())
        return Resident(birth, Ensemble(summary, settings.parameters, placement.policy_revision, model), 0)

    async def _publish(self, keys: GroupKeys, resident: Resident, ledger: Ledger, *shelf: op.Operation) -> bool:
        """False if the store has something newer, in which case this worker's view may need another visit."""
        ensemble, summary = resident.ensemble, resident.ensemble.summary
        new = version(resident.birth, ensemble.policy_revision, ensemble.offset)
        if new == resident.published and ledger.decisions == resident.settled_published:
            return True
        summary.settled, summary.answered = ledger.decisions, ledger.answered
        scorer = ensemble.model.scorer()
        transaction = [
            op.require_count(keys.scorer, resident.birth, op.after(new), 1),
            op.delete(keys.scorer),
            op.add(keys.scorer, [new + codec.encode(scorer.state())]),
            *_replacing_summary(keys, summary),
            *shelf,
        ]
        if summary.changes != resident.changes_published and ensemble.changes:
            transaction.append(op.put(keys.changes, codec.encode(ensemble.changes)))
        if ensemble.tally:
            transaction.append(op.put(keys.tally, codec.encode(ensemble.tally.state())))
        if shelf or ensemble.offset - resident.checkpointed >= max(LEAST_CHECKPOINT_BYTES, ensemble.model.nbytes):
            kept = int(self._placements.settings(keys.placement).retention_megabytes * 2**20)
            transaction.append(op.put(keys.checkpoint, codec.encode(ensemble.checkpoint())))
            transaction.append(op.remove_range(keys.log, b"", offset_bytes(max(ensemble.offset - kept, 0))))
            resident.checkpointed = ensemble.offset
        self._groups.install(keys, new, scorer)
        if await self._store.run(transaction) is None:
            resident.published, resident.settled_published = new, ledger.decisions
            return False
        resident.published, resident.settled_published, resident.changes_published = (
            new,
            ledger.decisions,
            summary.changes,
        )
        return True

    async def _mark_damaged(self, keys: GroupKeys, error: UnreadableStateError) -> None:
        """Say so where people look. The damaged record itself is left as it is."""
        (summaries,) = await self._store.read(op.members(keys.summaries, keys.id, op.after(keys.id)))
        for member in summaries:
            summary = codec.decode(member[GROUP_ID_BYTES:], Summary)
            if summary.damage is None:
                log.error("Group %r of placement %r has stopped learning: %s", summary.group, summary.placement, error)
                exists = op.require_count(keys.summaries, keys.id, op.after(keys.id), 1)
                await self._store.run([exists, *_replacing_summary(keys, structs.replace(summary, damage=str(error)))])


def _replacing_summary(keys: GroupKeys, summary: Summary) -> list[op.Operation]:
    return [
        op.remove_range(keys.summaries, keys.id, op.after(keys.id)),
        op.add(keys.summaries, [keys.id + codec.encode(summary)]),
    ]
