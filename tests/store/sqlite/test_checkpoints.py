"""A checkpoint never runs beside a write, and the WAL stays short."""

import asyncio
import sqlite3
from contextlib import closing

from denband.store import operations as op
from denband.store.sqlite.database import FILE_NAME, Database, is_busy
from denband.store.sqlite.reserve import RESERVE_BYTES
from tests.support.stores import KEY, opened_file

VALUE = bytes(100_000)


def can_write(directory):
    with closing(sqlite3.connect(directory / FILE_NAME, timeout=0)) as db:
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            return not is_busy(error)
        return True


async def test_nobody_can_write_during_a_checkpoint(tmp_path, monkeypatch):
    could_write, checkpoint = [], Database._checkpoint

    def watched(database):
        could_write.append(can_write(tmp_path))
        checkpoint(database)
        could_write.append(can_write(tmp_path))

    monkeypatch.setattr(Database, "_checkpoint", watched)
    async with opened_file(tmp_path) as store:
        for number in range(100):
            await store.run([op.put(KEY + b"%d" % number, VALUE)])
    assert set(could_write) == {False}
    assert can_write(tmp_path)


async def test_sqlite_starts_no_checkpoint_of_its_own_while_the_file_is_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(Database, "_checkpoint", lambda database: None)
    async with opened_file(tmp_path):
        size = (tmp_path / FILE_NAME).stat().st_size
        async with opened_file(tmp_path) as leaving:
            await leaving.run([op.put(KEY, VALUE * 400)])
        assert (tmp_path / FILE_NAME).stat().st_size == size


async def test_the_wal_stays_short_while_several_workers_read_and_write(tmp_path):
    sizes = []

    async def work(name):
        async with opened_file(tmp_path) as store:
            for number in range(150):
                await store.run([op.add(KEY, [name + b"%d" % number + VALUE])], durable=number % 10 == 0)
                await store.read(op.count(KEY))
                sizes.append((tmp_path / f"{FILE_NAME}-wal").stat().st_size)

    await asyncio.gather(*map(work, (b"a", b"b", b"c")))
    assert max(sizes) < RESERVE_BYTES
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT size FROM sets").fetchall() == [(450,)]
