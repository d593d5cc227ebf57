"""An online recommendation service for tastes that change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from denband.errors import NotInstalledError

if TYPE_CHECKING:
    from denband.client import AsyncClient, Client
    from denband.errors import DenbandError, InvalidInputError
    from denband.library.bandit import Bandit
    from denband.library.recommender import Recommender

__all__ = ["AsyncClient", "Bandit", "Client", "DenbandError", "InvalidInputError", "Recommender"]

# Imported on first use, so that the command line and the client start without NumPy and numba.
_HOMES = {
    "AsyncClient": "denband.client",
    "Bandit": "denband.library.bandit",
    "Client": "denband.client",
    "DenbandError": "denband.errors",
    "InvalidInputError": "denband.errors",
    "Recommender": "denband.library.recommender",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'denband' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("denband."):
            raise
        raise NotInstalledError(
            f"{name} needs all of denband, and only its client is installed: "
            "run `pip install .` in a clone of denband's repository"
        ) from None
