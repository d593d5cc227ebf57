"""How functions are compiled with numba, and when their cached machine code goes stale.

numba notices edits to a function's own file only, though it builds in the helpers and constants of other files. Each
cache is therefore named after a checksum of the function's module and of every denband module that this imports.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGES = Path(__file__).parent.parent
# Parsing each module with `ast` would slow every start.
_IMPORT = re.compile(r"^from (denband[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_FAST_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def compiled(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached on disk."""

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_checksum(function.__module__):08x}"
        return cast(Function, njit(cache=True, **options)(function))

    return decorate


def entry(function: Function) -> Function:
    """Compile heavy arithmetic that Python calls."""
    return compiled(**_FAST_ARITHMETIC)(function)


def kernel(function: Function) -> Function:
    """Compile heavy arithmetic that only compiled code calls. It may not allocate, which spares reference counting."""
    options: dict[str, Any] = _FAST_ARITHMETIC | {"_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, njit(**options)(function))


@cache
def _checksum(module: str) -> int:
    """Of a module's source, and of all that it imports from denband, however indirectly."""
    reached, pending = set(), [module]
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += _imports(name)
    return crc32("".join(map(_source, sorted(reached))).encode())


@cache
def _imports(module: str) -> list[str]:
    """Any imported name may be a module itself, so each is listed too."""
    modules = []
    for origin, names in _IMPORT.findall(_source(module)):
        modules += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return [name for name in modules if _source(name)]


@cache
def _source(module: str) -> str:
    """Empty for a name that is not a module."""
    path = _PACKAGES.joinpath(*module.split("."))
    files = path.with_suffix(".py"), path / "__init__.py"
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")
