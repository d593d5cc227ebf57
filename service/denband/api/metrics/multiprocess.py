"""A scratch directory in which a replica's workers share their counts. Its locks end with their holders."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

PREFIX = "denband-metrics-"


@contextmanager
def shared_directory() -> Iterator[Path]:
    _remove_abandoned()
    with TemporaryDirectory(prefix=PREFIX) as name, _locked(Path(name), os.O_RDONLY, fcntl.LOCK_SH):
        yield Path(name)


@contextmanager
def claimed_file(directory: Path) -> Iterator[Path]:
    """The first file that no living worker holds, so a restarted worker carries on from the one that it replaces."""
    with ExitStack() as held:
        held.enter_context(_locked(directory, os.O_RDONLY, fcntl.LOCK_SH))
        for number in count():
            with suppress(BlockingIOError):
                held.enter_context(_locked(directory / f"{number}.lock", os.O_CREAT, fcntl.LOCK_EX | fcntl.LOCK_NB))
                break
        yield directory / f"{number}.counts"


def _remove_abandoned() -> None:
    """Replicas that were killed could not remove theirs. An empty one may be about to be locked."""
    for directory in Path(gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):
            if any(directory.iterdir()):
                with _locked(directory, os.O_RDONLY, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(directory)


@contextmanager
def _locked(path: Path, flags: int, lock: int) -> Iterator[None]:
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, lock)
        yield
    finally:
        os.close(descriptor)
