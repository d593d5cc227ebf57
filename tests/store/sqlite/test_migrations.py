"""A file of version 0.1 opens whole, whatever happens while it is being migrated."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from random import Random

import pytest
from click.testing import CliRunner

from denband.cli import main
from denband.errors import UnavailableError
from denband.store import operations as op
from denband.store.sqlite.database import FILE_NAME
from tests.support.stores import KEY, OTHER, fill, opened_file

# What version 0.1 runs whenever it opens a file.
RELEASED_OPENING = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS value (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL);
CREATE INDEX IF NOT EXISTS expiring ON value (expires) WHERE expires IS NOT NULL;
CREATE TABLE IF NOT EXISTS member (key BLOB, member BLOB, PRIMARY KEY (key, member)) WITHOUT ROWID;
"""
# Opens the folder in its first argument. With a second, it stops after that many moves until it is sent a line.
OPENER = """
import sys
from pathlib import Path
from denband.store.sqlite import database, migrations

def stopping(db, key, set_id, move=migrations._move_members):
    move(db, key, set_id)
    if [str(set_id)] == sys.argv[2:]:
        print("halfway", flush=True)
        input()

migrations._move_members = stopping
database.LOCK_SECONDS = 0
database.CACHE_KIBIBYTES = 64
database.Database(Path(sys.argv[1])).close()
"""


def connected(directory):
    return closing(sqlite3.connect(directory / FILE_NAME))


def write_released_file(directory):
    rng = Random(0)
    sets = {
        KEY: [n.to_bytes(8) + rng.randbytes(rng.choice([13, 200, 1_100, 20_000])) for n in range(600)],
        OTHER: [b"item" * 250 + b"%d" % n + rng.randbytes(n) for n in range(300)],
    }
    with connected(directory) as db, db:
        db.executescript(RELEASED_OPENING)
        db.executemany("INSERT INTO member VALUES (?, ?)", [(key, each) for key in sets for each in sets[key]])
        db.execute("INSERT INTO value VALUES (?, ?, ?)", (KEY + b":value", b"kept", time.time() + 3_600))
    return sets


async def assert_whole(directory, sets):
    async with opened_file(directory) as store:
        for key, members in sets.items():
            assert await store.read(op.members(key), op.count(key)) == [sorted(members), len(members)]
        value, lifetime = await store.read(op.get(KEY + b":value"), op.lifetime(KEY + b":value"))
    assert value == b"kept"
    assert 0 < lifetime <= 3_600_000
    with connected(directory) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def assert_released_version_reads(directory, sets):
    with connected(directory) as db:
        db.executescript(RELEASED_OPENING)
        assert set(db.execute("SELECT * FROM member")) == {(key, each) for key in sets for each in sets[key]}


def opener(directory, *stop_after):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", OPENER, directory, *stop_after], text=True, **pipes)


async def test_it_opens_whole_and_the_released_version_then_refuses_it(tmp_path):
    await assert_whole(tmp_path, write_released_file(tmp_path))
    with connected(tmp_path) as db, pytest.raises(sqlite3.OperationalError, match="already an index named value"):
        db.executescript(RELEASED_OPENING)


@pytest.mark.parametrize("stop_after", ["1", "2"])
async def test_a_kill_halfway_leaves_the_file_as_it_was(tmp_path, stop_after):
    sets = write_released_file(tmp_path)
    with opener(tmp_path, stop_after) as migrating:
        assert migrating.stdout.readline() == "halfway\n"
        assert (tmp_path / f"{FILE_NAME}-wal").stat().st_size > 1_000_000
        migrating.kill()
    assert_released_version_reads(tmp_path, sets)
    await assert_whole(tmp_path, sets)


async def test_one_worker_migrates_while_the_others_wait(tmp_path):
    sets = write_released_file(tmp_path)
    with opener(tmp_path, "1") as first:
        assert first.stdout.readline() == "halfway\n"
        others = [opener(tmp_path) for _ in range(2)]
        with pytest.raises(subprocess.TimeoutExpired):
            others[0].wait(2)
        logs = [process.communicate("\n")[1] for process in (first, *others)]
    assert [process.returncode for process in (first, *others)] == [0, 0, 0]
    assert ["Upgrading" in log for log in logs] == [True, False, False]
    await assert_whole(tmp_path, sets)


async def test_a_disk_that_fills_leaves_the_file_as_it_was(small_disk):
    sets = write_released_file(small_disk)
    (small_disk / "room").write_bytes(bytes(1_000_000))
    hog = fill(small_disk)
    (small_disk / "room").unlink()
    with pytest.raises(UnavailableError, match="disk is full"):
        opened_file(small_disk)
    assert_released_version_reads(small_disk, sets)
    hog.unlink()
    await assert_whole(small_disk, sets)


def test_the_service_refuses_a_newer_schema_in_one_line(tmp_path):
    with connected(tmp_path) as db:
        db.execute("PRAGMA user_version = 99")
    result = CliRunner().invoke(main, ["serve", "--data-dir", str(tmp_path), "--port", "0"])
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert "written by a newer denband" in result.output
