"""Loads the learner's machine code before a request needs it, and has what no cache holds compiled.

Other processes do the compiling. They use two cores, never hold up the event loop, and take their memory with them.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import Thread
from typing import IO

from denband.errors import UnavailableError
from denband.machine_code import NotCompiledError, without_compiling, writable_folder
from denband.serving.warming.exercises import BATCHES, CHOOSING, EXERCISES, SCORING

POLL_SECONDS = 0.05

# The exercises whose code is still on its way, or could not be compiled.
_pending: dict[str, Future[None]] = {}

log = logging.getLogger("denband")


def warm_up() -> None:
    """Returns once nothing is left to compile."""
    _begin()
    for exercise in list(_pending.values()):
        exercise.result()


def warm_up_first_pages() -> None:
    """Returns once a page can be answered for a group that has learned nothing. The rest follows in the background."""
    _begin()
    if choosing := _pending.get(CHOOSING):
        choosing.result()


def is_compiling() -> bool:
    return bool(_pending)


def raise_if_failed(*names: str) -> None:
    """Raises `UnavailableError` if the code of these exercises, or of any, could not be compiled."""
    for name, exercise in list(_pending.items()):
        # One may have succeeded since the list was made.
        if (name in names or not names) and exercise.done() and exercise.exception():
            # A new one, since an exception's traceback grows whenever it is raised.
            raise UnavailableError(str(exercise.exception()))


async def until_scorers_run() -> None:
    """Whatever loads a scorer awaits this first, or its pages would compile on the event loop."""
    # Polling, because a thread ends the wait and there may be several event loops.
    while SCORING in _pending:
        raise_if_failed(SCORING)
        await asyncio.sleep(POLL_SECONDS)


async def until_compiled() -> None:
    """Whatever learns awaits this first."""
    while _pending:
        raise_if_failed()
        await asyncio.sleep(POLL_SECONDS)


@cache
def _begin() -> None:
    missing = [name for name in EXERCISES if not _runs_from_cache(name)]
    if not missing:
        return
    folder = writable_folder()
    if folder is None:
        log.warning("No folder is writable, so every start compiles the learner. Set NUMBA_CACHE_DIR to one that is")
        for name in missing:
            EXERCISES[name]()
        return
    log.info("Compiling the learner, which takes about half a minute. Later starts load it from %s", folder)
    _pending.update({name: Future() for name in missing})
    for batch in BATCHES:
        if names := [name for name in batch if name in missing]:
            # An executor's thread would hold up the exit.
            Thread(target=_compile, args=(names, folder / f"{batch[0]}.lock"), daemon=True).start()


def _runs_from_cache(name: str) -> bool:
    try:
        with without_compiling():
            EXERCISES[name]()
    except NotCompiledError:
        return False
    return True


def _compile(names: list[str], lock: Path) -> None:
    with ExitStack() as stack:
        progress = None
        try:
            with suppress(OSError):
                stack.enter_context(_alone(lock))
                if not all(map(_runs_from_cache, names)):
                    progress = stack.enter_context(_compiler(names))
            for name in names:
                if progress:
                    progress.readline()
                # This loads what the child has compiled. If the child failed, it compiles here, or shows the cause.
                EXERCISES[name]()
                _pending.pop(name).set_result(None)
        except Exception as error:
            log.exception("The learner could not be compiled. Other workers take over learning, if there are any")
            cause = f"the learner could not be compiled ({type(error).__name__}); mend what the log names, and restart"
            for name in names:
                if name in _pending:
                    _pending[name].set_exception(UnavailableError(cause))


@contextmanager
def _compiler(names: list[str]) -> Iterator[IO[bytes] | None]:
    """Gives a line whenever one of the exercises is in the cache."""
    command = [sys.executable, "-P", "-m", __name__, *names]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment) as child:
        yield child.stdout


@contextmanager
def _alone(lock: Path) -> Iterator[None]:
    """Of the workers that start together, one compiles and the others wait for it. Windows runs only one."""
    with lock.open("w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
