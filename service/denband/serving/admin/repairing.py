"""Discards what cannot be read of one group, and rebuilds the group from the rest. Only an operator asks for this."""

import asyncio
import os
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, structs

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.serving.state import log as group_log
from denband.serving.state.damage import replacing_summary
from denband.serving.state.decision_ids import KeyClock
from denband.serving.state.keys import GROUP_ID_BYTES, keys_named
from denband.serving.state.placements import Placement
from denband.serving.state.records import KEY_BYTES, VERSION_BYTES, Birth, Decision, Ledger, Shelved, Summary
from denband.serving.train.ensemble import ChangeRecord, Checkpoint, Ensemble
from denband.serving.train.settling import Waiting
from denband.store import codec
from denband.store import operations as op
from denband.store.codec import NewerFormatError
from denband.store.interface import Store
from denband.store.paging import pages

T = TypeVar("T")


class Repaired(Struct):
    discarded: Annotated[dict[str, int], Meta(description="How many records of each kind were unreadable or missing.")]


class Repair:
    def __init__(self, store: Store, placement: Placement, group: str, clock: KeyClock) -> None:
        self._store, self._placement, self._group, self._clock = store, placement, group, clock
        self._keys = keys_named(placement.name, group)
        self._discarded: dict[str, int] = {}
        self._conditions: list[op.Operation] = []
        self._removals: list[op.Operation] = []

    async def run(self) -> Repaired:
        keys = self._keys
        if not (await self._store.read(op.count(keys.summaries, keys.id, op.after(keys.id))))[0]:
            raise NotFoundError(f"placement {self._placement.name!r} has no group {self._group!r}")
        birth = await self._value("birth", keys.birth, Birth, needed=True)
        ledger = await self._value("ledger", keys.ledger, Ledger, needed=True)
        await self._value("shelf", keys.shelf, list[Shelved])
        await self._value("changes", keys.changes, list[ChangeRecord])
        await self._value("tally", keys.tally, dict[str, Any])
        await self._published()
        await self._waiting()
        ensemble, settled = await self._relearned(await self._checkpointed(), ledger)
        if not self._discarded:
            return Repaired({})

        born = birth.key if birth else ledger.birth if ledger else self._clock.next()
        ledger = ledger or Ledger(born, ensemble.offset, settled, ensemble.summary.learned)
        # What is left of the log may have gaps, so the chain of entries begins anew at the checkpoint.
        ensemble.offset, ensemble.mark = ledger.log_end, b""
        transaction = [
            *self._conditions,
            *self._removals,
            op.delete(keys.scorer),
            op.put(keys.birth, codec.encode(Birth(born, birth.list_length if birth else None, os.urandom(4)))),
            op.put(keys.ledger, codec.encode(structs.replace(ledger, last_mark=b""))),
            op.put(keys.checkpoint, codec.encode(ensemble.checkpoint())),
            *replacing_summary(keys, ensemble.summary),
            op.add(keys.agenda, keys.wake),
        ]
        if await self._store.run(transaction, durable=True) is None:
            raise UnavailableError("the group changed while it was being repaired")
        return Repaired(self._discarded)

    def _discard(self, kind: str, error: Exception | None, *removals: op.Operation) -> None:
        # That is not damage: a newer version can read it.
        if isinstance(error, NewerFormatError | UnavailableError):
            raise error
        self._discarded[kind] = self._discarded.get(kind, 0) + 1
        self._removals += removals

    async def _value(self, kind: str, key: bytes, record: type[T], *, needed: bool = False) -> T | None:
        try:
            (stored,) = await self._store.read(op.get(key))
            if needed:
                self._conditions.append(op.require_value(key, stored))
            return codec.decode(stored or b"", record) if stored or needed else None
        except UnreadableStateError as error:
            self._discard(kind, error, op.delete(key))
            return None

    async def _is_set(self, kind: str, key: bytes) -> bool:
        try:
            await self._store.read(op.count(key))
        except UnreadableStateError as error:
            self._discard(kind, error, op.delete(key))
            return False
        return True

    async def _published(self) -> None:
        keys = self._keys
        for kind, read, start, record in (
            ("summary", op.members(keys.summaries, keys.id, op.after(keys.id)), GROUP_ID_BYTES, Summary),
            ("scorer", op.members(keys.scorer), VERSION_BYTES, object),
        ):
            try:
                for member in (await self._store.read(read))[0]:
                    if len(member) != VERSION_BYTES:
                        codec.decode(member[start:], record)
            except UnreadableStateError as error:
                self._discard(kind, error)

    async def _waiting(self) -> None:
        keys = self._keys
        has_answers = await self._is_set("answer", keys.answers)
        if not await self._is_set("decision", keys.decisions):
            self._removals.append(op.delete(keys.answers))
            return
        async for page in pages(self._store, keys.decisions):
            spans = [(member[:KEY_BYTES], op.after(member[:KEY_BYTES])) for member in page]
            reads = [op.members(keys.answers, *span) for span in spans]
            found = await self._store.read(*reads) if has_answers else [[] for _ in page]
            for member, span, answers in zip(page, spans, found, strict=True):
                try:
                    Waiting(span[0], member, codec.decode(member[KEY_BYTES:], Decision), answers)
                except Exception as error:
                    removals = op.remove(keys.decisions, [member]), op.remove_range(keys.answers, *span)
                    self._discard("decision", error, *removals)

    async def _checkpointed(self) -> Ensemble:
        if checkpoint := await self._value("checkpoint", self._keys.checkpoint, Checkpoint):
            try:
                return Ensemble.restored(checkpoint)
            except UnreadableStateError as error:
                self._discard("checkpoint", error)
        return Ensemble.blank(self._placement, self._group)

    async def _relearned(self, ensemble: Ensemble, ledger: Ledger | None) -> tuple[Ensemble, int]:
        """The ensemble after every entry that it can learn, and how many decisions that makes."""
        keys, settled, whole = self._keys, ensemble.summary.settled, True
        if not await self._is_set("log entry", keys.log):
            return ensemble, settled
        async for page in pages(self._store, keys.log):
            for member in page:
                try:
                    offset, end, entry = group_log.read(member)
                    if offset >= ensemble.offset:
                        whole &= entry.follows == ensemble.mark
                        ensemble.learn(entry, end)
                        settled += len(entry.settled)
                except Exception as error:
                    self._discard("log entry", error, op.remove(keys.log, [member]))
                await asyncio.sleep(0)
        if not (self._discarded or (whole and ledger and ledger.log_end <= ensemble.offset)):
            self._discard("log entry", None)
        return ensemble, settled
