"""Where compiled functions are kept between processes.

numba's own cache cannot read a folder that it cannot write to, knows only the exact processor that wrote it, and has an
index that processes which compile at once can garble. This one has a file for each function, signature and processor.
"""

# ruff: noqa: TID251
# mypy: disable-error-code="attr-defined, no-untyped-call"

import logging
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from denband.processors import PORTABLE_PROCESSOR, runs_portable_code

_TOOLS = sys.implementation.cache_tag, numba.__version__
_DIGEST_BYTES = 32
# One version of the learner takes about 8 MB, and several installs or kinds of processor may share a folder.
MOST_BYTES = 64 * 2**20
# Whole files, and those that a killed process left half written.
_OWN_FILE = re.compile(r".+-[0-9a-f]{8}-[0-9a-f]{24}|partial-[0-9a-f]{16}")

_may_compile = ContextVar("may_compile", default=True)

log = logging.getLogger("denband")


class NotCompiledError(Exception):
    """A function was called under `without_compiling`, and no cache has it."""


class Cache(NullCache):
    """One function's machine code. Its name must change whenever its code would."""

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> Any:
        context.refresh()
        system, processor, features = context.codegen().magic_tuple()
        targets = [(system, processor, features)]
        if runs_portable_code(features):
            targets.append((system, PORTABLE_PROCESSOR, ""))
        for target in targets:
            for folder in _folders():
                path = folder / self._file_name(signature, target)
                if content := _read(path):
                    # Its time says when it was last used, where the folder can be written.
                    with suppress(OSError):
                        os.utime(path)
                    return CompileResult._rebuild(context, *pickle.loads(content))
        if not _may_compile.get():
            raise NotCompiledError(self._name)
        return None

    def save_overload(self, signature: tuple[Any, ...], result: Any) -> None:
        # Code that holds addresses is valid only in this process.
        if (folder := writable_folder()) and not result.library.has_dynamic_globals:
            path = folder / self._file_name(signature, result.codegen.magic_tuple())
            _prune(folder)
            try:
                _write(path, dumps(result._reduce()))
            except OSError as error:
                log.warning("Compiled code could not be kept, so the next start compiles it again: %s", error)

    def _file_name(self, signature: tuple[Any, ...], target: tuple[str, ...]) -> str:
        key = repr((_TOOLS, target, [str(kind) for kind in signature]))
        return f"{self._name}-{sha256(key.encode()).hexdigest()[:24]}"


@contextmanager
def without_compiling() -> Iterator[None]:
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


@cache
def writable_folder() -> Path | None:
    """Where new code goes. None if nothing can be written."""
    return next(filter(_is_writable, _usual_folders()), None) or _private_temporary_folder()


@cache
def _folders() -> list[Path]:
    return list(dict.fromkeys(filter(None, [*_usual_folders(), writable_folder()])))


def _usual_folders() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "denband")]
    folders = Path(__file__).with_name("__pycache__") / "compiled", Path(AppDirs("denband", False).user_cache_dir)
    # A user with no home gets a relative `~`.
    return [folder for folder in folders if folder.is_absolute()]


def _private_temporary_folder() -> Path | None:
    """What is loaded from it gets run, so a folder that another user has made, or can write to, will not do."""
    with suppress(OSError, AttributeError):
        folder = Path(tempfile.gettempdir(), f"denband-compiled-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
        if is_private and _is_writable(folder):
            return folder
    return None


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _read(path: Path) -> bytes | None:
    """None if the file is missing or damaged, or is a stranger's, as it may be under a home of /tmp."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_uid not in _trusted_users():
                return None
            stored = file.read()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if sha256(content).digest() == digest else None


def _trusted_users() -> set[int]:
    """Those who could change what this process runs anyway. Windows gives every file to user 0."""
    return {0} if sys.platform == "win32" else {0, os.geteuid(), Path(__file__).stat().st_uid}


def _prune(folder: Path) -> None:
    """Remove the code that was used longest ago, as far as the folder holds more than `MOST_BYTES`."""
    files = []
    for path in folder.glob("*"):
        # Another process may be pruning too.
        with suppress(OSError):
            if _OWN_FILE.fullmatch(path.name):
                found = path.stat()
                files.append((found.st_mtime, found.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f"partial-{os.urandom(8).hex()}")
    try:
        partial.write_bytes(sha256(content).digest() + content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
