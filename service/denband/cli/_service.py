"""For commands that read from a running service."""

from denband.client import Client
from denband.errors import NotFoundError

MOST_NAMED = 10


def require_placement(client: Client, placement: str | None) -> None:
    """A misspelt placement must not pass for one that has no decisions yet."""
    if placement is not None and placement not in (known := client.placements()):
        others = ", ".join(map(repr, sorted(known)[:MOST_NAMED])) or "none yet"
        raise NotFoundError(f"there is no placement {placement!r}; the service has {others}")
