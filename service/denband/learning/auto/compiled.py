"""How this package's functions are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    # numba notices edits to the function's own file only, so the cache is named after every file it may call into.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return _compile(function, cache=True)


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls. It may not allocate, which spares it reference counting."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
    return cast(Function, njit(**options)(function))
