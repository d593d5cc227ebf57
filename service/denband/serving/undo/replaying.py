"""Learns a group's log again from one of its bases, perhaps without some decisions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from msgspec import structs

from denband.errors import UnreadableStateError
from denband.models.model import Model
from denband.models.registry import drop_contexts, learns_events, model_from_state, new_model
from denband.serving import pacing
from denband.serving.state import Transaction, bases, log
from denband.serving.state.bases import ORIGIN, Base, BaseState
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import PolicySwitch, Record, Settled
from denband.serving.state.placements import Placement
from denband.serving.state.published import CHECKPOINT, SHELF, Shelved
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.learning import learn_log
from denband.serving.train.switching import MOST_SHELVED, Successor
from denband.store import codec
from denband.store.interface import Store


@dataclass(slots=True)
class Counts:
    decisions: int = 0
    answered: int = 0

    def add(self, settled: Settled) -> None:
        if not settled.is_late:
            self.decisions += 1
            self.answered += settled.answered


class Replay:
    def __init__(
        self, store: Store, keys: GroupKeys, ensemble: Ensemble, shelf: list[Shelved], turn: pacing.Turn
    ) -> None:
        self._store, self._keys, self._turn = store, keys, turn
        self.ensemble, self.shelf = ensemble, shelf
        self.kept, self.left_out = Counts(), Counts()
        # What must be written along with the ensemble, for a later replay to give the same.
        self.rewrites: Transaction = []

    @classmethod
    async def from_base(
        cls, store: Store, keys: GroupKeys, placement: Placement, group: str, base: Base, turn: pacing.Turn
    ) -> Self:
        if base != ORIGIN:
            state = await bases.read_state(store, keys, base)
            cost = len(state.checkpoint) * pacing.RECORD_BYTE_COST
            return cls(store, keys, *await pacing.run(cost, _restored, state, learning=True), turn)
        (oldest,) = await store.read(log.get_oldest(keys))
        if not (oldest and codec.is_of_version_1(oldest[0][log.RECORD_ID_BYTES :])):
            return cls(store, keys, Ensemble.blank(placement.name, group), [], turn)
        # Format version 1 did not log which policy a group began with.
        replay = cls(store, keys, Ensemble.under(placement, group), [], turn)
        replay.rewrites += await replay.as_base()
        return replay

    @classmethod
    async def from_copy(cls, store: Store, keys: GroupKeys, ensemble: Ensemble, turn: pacing.Turn) -> Self:
        """From a copy of the group's present ensemble, whose lock the caller holds."""
        (shelf,) = await store.read(SHELF.get(keys))

        def copied() -> tuple[Ensemble, list[Shelved]]:
            return _restored(BaseState(codec.encode(ensemble.checkpoint()), shelf))

        cost = ensemble.nbytes * pacing.RECORD_BYTE_COST
        return cls(store, keys, *await pacing.run(cost, copied, learning=True), turn)

    async def start_anew(self) -> None:
        """Drop all that has been learned, but keep the policy and the place in the log."""
        old = self.ensemble
        self.ensemble, self.shelf = Ensemble.blank(old.summary.placement, old.summary.group), []
        blank = new_model(old.model.name, old.parameters, events=learns_events(old.model)).state()
        self.ensemble.switch(PolicySwitch(0.0, old.policy_revision, old.parameters, blank))
        self.ensemble.offset, self.ensemble.last_record = old.offset, old.last_record
        self.rewrites += await self.as_base()

    async def advance(
        self,
        end: int,
        without: Callable[[Settled], bool] | None = None,
        report: Callable[[int], None] = lambda nbytes: None,
    ) -> None:
        """Learn up to this offset. `report` is told the size of each record."""
        ensemble = self.ensemble
        async for stored in log.stored_records(self._store, self._keys, ensemble.offset, end):
            if stored.previous != ensemble.last_record or stored.is_abridged:
                break
            if isinstance(stored.entry, PolicySwitch):
                record: Record | None = await self._switched(stored, stored.entry, without)
            else:
                record = await log.completed(self._store, self._keys, self._sifted(stored, without))
            if record is None:
                break
            await self._turn.learn(ensemble.following(record))
            report(record.end - record.start)
        if ensemble.offset < end:
            raise UnreadableStateError("stored state is damaged: part of the group's log is missing")

    async def let_go_of(self, before: bytes) -> None:
        """Keep what the decisions with an earlier key have taught, but not the decisions."""

        def drop_all() -> None:
            drop_contexts(self.ensemble.model, before)
            for shelved in self.shelf:
                drop_contexts(model := model_from_state(shelved.model), before)
                shelved.model = model.state()

        await self._turn.learn(self.ensemble.learning_backlog())
        cost = self.ensemble.nbytes * pacing.RECORD_BYTE_COST * (1 + len(self.shelf))
        await pacing.run(cost, drop_all, learning=True)

    def as_shelf(self) -> Transaction:
        return [SHELF.put(self._keys, self.shelf) if self.shelf else SHELF.delete(self._keys)]

    async def as_base(self) -> Transaction:
        """The writes that keep the present state as a base. None may hold decisions, which would outstay the log's."""
        if self.ensemble.backlog:
            return bases.remove_between(self._keys, self.ensemble.offset, self.ensemble.offset + 1)

        def writes() -> Transaction:
            state = BaseState(codec.encode(self.ensemble.checkpoint()), codec.encode(self.shelf))
            return bases.put(self._keys, self.ensemble.base(), state)

        return await pacing.run(self.ensemble.nbytes * pacing.RECORD_BYTE_COST, writes, learning=True)

    def _sifted(self, record: Record, without: Callable[[Settled], bool] | None) -> Record:
        if without is None:
            return record
        for settled in record.settled:
            (self.left_out if without(settled) else self.kept).add(settled)
        return record.without(without)

    async def _switched(self, record: Record, entry: PolicySwitch, without: Callable[[Settled], bool] | None) -> Record:
        """The model in a switch has learned the log before it, so it is made again as the switch made it."""
        if not record.start:
            return record
        is_affected = self.left_out.decisions > 0

        async def teach(model: Model, start: int, end: int) -> None:
            if is_affected:
                await learn_log(self._store, self._keys, model, start, end, without)

        logged = model_from_state(entry.model)
        successor = Successor(logged.name, entry.parameters, self.shelf, teach, events=learns_events(logged))
        model, shelf = await successor.replacing(self.ensemble)
        self.shelf = shelf[-MOST_SHELVED:]
        if is_affected:
            old, record = record, structs.replace(record, entry=structs.replace(entry, model=model.state()))
            self.rewrites += log.rewrite(self._keys, old, record)
        return record


def _restored(state: BaseState) -> tuple[Ensemble, list[Shelved]]:
    return Ensemble.restored(CHECKPOINT.decode(state.checkpoint)), SHELF.decode(state.shelf) if state.shelf else []
