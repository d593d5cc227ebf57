"""Brings a group's ensemble up to date with its log, and publishes the result.

Any worker may do this at any time. The log fixes what is learned and in what order, and a publication is refused
unless it is newer than the last and follows the stored log, so two learners at once waste work but cannot
disagree.
"""

import asyncio
import logging
import time
from contextlib import suppress
from weakref import WeakValueDictionary

from cachetools import LRUCache

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.models.model import Model
from denband.models.registry import model_from_state, new_model
from denband.serving.state import damage
from denband.serving.state import log as group_log
from denband.serving.state.groups import Groups
from denband.serving.state.keys import GROUP_ID_BYTES, GroupKeys
from denband.serving.state.placements import UNKNOWN, Placement, Placements
from denband.serving.state.records import Birth, Ledger, Shelved, Summary, version
from denband.serving.train.ensemble import Checkpoint, Ensemble, teach
from denband.serving.train.joining import Joined, Pace, join
from denband.serving.train.publishing import Resident, publish
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

CACHE_BYTES = 160 * 2**20
MOST_SHELVED = 4
REFUSED_RETRY_SECONDS = 1.0
PROBE_SECONDS = 0.01

log = logging.getLogger("denband")


class Learner:
    def __init__(self, store: Store, placements: Placements, groups: Groups) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._residents: LRUCache[bytes, Resident] = LRUCache(CACHE_BYTES, lambda resident: resident.ensemble.nbytes)
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        # Groups whose placement has another policy than their ensemble, for `switch` to take in turn.
        self.outdated: dict[bytes, GroupKeys] = {}
        self.published_bytes = 0

    async def visit(self, keys: GroupKeys) -> Joined | None:
        """Settle, learn and publish. None if the group does not exist."""
        async with self._lock(keys):
            try:
                # A failover, a restore or another worker's change of policy can overtake a visit.
                with suppress(UnreadableStateError):
                    joined, published = await self._visit(keys)
                    if published:
                        return joined
                joined, published = await self._visit(keys)
            except NotFoundError:
                return None
            except UnavailableError:
                raise
            except UnreadableStateError as error:
                await damage.mark(self._store, keys, str(error))
                raise
            except Exception as error:
                cause = f"learning failed with {type(error).__name__}; the log says why"
                if await damage.mark(self._store, keys, cause):
                    log.exception("A group could not learn")
                raise UnreadableStateError(cause) from error
            if not published:
                joined.due = time.time() + REFUSED_RETRY_SECONDS
            return joined

    async def ensemble(self, keys: GroupKeys) -> Ensemble:
        """The group's ensemble as of now, for reading at once."""
        async with self._lock(keys):
            return (await self._caught_up(keys, await self._position(keys))).ensemble

    async def model_soon(self, keys: GroupKeys) -> Model:
        """The group's model, for a page: loading it may take a while, but is given up if the store stalls."""
        loading = asyncio.create_task(self.ensemble(keys))
        try:
            while not (await asyncio.wait([loading], timeout=PROBE_SECONDS))[0]:
                await self._store.read(op.get(keys.birth), urgent=True)
        except BaseException:
            if not loading.cancel():
                loading.exception()
            raise
        return loading.result().model

    async def switch(self, keys: GroupKeys) -> None:
        """Move a group to its placement's policy. The old model is shelved, and the new one learns the kept log."""
        placement = self._placement(keys)
        policy, parameters = placement.settings.policy, placement.settings.parameters
        first = await self._position(keys)
        (stored,) = await self._store.read(op.get(keys.shelf))
        shelf = codec.decode(stored, list[Shelved]) if stored else []
        found = next((each for each in shelf if (each.policy, each.parameters) == (policy, parameters)), None)
        with codec.rebuilding():
            model, offset = (
                (model_from_state(found.model), found.offset) if found else (new_model(policy, parameters), 0)
            )
        # The old policy goes on learning and serving during the long part.
        await self._teach(keys, model, offset, first.ledger.log_end)
        async with self._lock(keys):
            latest = await self._position(keys)
            resident = await self._caught_up(keys, latest)
            old = resident.ensemble
            if old.policy_revision >= placement.policy_revision:
                return
            if (old.summary.policy, old.parameters) == (policy, parameters):
                model = old.model
            else:
                await self._teach(keys, model, first.ledger.log_end, old.offset)
                aside = Shelved(old.summary.policy, old.parameters, old.offset, old.model.state())
                shelf = [*(each for each in shelf if each is not found), aside]
            # It stays out of the cache unless the store takes it, since no log entry records the switch.
            self._residents.pop(keys.id, None)
            old.adopt(model, parameters, placement.policy_revision)
            # Another worker may have learned further under the old policy, so the group is visited again.
            also = op.put(keys.shelf, codec.encode(shelf[-MOST_SHELVED:])), op.add(keys.agenda, keys.wake)
            unchanged = latest.stored_birth == first.stored_birth
            if not (unchanged and await self._publish(keys, resident, latest.ledger, *also)):
                raise UnavailableError("the group changed while its policy was being switched")
            self._residents[keys.id] = resident
        for dropped in shelf[:-MOST_SHELVED]:
            what = dropped.policy, old.summary.group, placement.name, MOST_SHELVED
            log.warning("Dropped the old %s model of group %r of placement %r: only the last %d are kept", *what)

    async def _visit(self, keys: GroupKeys) -> tuple[Joined, bool]:
        if keys.placement not in self._placements.by_id:
            # The default window would end decisions that their own placement still waits for.
            await self._placements.sync()
        resident = self._residents.get(keys.id)
        pace = resident.pace if resident else Pace()
        joined = await join(self._store, keys, self._placements.settings(keys.placement), pace)
        if joined is None:
            self._residents.pop(keys.id, None)
            joined = await self._position(keys)
            joined.due = 0
        resident = await self._caught_up(keys, joined)
        resident.pace = pace
        if not await self._publish(keys, resident, joined.ledger):
            self._residents.pop(keys.id, None)
            return joined, False
        if resident.birth.damage:
            # It was read from the store just now, and all went well.
            await damage.mark(self._store, keys, None)
        if self._placement(keys).policy_revision > resident.ensemble.policy_revision:
            self.outdated[keys.id] = keys
        return joined, True

    async def _publish(self, keys: GroupKeys, resident: Resident, ledger: Ledger, *also: op.Operation) -> bool:
        kept = int(self._placements.settings(keys.placement).retention_megabytes * 2**20)
        before = resident.published_bytes
        published = await publish(self._store, self._groups, keys, resident, ledger, kept, also)
        self.published_bytes += resident.published_bytes - before
        return published

    def _lock(self, keys: GroupKeys) -> asyncio.Lock:
        return self._locks.get(keys.id) or self._locks.setdefault(keys.id, asyncio.Lock())

    def _placement(self, keys: GroupKeys) -> Placement:
        return self._placements.by_id.get(keys.placement, UNKNOWN)

    async def _position(self, keys: GroupKeys) -> Joined:
        stored_birth, stored = await self._store.read(op.get(keys.birth), op.get(keys.ledger))
        if stored is None and stored_birth is None:
            raise NotFoundError("there is no such group")
        return Joined(stored_birth, codec.decode(stored or b"", Ledger))

    async def _teach(self, keys: GroupKeys, model: Model, start: int, end: int) -> None:
        async for _, _, entry in group_log.entries(self._store, keys, start, end):
            teach(model, entry)
            await asyncio.sleep(0)

    async def _caught_up(self, keys: GroupKeys, joined: Joined) -> Resident:
        """The ensemble at the end of the log. While it learns it is out of the cache, so a failure leaves no half."""
        resident = self._residents.pop(keys.id, None)
        if not (
            resident
            and resident.stored_birth == joined.stored_birth
            and resident.ensemble.offset <= joined.ledger.log_end
            and not await self._switched_elsewhere(keys, resident)
            and await self._advance(keys, resident.ensemble, joined)
        ):
            resident = await self._load(keys, joined.stored_birth or b"")
            # Another learner may have moved the checkpoint on, and trimmed the log, between the two reads.
            while not await self._advance(keys, resident.ensemble, joined):
                checkpointed, resident = resident.checkpointed, await self._load(keys, resident.stored_birth)
                if resident.checkpointed == checkpointed:
                    raise UnreadableStateError("stored state is damaged: part of the group's log is missing")
        self._residents[keys.id] = resident
        return resident

    async def _switched_elsewhere(self, keys: GroupKeys, resident: Resident) -> bool:
        revision = resident.ensemble.policy_revision
        if revision == self._placement(keys).policy_revision:
            return False
        born = resident.birth.key
        published = op.count(keys.scorer, version(born, revision), version(born, revision + 1))
        return await self._store.read(published) != [1]

    async def _advance(self, keys: GroupKeys, ensemble: Ensemble, joined: Joined) -> bool:
        """Learn to the end of the log. False if the stored log does not continue what the ensemble has learned."""
        ledger = joined.ledger
        start = joined.entries[0][0] if joined.entries else ledger.log_end
        if ensemble.offset < start:
            unyielded = 0
            async for _, end, entry in group_log.entries(self._store, keys, ensemble.offset, start):
                if entry.follows != ensemble.mark:
                    return False
                ensemble.learn(entry, end)
                if (unyielded := unyielded + 4 + len(entry.settled)) > 100:
                    unyielded = 0
                    await asyncio.sleep(0)
        for index, (_, end, entry) in enumerate(joined.entries):
            if index:
                await asyncio.sleep(0)
            if entry.follows == ensemble.mark:
                ensemble.learn(entry, end)
        return ensemble.mark == ledger.last_mark or ensemble.offset > ledger.log_end

    async def _load(self, keys: GroupKeys, stored_birth: bytes) -> Resident:
        birth = codec.decode(stored_birth, Birth)
        stored, summaries = await self._store.read(
            op.get(keys.checkpoint), op.members(keys.summaries, keys.id, op.after(keys.id))
        )
        if stored:
            ensemble = Ensemble.restored(codec.decode(stored, Checkpoint))
        elif summaries:
            named = codec.decode(summaries[0][GROUP_ID_BYTES:], Summary)
            ensemble = Ensemble.blank(await self._placements.ensure(named.placement), named.group)
        else:
            raise NotFoundError("there is no such group")
        return Resident(stored_birth, birth, ensemble, ensemble.offset)
