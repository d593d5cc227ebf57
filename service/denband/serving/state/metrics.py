"""The two records through which every worker gives the same metrics. An unreadable one is begun again."""

from contextlib import suppress

from msgspec import Struct

from denband.errors import UnreadableStateError
from denband.evaluation.report import Report
from denband.serving.state.keys import METRICS_REPORTS, METRICS_SERIES
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import get, put, require_value

# Nothing rewrites the reports once few groups are left in shadow, so they expire.
REPORTS_SECONDS = 3_600


class Sums(Struct, array_like=True, frozen=True):
    learned: int = 0
    settled: int = 0
    answered: int = 0
    squared_error_sum: float = 0.0
    reward_sum: float = 0.0


class PlacementSeries(Struct, array_like=True):
    """Which of a placement's groups have series of their own, and the totals of those that are pooled."""

    labelled: set[str] = set()
    # The change points counted so far: of each group that has any, of all groups ever, and of the pooled ones.
    counted: dict[str, int] = {}
    changes: int = 0
    pooled_changes: int = 0
    # The pooled groups' sums as last seen, and as reported. None until a group has been pooled.
    seen: Sums = Sums()
    reported: Sums | None = None


SeriesByPlacement = dict[str, PlacementSeries]


class MergedReports(Struct):
    """Each placement's report on all its groups, and when they were merged."""

    time: float = 0.0
    reports: dict[str, Report] = {}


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


async def read_reports(store: Store) -> MergedReports:
    (stored,) = await store.read(get(METRICS_REPORTS))
    with suppress(UnreadableStateError):
        return codec.decode(stored or b"", MergedReports)
    return MergedReports()


async def write_reports(store: Store, reports: MergedReports) -> None:
    await store.run([put(METRICS_REPORTS, codec.encode(reports), REPORTS_SECONDS)])
