"""Removes decisions from where a group stores them. What they taught is not its concern."""

from collections.abc import Callable, Sequence
from itertools import compress, groupby

from msgspec import structs

from denband.errors import UnavailableError
from denband.serving.pacing import Turn, chunks
from denband.serving.state import Transaction, imports, log, pieces, schedule, waiting
from denband.serving.state.events import late
from denband.serving.state.groups import HEADER, PROGRESS
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import Outcomes, PolicySwitch, Record, Settled
from denband.serving.undo.surveying import waiting_decisions
from denband.store.chunks import read_in_chunks
from denband.store.interface import Store

# Of one transaction.
MOST_AT_ONCE = 64
MOST_BYTES = 2**18


class GroupChangedError(UnavailableError):
    """The group is no longer as it was when the work began, so that must begin again."""

    def __init__(self) -> None:
        super().__init__("the group has changed meanwhile")


class Scrubber:
    """Each write requires the group's header to be this one."""

    def __init__(self, store: Store, keys: GroupKeys, stored_header: bytes, turn: Turn) -> None:
        self._store, self._keys, self._stored_header, self._turn = store, keys, stored_header, turn

    async def write(self, transaction: Transaction, *, durable: bool = False) -> None:
        unchanged = HEADER.require(self._keys, self._stored_header)
        if await self._store.run([unchanged, *transaction], durable=durable) is None:
            raise GroupChangedError

    async def clear_waiting(self, is_unwanted: Callable[[Settled], bool]) -> None:
        """Afterwards each such decision has either gone, or is in the log."""
        async for found in waiting_decisions(self._store, self._keys, is_unwanted, self._turn):
            for chunk in chunks(found, MOST_AT_ONCE):
                while not await self._withdraw(chunk):
                    await self._turn.give_way()

    async def clear_log(self, end: int, is_unwanted: Callable[[Settled], bool], *, learned_to: int) -> None:
        """What it takes from before `learned_to` stays learned. Switches there lose their models too."""
        batch: list[tuple[Record, Record]] = []
        async for old in log.stored_records(self._store, self._keys, 0, end):
            new = old.without(is_unwanted)
            if isinstance(old.entry, PolicySwitch) and old.start < learned_to:
                new = structs.replace(old, entry=Outcomes(old.entry.time, []))
            if new is not old:
                batch.append((old, structs.replace(new, is_abridged=old.is_abridged or old.start < learned_to)))
            if batch and (len(batch) == MOST_AT_ONCE or old.end - batch[0][0].start >= MOST_BYTES):
                await self._rewrite(batch)
                batch = []
            await self._turn.give_way()
        if batch:
            await self._rewrite(batch)

    async def clear_arrivals(self, is_unwanted: Callable[[Settled], bool]) -> None:
        """No more can come for a decision that has left the log."""
        async for members in read_in_chunks(self._store, self._keys.arrivals):
            if unwanted := [member for member in members if is_unwanted(late.decode_arrival(member))]:
                await self.write([late.remove_arrivals(self._keys, unwanted)])
            await self._turn.give_way()

    async def clear_imports(self, reach: int, *, is_anew: bool) -> None:
        """A call's last parts may be imported again, if nothing is left of them. The arguments are a `Mark`'s."""
        (marks,) = await self._store.read(imports.get(self._keys))
        for _, of_call in groupby(reversed(marks), imports.call_of):
            for mark in of_call:
                start, end = imports.offsets_of(mark)
                stays_learned = not is_anew if start < reach else await self._has_taught(start, end)
                if stays_learned:
                    break
                await self.write([imports.remove(self._keys, mark)])
                await self._turn.give_way()

    async def _has_taught(self, start: int, end: int) -> bool:
        records = [record async for record in log.stored_records(self._store, self._keys, start, end)]
        return any(record.settled or record.is_abridged for record in records)

    async def _withdraw(self, decisions: Sequence[Settled]) -> bool:
        """It changes the progress, so that a learner that has read these decisions does not go on to log them."""
        keys = self._keys
        stored_header, stored_progress, *found = await self._store.read(
            HEADER.get(keys), PROGRESS.get(keys), *(waiting.is_waiting(keys, each.key) for each in decisions)
        )
        if stored_header != self._stored_header:
            raise GroupChangedError
        progress = PROGRESS.decode(stored_progress)
        transaction = [HEADER.require(keys, stored_header), PROGRESS.require(keys, stored_progress)]
        for each in compress(decisions, found):
            progress.withdrawn += 1
            transaction += [waiting.remove_decision(keys, each.key), waiting.remove_feedback_of(keys, each.key)]
            if each.decision.piece_bytes:
                transaction += pieces.remove_unlogged(keys, each.key)
        return await self._store.run([*transaction, PROGRESS.put(keys, progress), schedule.wake(keys)]) is not None

    async def _rewrite(self, batch: list[tuple[Record, Record]]) -> None:
        """A record that has been trimmed away meanwhile must not come back."""
        writes = [write for old, new in batch for write in log.rewrite(self._keys, old, new)]
        writes += [write for old, new in batch for write in late.remove_from_index(self._keys, old, new)]
        await self._clear_answered(batch)
        await self.write([log.require_record(self._keys, batch[0][0].id), *writes])

    async def _clear_answered(self, batch: list[tuple[Record, Record]]) -> None:
        """Or a reward that comes for one of the decisions that go would be called a duplicate."""
        progress = await PROGRESS.read(self._store, self._keys)
        kept_from = late.moment_of(progress.answered_from) if progress else b""
        gone = {each.key for old, _ in batch for each in old.settled if each.answered and each.key >= kept_from}
        gone -= {each.key for _, new in batch for each in new.settled}
        one_of_each_moment = list({late.moment_of(key): key for key in gone}.values())
        for chunk in chunks(one_of_each_moment, MOST_AT_ONCE):
            found = await self._store.read(*(waiting.get_answered_near(self._keys, key) for key in chunk))
            if members := [member for near in found for member in near]:
                await self.write(waiting.remove_answered(self._keys, members, gone))
