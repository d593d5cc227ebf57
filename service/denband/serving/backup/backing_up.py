"""Copies a live store to a file, a chunk at a time. It holds all that was accepted before it began.

The order makes the parts agree. Callers' own ids come first, so that their decisions are in the groups that follow;
pools come before the groups, so that none knows a group that is too new to be copied; settings come last, so that no
group has a policy that they do not know. Records are copied as they are stored, so a store need not have been migrated.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, Self

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.serving.backup import archive
from denband.serving.backup.archive import Contents
from denband.serving.pacing import chunks
from denband.serving.state import groups, imports, log, own_ids, pieces, pools, published, retractions, summaries
from denband.serving.state.events import late
from denband.serving.state.groups import HEADER, PROGRESS
from denband.serving.state.keys import GroupKeys, items_key, pool_keys
from denband.serving.state.placements import Registry, read_registry
from denband.serving.state.published import CHECKPOINT
from denband.store.chunks import read_if_small, read_in_chunks
from denband.store.interface import Store

MOST_TRIES = 5


class TrimmedError(UnavailableError):
    """A log changed faster than it could be copied."""


async def back_up(store: Store, file: BinaryIO) -> Contents:
    placements = (await _registry(store)).placements
    file.write(archive.MAGIC)
    contents = Contents()
    await _copy_retractions(store, file)
    async for keys in own_ids.all_keys(store):
        contents.own_ids += sum(await asyncio.gather(*(_copy_own_id(store, key, file) for key in keys)))
    copied_pools = {placement: await _copy_pool(store, placement, file) for placement in placements}
    async for chunk in summaries.groups(store):
        for group in await _copy_small_groups(store, chunk, file, contents):
            try:
                contents.groups += await _copy_group(store, group, file)
            except UnreadableStateError:
                contents.left_out.append(group.id.hex())
                copied_pools[group.placement] = None
    # Any that has begun meanwhile has changed the groups that were copied late, and not their pool.
    await _copy_retractions(store, file)
    void_pools = [each for each, pool in copied_pools.items() if not pool or pool != await _pool_identity(store, each)]
    registry = await _registry(store)
    contents.placements = len(registry.placements)
    for placement in registry.placements:
        async for members in read_in_chunks(store, items_key(placement)):
            archive.write(file, archive.ItemsRecord(placement, members))
            contents.items += len(members)
    archive.write(file, archive.End(registry, contents, file.tell(), void_pools))
    return contents


async def _registry(store: Store) -> Registry:
    _, registry = await read_registry(store)
    if registry is None:
        raise NotFoundError("this store holds no denband state")
    return registry


async def _copy_retractions(store: Store, file: BinaryIO) -> None:
    for placement, job_id in await retractions.open_jobs(store):
        with suppress(UnreadableStateError):
            if (job := await retractions.read(store, placement, job_id)) and not job.result.is_over:
                archive.write(file, archive.RetractionRecord(job))


async def _copy_pool(store: Store, placement: bytes, file: BinaryIO) -> bytes | None:
    """Returns its identity. One that is left out is seeded again after a restore."""
    with suppress(UnreadableStateError, TrimmedError):
        identity = await _pool_identity(store, placement)
        if identity and await _copy_group(store, pool_keys(placement), file):
            return identity
    return None


async def _pool_identity(store: Store, placement: bytes) -> bytes | None:
    """It changes whenever the pool is rid of something. None if that is yet to be done, or there is no pool."""
    with suppress(UnreadableStateError):
        _, header = await pools.read_header(store, pool_keys(placement))
        if header and not await pools.read_debts(store, placement):
            # A debt may have been paid between the two reads.
            _, header = await pools.read_header(store, pool_keys(placement))
            return header.created + header.epoch if header else None
    return None


async def _copy_own_id(store: Store, key: bytes, file: BinaryIO) -> bool:
    with suppress(UnreadableStateError):
        stored, seconds_left = await own_ids.read_with_lifetime(store, key)
        if stored is None:
            return False
        if claim := own_ids.decode(stored).claim:
            # Whoever claimed the id may not have delivered its decision yet.
            await own_ids.deliver(store, claim, urgent=False)
        archive.write(file, archive.OwnIdRecord(key, stored, time.time() + seconds_left))
        return True
    return False


async def _copy_small_groups(
    store: Store, listed: Sequence[GroupKeys], file: BinaryIO, contents: Contents
) -> list[GroupKeys]:
    """Several at once, so that they share their trips to the store. Returns the groups that are left to copy."""
    left = []
    for together in chunks(listed):
        copies = await asyncio.gather(*(_small_copy(store, keys) for keys in together))
        for keys, copy in zip(together, copies, strict=True):
            if copy:
                file.write(copy)
                contents.groups += 1
            else:
                left.append(keys)
    return left


async def _small_copy(store: Store, keys: GroupKeys) -> bytes | None:
    """None if the group is too large to hold in memory, or cannot be copied at the first try."""
    with suppress(UnreadableStateError):
        if copy := await _GroupCopy.begun(store, keys, buffer := BytesIO()):
            return buffer.getvalue() if await copy.run_if_small() else None
    return None


async def _copy_group(store: Store, keys: GroupKeys, file: BinaryIO) -> bool:
    """False if the group has been forgotten."""
    start = file.tell()
    for _ in range(MOST_TRIES):
        copied = False
        try:
            copy = await _GroupCopy.begun(store, keys, file)
            if copy is None:
                return False
            copied = await copy.run()
            if copied:
                return True
        finally:
            if not copied:
                file.seek(start)
                file.truncate()
    raise TrimmedError("a group's log is trimmed faster than it can be copied: raise its retention_megabytes")


class _GroupCopy:
    def __init__(self, store: Store, keys: GroupKeys, file: BinaryIO, stored_header: bytes, log_end: int) -> None:
        self._store, self._keys, self._file, self._stored_header = store, keys, file, stored_header
        # Feedback goes first: any that is read has a decision, which is then found waiting or in the log.
        # Bases go before the log, which must reach them.
        self._sets = keys.feedback, keys.decisions, keys.answered, keys.bases, keys.index, keys.log
        self._copied_to = 0
        # Decisions that are logged from here on may have been copied as waiting, so each such record must be seen.
        self._followed_to = log_end

    @classmethod
    async def begun(cls, store: Store, keys: GroupKeys, file: BinaryIO) -> Self | None:
        """None if the group has been forgotten."""
        header, progress, exists = await store.read(HEADER.get(keys), PROGRESS.get(keys), summaries.exists(keys))
        if not exists:
            return None
        HEADER.decode(header)
        archive.write(file, archive.GroupStart(keys.id))
        return cls(store, keys, file, header, PROGRESS.decode(progress).log_end)

    async def run(self) -> bool:
        """False if the group changed in a way that the copy could not follow."""
        for key in self._sets:
            async for members in read_in_chunks(self._store, key):
                self._copy_members(key, members)
        return await self._finish(with_pieces=True)

    async def run_if_small(self) -> bool:
        """Also false if the group has a large set, or a decision that is stored in pieces."""
        sets = await read_if_small(self._store, self._sets)
        if sets is None:
            return False
        for key, members in zip(self._sets, sets, strict=True):
            if members:
                self._copy_members(key, members)
        return await self._finish(with_pieces=False)

    async def _finish(self, *, with_pieces: bool) -> bool:
        keys = self._keys
        # One transaction reads the values and the last of the log, so they are of one moment.
        rest, arrivals, piece_index, imported, scorer, summary, *stored = await self._store.read(
            log.get_from(keys, self._copied_to),
            late.get_all_arrivals(keys),
            pieces.get_index(keys),
            imports.get(keys),
            published.get_scorer(keys),
            summaries.get(keys),
            *groups.get_values(keys),
        )
        values = groups.values_by_key(keys, stored)
        if values.get(keys.header) != self._stored_header:
            return False
        self._copy_log(rest)
        if piece_index and not (with_pieces and await self._copy_pieces(piece_index, values.get(keys.checkpoint))):
            return False
        archive.write(self._file, archive.GroupMembers(keys.imported, imported))
        archive.write(self._file, archive.GroupMembers(keys.arrivals, arrivals))
        archive.write(self._file, archive.GroupEnd(values, scorer, summary))
        return self._followed_to == PROGRESS.decode(values.get(keys.progress)).log_end

    async def _copy_pieces(self, index: list[bytes], checkpoint: bytes | None) -> bool:
        """They come last, so that every stub has its own. False if any that are yet to be learned may have gone."""
        store, keys = self._store, self._keys
        archive.write(self._file, archive.GroupMembers(keys.pieces, index))
        async for members in pieces.indexed_pieces(store, keys, index):
            archive.write(self._file, archive.GroupMembers(keys.pieces, members))
        learned_to = CHECKPOINT.decode(checkpoint).offset if checkpoint else 0
        (oldest,) = await store.read(log.get_oldest(keys))
        return not oldest or log.offset_of(oldest[0]) <= learned_to

    def _copy_members(self, key: bytes, members: list[bytes]) -> None:
        if key == self._keys.log:
            self._copy_log(members)
        else:
            archive.write(self._file, archive.GroupMembers(key, members))

    def _copy_log(self, members: list[bytes]) -> None:
        archive.write(self._file, archive.GroupMembers(self._keys.log, members))
        for member in members:
            offset = log.offset_of(member)
            self._copied_to = offset + 1
            if offset == self._followed_to:
                record = log.decode(member)
                self._followed_to = record.end
                if record.settled:
                    archive.write(self._file, archive.GroupSettled([settled.key for settled in record.settled]))
                    archive.write(self._file, archive.GroupMembers(self._keys.index, late.index_members(record)))
