"""Discards what cannot be read of one group, and rebuilds the group from the rest. Only an operator asks for this."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, structs

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.decision_ids import KeyClock
from denband.serving.pacing import Turn, chunks
from denband.serving.requests import no_group
from denband.serving.state import Transaction, bases, groups, log, published, schedule, summaries, waiting
from denband.serving.state.bases import BaseState
from denband.serving.state.events import late
from denband.serving.state.groups import HEADER, PROGRESS, Header, Progress
from denband.serving.state.keys import keys_named
from denband.serving.state.log import Record
from denband.serving.state.placements import Placement
from denband.serving.state.published import ARMS, CHANGES, CHECKPOINT, SHELF, TALLY
from denband.serving.state.retractions import MARK
from denband.serving.state.values import GroupValue
from denband.serving.state.waiting import KEY_BYTES
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.settling import Waiting
from denband.serving.warming import until_compiled
from denband.store import codec
from denband.store.chunks import read_in_chunks
from denband.store.codec import NewerFormatError
from denband.store.interface import Store

T = TypeVar("T")


class Repaired(Struct):
    discarded: Annotated[dict[str, int], Meta(description="How many records of each kind were unreadable or missing.")]


class Repair:
    def __init__(self, store: Store, placement: Placement, group: str, clock: KeyClock) -> None:
        self._store, self._placement, self._group, self._clock = store, placement, group, clock
        self._keys = keys_named(placement.name, group)
        self._discarded: Counter[str] = Counter()
        self._conditions: Transaction = []
        self._removals: Transaction = []

    async def run(self) -> Repaired:
        await until_compiled()
        if await self._store.read(summaries.exists(self._keys)) == [0]:
            raise no_group(self._placement.name, self._group)
        header = await self._value(HEADER, needed=True)
        progress = await self._value(PROGRESS, needed=True)
        optional: list[GroupValue[Any]] = [SHELF, CHANGES, TALLY, ARMS, MARK]
        for value in optional:
            await self._value(value)
        await self._check_published()
        await self._check_bases()
        await self._check_waiting()
        await self._check_arrivals()
        ensemble = await self._checkpointed()
        settled = ensemble.summary.settled + await self._relearn(ensemble, progress)
        if self._discarded:
            created = header.created if header else progress.created if progress else self._clock.next()
            header = Header(created, header.list_length if header else None, epoch=os.urandom(4))
            progress = progress or Progress(created, ensemble.offset, settled, answered_from=self._clock.next())
            await self._rebuild(header, progress, ensemble)
        return Repaired(dict(self._discarded))

    async def _rebuild(self, header: Header, progress: Progress, ensemble: Ensemble) -> None:
        keys = self._keys
        await Turn().learn(ensemble.learning_backlog())
        # What is left of the log may have gaps, so the chain of records begins anew at the checkpoint.
        ensemble.offset, ensemble.last_record = progress.log_end, b""
        checkpoint, has_events = ensemble.checkpoint(), progress.has_events or bool(ensemble.summary.events)
        (shelf,) = [None] if "shelf" in self._discarded else await self._store.read(SHELF.get(keys))
        transaction = [
            *self._conditions,
            *self._removals,
            published.delete_scorer(keys),
            HEADER.put(keys, header),
            PROGRESS.put(keys, structs.replace(progress, last_record=b"", has_events=has_events)),
            CHECKPOINT.put(keys, checkpoint),
            MARK.delete(keys),
            bases.erase(keys),
            *bases.put(keys, ensemble.base(), BaseState(codec.encode(checkpoint), shelf)),
            *summaries.replace(keys, ensemble.summary),
            schedule.wake(keys),
        ]
        if await self._store.run(transaction, durable=True) is None:
            raise UnavailableError("the group changed while it was being repaired")

    def _discard(self, kind: str, error: Exception | None, removals: Transaction) -> None:
        # That is not damage: a newer version can read it.
        if isinstance(error, NewerFormatError | UnavailableError):
            raise error
        self._discarded[kind] += 1
        self._removals += removals

    async def _value(self, value: GroupValue[T], *, needed: bool = False) -> T | None:
        keys = self._keys
        try:
            (stored,) = await self._store.read(value.get(keys))
            if needed:
                self._conditions.append(value.require(keys, stored))
            return value.decode(stored) if stored or needed else None
        except UnreadableStateError as error:
            self._discard(value.name, error, [value.delete(keys)])
            return None

    async def _is_set(self, kind: str, key: bytes) -> bool:
        try:
            await self._store.read(groups.check_is_set(key))
        except UnreadableStateError as error:
            self._discard(kind, error, [groups.delete_set(key)])
            return False
        return True

    async def _check_published(self) -> None:
        """The rebuilt group replaces both, so they are only counted."""
        for kind, read, decode in (
            ("summary", summaries.get(self._keys), summaries.decode),
            ("scorer", published.get_scorer(self._keys), published.decode_scorer),
        ):
            try:
                (members,) = await self._store.read(read)
                for member in members:
                    decode(member)
            except UnreadableStateError as error:
                self._discard(kind, error, [])

    async def _check_bases(self) -> None:
        """The rebuilt group has only itself for a base, so they too are only counted."""
        try:
            (index,) = await self._store.read(bases.get_index(self._keys))
            for base in bases.decode_index(index):
                await bases.read_state(self._store, self._keys, base)
        except UnreadableStateError as error:
            self._discard("base", error, [])

    async def _check_waiting(self) -> None:
        keys = self._keys
        await self._is_set("list of answered decisions", keys.answered)
        has_feedback = await self._is_set("feedback", keys.feedback)
        if not await self._is_set("decision", keys.decisions):
            self._removals.append(groups.delete_set(keys.feedback))
            return
        async for members in read_in_chunks(self._store, keys.decisions):
            for chunk in chunks(members):
                await self._check_decisions(chunk, has_feedback)

    async def _check_decisions(self, members: Sequence[bytes], has_feedback: bool) -> None:
        keys = self._keys
        reads = [waiting.get_feedback_of(keys, member[:KEY_BYTES]) for member in members]
        found = await self._store.read(*reads) if has_feedback else [[] for _ in members]
        for member, feedback in zip(members, found, strict=True):
            try:
                Waiting(member, feedback)
            except Exception as error:
                key = member[:KEY_BYTES]
                removals = [waiting.remove_decisions(keys, [member]), waiting.remove_feedback_of(keys, key)]
                self._discard("decision", error, removals)

    async def _check_arrivals(self) -> None:
        keys = self._keys
        if await self._is_set("late event", keys.arrivals):
            async for members in read_in_chunks(self._store, keys.arrivals):
                for member in members:
                    try:
                        late.decode_arrival(member)
                    except Exception as error:
                        self._discard("late event", error, [late.remove_arrivals(keys, [member])])

    async def _checkpointed(self) -> Ensemble:
        if checkpoint := await self._value(CHECKPOINT):
            try:
                return Ensemble.restored(checkpoint)
            except UnreadableStateError as error:
                self._discard("checkpoint", error, [])
        return Ensemble.under(self._placement, self._group)

    async def _relearn(self, ensemble: Ensemble, progress: Progress | None) -> int:
        """Apply every record that can be. Returns how many decisions they hold."""
        keys, turn = self._keys, Turn()
        settled, has_gap = 0, False
        await self._is_set("list of imports", keys.imported)
        await self._is_set("index of decisions", keys.index)
        await self._is_set("set of large decisions", keys.pieces)
        if not await self._is_set("log entry", keys.log):
            return settled
        async for members in read_in_chunks(self._store, keys.log):
            for member in members:
                await turn.give_way()
                try:
                    record = log.decode(member)
                    if record.start >= ensemble.offset:
                        has_gap |= record.previous != ensemble.last_record
                        await turn.learn(ensemble.following(await self._completed(record)))
                        settled += sum(not each.is_late for each in record.settled)
                except Exception as error:
                    self._discard("log entry", error, [log.remove(keys, member)])
        ends_early = progress is None or ensemble.offset < progress.log_end
        if (has_gap or ends_early) and not self._discarded:
            self._discard("log entry", None, [])
        return settled

    async def _completed(self, record: Record) -> Record:
        whole = await log.completed(self._store, self._keys, record)
        if whole is None:
            raise UnreadableStateError("stored state is damaged: part of a large decision is missing")
        return whole
