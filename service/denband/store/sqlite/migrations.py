"""The schema, as the steps that build it. `PRAGMA user_version` holds how many a file has had.

To change the schema, append a step. All the steps that a file lacks run in one transaction, so a kill or a full disk
leaves the file as it was, and the version that wrote it can still open it.
"""

import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path

from denband.errors import UnreadableStateError
from denband.store.sqlite.members import Members

MOVED_AT_ONCE = 64

log = logging.getLogger("denband")


def _create_values_and_members(db: sqlite3.Connection) -> None:
    """Files of denband 0.1 have these tables, and no version."""
    db.execute("CREATE TABLE IF NOT EXISTS value (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL)")
    db.execute("CREATE INDEX IF NOT EXISTS expiring ON value (expires) WHERE expires IS NOT NULL")
    db.execute("CREATE TABLE IF NOT EXISTS member (key BLOB, member BLOB, PRIMARY KEY (key, member)) WITHOUT ROWID")


def _count_sets_and_split_members(db: sqlite3.Connection) -> None:
    db.execute(
        """CREATE TABLE sets (
            id INTEGER PRIMARY KEY, key BLOB UNIQUE, size INTEGER NOT NULL DEFAULT 0, floor BLOB NOT NULL DEFAULT x''
        )"""
    )
    db.execute("CREATE INDEX unswept ON sets (id) WHERE floor != x''")
    db.execute(
        """CREATE TABLE members (
            set_id INTEGER, head BLOB, tail_bytes INTEGER NOT NULL DEFAULT 0, first_piece INTEGER, last_piece INTEGER,
            PRIMARY KEY (set_id, head)
        ) WITHOUT ROWID"""
    )
    db.execute("CREATE TABLE pieces (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL)")
    db.execute(
        """CREATE TRIGGER drop_tail AFTER DELETE ON members WHEN old.tail_bytes BEGIN
            DELETE FROM pieces WHERE id BETWEEN old.first_piece AND old.last_piece;
        END"""
    )
    db.execute("INSERT INTO sets (key, size) SELECT key, count(*) FROM member GROUP BY key")
    for set_id, key in db.execute("SELECT id, key FROM sets").fetchall():
        _move_members(db, key, set_id)
    db.execute("DROP TABLE member")
    db.execute("ALTER TABLE value RENAME TO keyed_values")
    # Version 0.1 reads no version, and would start on empty tables. With this name taken, it cannot create them.
    db.execute("CREATE INDEX value ON sets (id) WHERE 0")


def _move_members(db: sqlite3.Connection, key: bytes, set_id: int) -> None:
    """A few at a time, so that the new rows take the room that the old ones leave."""
    query = "SELECT member FROM member WHERE key = ? ORDER BY member LIMIT ?"
    while moved := [member for (member,) in db.execute(query, (key, MOVED_AT_ONCE))]:
        db.execute("DELETE FROM member WHERE key = ? AND member <= ?", (key, moved[-1]))
        Members(db).add(set_id, moved)


STEPS: list[Callable[[sqlite3.Connection], None]] = [_create_values_and_members, _count_sets_and_split_members]


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Bring the file up to date. If another process is writing, this raises SQLite's "busy" and changes nothing."""
    if _version(db, path) == len(STEPS):
        return
    db.execute("BEGIN IMMEDIATE")
    with db:
        steps = STEPS[_version(db, path) :]
        if steps and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            log.warning(
                "Upgrading %s. It is safe to interrupt this; once it is done, older versions refuse the file", path
            )
        for step in steps:
            step(db)
        db.execute(f"PRAGMA user_version = {len(STEPS)}")


def _version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(STEPS):
        raise UnreadableStateError(
            f"{path} was written by a newer denband (schema {version}, not {len(STEPS)}): upgrade denband"
        )
    return version
