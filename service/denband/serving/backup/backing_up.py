"""Copies a live store to a file, a page at a time. It holds all that was accepted before it began.

The order makes the parts agree. Tickets come first, so that their decisions are in the groups that follow; settings
come last, so that no group has a policy that they do not know.
"""

import asyncio
import time
from contextlib import suppress
from typing import BinaryIO

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.serving.backup import archive
from denband.serving.backup.archive import Contents
from denband.serving.state import keys as layout
from denband.serving.state import log as group_log
from denband.serving.state.groups import group_ids
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Registry
from denband.serving.state.records import OFFSET_BYTES, Birth, Ledger, offset_bytes
from denband.serving.state.tickets import Ticket, Tickets
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store
from denband.store.paging import pages

MOST_TRIES = 5


async def back_up(store: Store, file: BinaryIO) -> Contents:
    await _registry(store)
    file.write(archive.MAGIC)
    contents = Contents(tickets=await _tickets(store, file))
    async for group in group_ids(store):
        try:
            contents.groups += await _group(store, layout.group_keys(group), file)
        except UnreadableStateError:
            contents.left_out.append(group.hex())
    registry = await _registry(store)
    contents.placements = len(registry.placements)
    for placement in registry.placements:
        async for page in pages(store, layout.items(placement)):
            archive.write(file, archive.ItemsRecord(placement, page))
            contents.items += len(page)
    archive.write(file, archive.End(registry, contents, file.tell()))
    return contents


async def _registry(store: Store) -> Registry:
    (stored,) = await store.read(op.get(layout.REGISTRY))
    if stored is None:
        raise NotFoundError("this store holds no denband state")
    return codec.decode(stored, Registry)


async def _tickets(store: Store, file: BinaryIO) -> int:
    tickets = Tickets(store)

    async def copy(key: bytes) -> bool:
        with suppress(UnreadableStateError):
            stored, milliseconds = await store.read(op.get(key), op.lifetime(key))
            expires = time.time() + milliseconds / 1000
            if filing := codec.decode(stored or b"", Ticket).filing:
                # Whoever took the ticket may not have filed its decision yet.
                await tickets.file(filing, urgent=False)
            archive.write(file, archive.TicketRecord(key, stored, expires))
            return True
        return False

    return sum([sum(await asyncio.gather(*map(copy, page))) async for page in store.scan(layout.TICKETS)])


async def _group(store: Store, keys: GroupKeys, file: BinaryIO) -> bool:
    """False if the group has been forgotten."""
    start = file.tell()
    for _ in range(MOST_TRIES):
        copied = False
        try:
            stored_birth, stored, exists = await store.read(
                op.get(keys.birth), op.get(keys.ledger), op.count(keys.summaries, keys.id, op.after(keys.id))
            )
            if not exists:
                return False
            codec.decode(stored_birth or b"", Birth)
            if copied := await _copy(store, keys, file, stored_birth, codec.decode(stored or b"", Ledger).log_end):
                return True
        finally:
            if not copied:
                file.seek(start)
                file.truncate()
    raise UnavailableError("a group's log is trimmed faster than it can be copied: raise its retention_megabytes")


async def _copy(store: Store, keys: GroupKeys, file: BinaryIO, stored_birth: bytes, began_at: int) -> bool:
    """False if the group changed in a way that the copy could not follow."""
    archive.write(file, archive.GroupStart(keys.id))
    # Answers go first: one that is read has a decision, which is then found waiting or in the log.
    for key in (keys.answers, keys.decisions):
        async for page in pages(store, key):
            archive.write(file, archive.GroupMembers(key, page))

    copied_to, followed_to = 0, began_at

    def copy_log(page: list[bytes]) -> None:
        nonlocal copied_to, followed_to
        archive.write(file, archive.GroupMembers(keys.log, page))
        for member in page:
            offset = int.from_bytes(member[:OFFSET_BYTES])
            copied_to = offset + len(member)
            if offset == followed_to:
                _, followed_to, entry = group_log.read(member)
                archive.write(file, archive.GroupSettled([each.key for each in entry.settled]))

    async for page in pages(store, keys.log):
        copy_log(page)
    # One transaction reads the values and the last of the log, so they are of one moment.
    rest, scorer, summary, *stored = await store.read(
        op.members(keys.log, offset_bytes(copied_to)),
        op.members(keys.scorer),
        op.members(keys.summaries, keys.id, op.after(keys.id)),
        *map(op.get, keys.values),
    )
    values = {key: value for key, value in zip(keys.values, stored, strict=True) if value}
    if values.get(keys.birth) != stored_birth:
        return False
    copy_log(rest)
    archive.write(file, archive.GroupEnd(values, scorer, summary))
    return followed_to == codec.decode(values.get(keys.ledger, b""), Ledger).log_end
