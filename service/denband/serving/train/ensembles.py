"""The ensembles in this worker's memory, and how each is brought up to date with its log."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from cachetools import LRUCache

from denband.errors import NotFoundError, UnreadableStateError
from denband.models.sharing.trust import THIN
from denband.serving import pacing
from denband.serving.events.keeping import Retention
from denband.serving.state import log, summaries
from denband.serving.state.bases import Base
from denband.serving.state.groups import HEADER, Header, Progress
from denband.serving.state.keys import GroupKeys
from denband.serving.state.published import CHECKPOINT
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.handover import read_start
from denband.serving.train.joining import Position, ReadAhead, read_position
from denband.serving.train.learning import learn_log
from denband.serving.warming import until_compiled
from denband.store import codec
from denband.store.interface import Store

CACHE_BYTES = 100 * 2**20


@dataclass(slots=True)
class Cached:
    """An ensemble, and how much of it the store is known to have."""

    stored_header: bytes
    header: Header
    ensemble: Ensemble
    checkpoint_offset: int
    # Until the ensemble is first published, how much of the log format version 1 had learned.
    handover_offset: int | None = None
    # The ensemble as it was at that point, to keep as a base.
    inherited: tuple[Base, bytes] | None = None
    published_version: bytes = b""
    published_changes: int = -1
    # The retention to which its log is known to have been trimmed.
    retention: Retention | None = None
    # When the operator was last told that it cuts events' windows short.
    warned_at: float = 0.0
    # When pieces of large decisions that are needed no more were last removed.
    swept_at: float = 0.0
    read_ahead: ReadAhead = field(default_factory=ReadAhead)


class Ensembles:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: LRUCache[bytes, Cached] = LRUCache(CACHE_BYTES, _size_of)
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        # Shared by all the groups that are learning.
        self.turn = pacing.Turn()

    def lock(self, keys: GroupKeys) -> asyncio.Lock:
        """Whoever reads or changes a group's ensemble holds this, since either may happen in a thread."""
        return self._locks.get(keys.id) or self._locks.setdefault(keys.id, asyncio.Lock())

    def read_ahead(self, keys: GroupKeys) -> ReadAhead:
        cached = self._cache.get(keys.id)
        return cached.read_ahead if cached else ReadAhead()

    def drop(self, keys: GroupKeys) -> None:
        self._cache.pop(keys.id, None)

    @asynccontextmanager
    async def reading(self, keys: GroupKeys) -> AsyncIterator[Ensemble]:
        """The group's ensemble as of now. It learns nothing meanwhile."""
        async with self.lock(keys):
            yield (await self.caught_up(keys, await read_position(self._store, keys))).ensemble

    async def current(self, keys: GroupKeys) -> Ensemble:
        """The group's ensemble as of now, for reading before the caller next awaits anything."""
        async with self.reading(keys) as ensemble:
            return ensemble

    async def caught_up(self, keys: GroupKeys, position: Position) -> Cached:
        """The ensemble at the end of the log. While it learns it is out of the cache, so a failure leaves no half."""
        await until_compiled()
        cached = self._cache.pop(keys.id, None)
        is_usable = (
            cached is not None
            and cached.stored_header == position.stored_header
            and cached.ensemble.offset <= position.progress.log_end
        )
        if not (cached and is_usable and await self._advance(keys, cached.ensemble, position)):
            cached = await self._rebuilt(keys, position)
        self._cache[keys.id] = cached
        return cached

    async def _rebuilt(self, keys: GroupKeys, position: Position) -> Cached:
        """From the checkpoint and the log."""
        tried = None
        while True:
            cached = await self._load(keys, position.stored_header or b"")
            if cached.checkpoint_offset == tried:
                raise UnreadableStateError("stored state is damaged: part of the group's log is missing")
            if await self._advance(keys, cached.ensemble, position):
                return cached
            # Another learner may have moved the checkpoint on, and trimmed the log, between the two reads.
            tried = cached.checkpoint_offset

    async def _load(self, keys: GroupKeys, stored_header: bytes) -> Cached:
        header = HEADER.decode(stored_header)
        checkpoint, listed, handover = await read_start(self._store, keys)
        if checkpoint:
            ensemble = await pacing.run(len(checkpoint) * pacing.RECORD_BYTE_COST, _restored, checkpoint, learning=True)
            if codec.is_of_version_1(checkpoint) and not ensemble.model.learned:
                # Its weights could not be converted.
                await learn_log(self._store, keys, ensemble.model, 0, ensemble.offset)
        elif listed:
            summary = summaries.decode(listed[0])
            ensemble = Ensemble.blank(summary.placement, summary.group)
        else:
            raise NotFoundError("there is no such group")
        ensemble.expect(handover)
        cached = Cached(stored_header, header, ensemble, ensemble.offset, handover.offset if handover else None)
        if handover:
            await self._advance(keys, ensemble, Position(stored_header, Progress(b"", handover.offset)))
            if ensemble.summary.learned > THIN:
                cached.inherited = ensemble.base(), codec.encode(ensemble.checkpoint())
        return cached

    async def _advance(self, keys: GroupKeys, ensemble: Ensemble, position: Position) -> bool:
        """Learn to the end of the log. False if the stored log does not continue what the ensemble has learned."""
        progress, turn = position.progress, pacing.Turn(within=self.turn)
        in_hand_from = position.records[0].start if position.records else progress.log_end
        async for record in log.records(self._store, keys, ensemble.offset, in_hand_from):
            if record.previous != ensemble.last_record:
                return False
            await turn.learn(ensemble.following(record))
        for record in position.records:
            if record.previous == ensemble.last_record and (whole := await log.completed(self._store, keys, record)):
                await turn.learn(ensemble.following(whole))
        return ensemble.last_record == progress.last_record or ensemble.offset > progress.log_end


def _size_of(cached: Cached) -> int:
    """With a wide model for each of many events, one may need more than the whole cache, which would refuse it."""
    return min(cached.ensemble.nbytes, CACHE_BYTES)


def _restored(checkpoint: bytes) -> Ensemble:
    return Ensemble.restored(CHECKPOINT.decode(checkpoint))
