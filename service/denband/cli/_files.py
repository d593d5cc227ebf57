"""No command writes over what it reads, or leaves half a file in the place of a whole one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import click


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Links and other spellings of a path are the same file."""
    for path in inputs:
        if output.resolve() == path.resolve() or (output.exists() and path.exists() and output.samefile(path)):
            raise click.UsageError(f"writing {output} would destroy {path}, which this command reads; use another name")


@contextmanager
def written_whole(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A draft that takes the file's place once it is complete and on disk. Only its owner can read a private one."""
    target = path.resolve()
    draft = target.with_name(f".denband-{os.urandom(8).hex()}")
    try:
        try:
            draft.touch(0o600 if private else 0o666, exist_ok=False)
            with draft.open("wb") as opened:
                if not private:
                    with suppress(FileNotFoundError):
                        shutil.copymode(target, draft)
                yield opened
                opened.flush()
                os.fsync(opened.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None


def state_files(data_dir: Path) -> list[Path]:
    """The SQLite file in a folder and those that come and go beside it, if there is one."""
    from denband.store.sqlite.database import FILE_NAME

    endings = ("", "-wal", "-shm", "-reserve") if (data_dir / FILE_NAME).exists() else ()
    return [data_dir / (FILE_NAME + ending) for ending in endings]
