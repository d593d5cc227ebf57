"""The records through which every worker gives the same metrics and totals. An unreadable one is begun again."""

from contextlib import suppress
from typing import Generic, Literal, TypeVar, get_args

from msgspec import Struct

from denband.errors import UnreadableStateError
from denband.serving.state.keys import METRICS_SERIES, total_key
from denband.serving.state.summaries import EventCount
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import delete, get, put, require_value

# Nothing rewrites a total once few groups are left, so it expires.
TOTAL_SECONDS = 3_600

T = TypeVar("T")
TotalName = Literal["report", "arms"]


class Sums(Struct, array_like=True, frozen=True):
    learned: int = 0
    settled: int = 0
    answered: int = 0
    squared_error_sum: float = 0.0
    reward_sum: float = 0.0


class PlacementSeries(Struct, array_like=True):
    """Which of a placement's groups have series of their own, and the totals of the others."""

    labelled: set[str] = set()
    # The change points counted so far: of each group that has any, of all groups ever, and of the others.
    counted: dict[str, int] = {}
    changes: int = 0
    other_changes: int = 0
    # The others' sums as last seen, and as reported. None until there has been such a group.
    seen: Sums = Sums()
    reported: Sums | None = None
    # As for change points.
    counted_level_shifts: dict[str, int] = {}
    level_shifts: int = 0
    other_level_shifts: int = 0
    # Each event's sums over all groups, as last seen and as reported.
    events_seen: dict[str, EventCount] = {}
    events: dict[str, EventCount] = {}


SeriesByPlacement = dict[str, PlacementSeries]


class Total(Struct, Generic[T], array_like=True):
    """Something added up over a placement's groups: when that began, and how long it took."""

    value: T
    time: float
    seconds: float
    # Whether it is only of the busiest groups.
    is_partial: bool = False


async def read_series(store: Store) -> tuple[SeriesByPlacement, bytes | None]:
    """The series, and their stored form for `replace_series`."""
    (stored,) = await store.read(get(METRICS_SERIES))
    with suppress(UnreadableStateError):
        return codec.decode(stored or b"", SeriesByPlacement), stored
    return {}, stored


async def replace_series(store: Store, stored: bytes | None, series: SeriesByPlacement) -> bool:
    """False, with nothing written, if the record has changed since it was read."""
    outcome = await store.run([require_value(METRICS_SERIES, stored), put(METRICS_SERIES, codec.encode(series))])
    return outcome is not None


async def read_total(store: Store, name: TotalName, placement: bytes, kind: type[T]) -> Total[T] | None:
    with suppress(UnreadableStateError):
        (stored,) = await store.read(get(total_key(name, placement)))
        return codec.decode(stored or b"", Total[kind])  # type: ignore[valid-type]
    return None


async def write_total(store: Store, name: TotalName, placement: bytes, total: Total[T]) -> None:
    await store.run([put(total_key(name, placement), codec.encode(total), TOTAL_SECONDS)])


async def erase_totals(store: Store, placement: bytes) -> None:
    await store.run([delete(total_key(name, placement)) for name in get_args(TotalName)])
