"""Which groups have series of their own, and totals for the rest that never fall.

Prometheus takes a counter that falls for one that began again, and counts all of it anew. A plain sum over groups
would fall whenever one was forgotten, so the totals are kept in the store, and each scrape adds what is new.
"""

from collections import defaultdict
from contextlib import suppress
from heapq import nsmallest

from msgspec import Struct, structs

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.service import Service
from denband.serving.state.keys import METRICS_ROSTER
from denband.serving.state.records import Summary
from denband.store import codec
from denband.store.operations import get, put, require_value

MOST_LABELLED = 1_000
# The label of all other groups together. A group that really has this name is always among them.
OTHERS = "(other)"


class Sums(Struct, array_like=True, frozen=True):
    learned: int = 0
    settled: int = 0
    answered: int = 0
    squared_error_sum: float = 0.0
    reward_sum: float = 0.0


class Page(Struct, array_like=True):
    """One placement's part of the roster."""

    labelled: set[str] = set()
    # The change points counted so far: of each group that has any, of all groups ever, and of the others.
    counted: dict[str, int] = {}
    changes: int = 0
    other_changes: int = 0
    # The others' sums as last seen, and as reported. None until there have been others.
    seen: Sums = Sums()
    reported: Sums | None = None


Roster = dict[str, Page]
# Each placement's groups.
Census = dict[str, list[Summary]]


async def take_census(service: Service) -> tuple[Census, Roster]:
    """The roster is read before the groups and replaced only if unchanged, so it never meets older counts."""
    store = service.store
    (stored,) = await store.read(get(METRICS_ROSTER))
    census: Census = defaultdict(list, {placement.name: [] for placement in service.placements.by_id.values()})
    for summary in await service.inspector.summaries():
        census[summary.placement].append(summary)
    old = _decoded(stored)
    new = advanced(old, census)
    if new == old:
        return census, old
    # A store that is full can still be watched.
    with suppress(UnavailableError):
        if await store.run([require_value(METRICS_ROSTER, stored), put(METRICS_ROSTER, codec.encode(new))]) is None:
            # Another scrape was first. Its totals are the ones that later scrapes will add to.
            return census, _decoded(*await store.read(get(METRICS_ROSTER)))
    return census, new


def advanced(roster: Roster, census: Census, room: int = MOST_LABELLED) -> Roster:
    """A group keeps its series for life. Free places go to the busiest groups with no change among the others'."""
    pages = {name: structs.replace(roster.get(name) or Page()) for name in census.keys() | roster.keys()}
    for name, page in pages.items():
        page.labelled = page.labelled.intersection(summary.group for summary in census.get(name, ()))
        room -= len(page.labelled)
    applicants = (
        (-summary.learned, name, summary.group)
        for name, summaries in census.items()
        for summary in summaries
        if summary.group not in pages[name].labelled
        and summary.group not in pages[name].counted
        and summary.group != OTHERS
    )
    for _, name, group in nsmallest(room, applicants):
        pages[name].labelled.add(group)
    for name, page in pages.items():
        _count_changes(page, census.get(name, []))
        _sum_others(page, [summary for summary in census.get(name, []) if summary.group not in page.labelled])
    return pages


def _count_changes(page: Page, summaries: list[Summary]) -> None:
    before, page.counted = page.counted, {summary.group: summary.changes for summary in summaries if summary.changes}
    for group, changes in page.counted.items():
        counted = before.get(group, 0)
        # A group with fewer than before was forgotten, and has begun again.
        new = changes - counted if changes >= counted else changes
        page.changes += new
        if group not in page.labelled:
            page.other_changes += new


def _sum_others(page: Page, others: list[Summary]) -> None:
    if not (others or page.reported):
        return
    seen = Sums(*(sum([getattr(summary, name) for summary in others]) for name in Sums.__struct_fields__))
    steps = [now - then for now, then in zip(structs.astuple(seen), structs.astuple(page.seen), strict=True)]
    page.seen, page.reported = seen, page.reported or Sums()
    # Rewards may be negative. When any other sum falls a group has left, and the step is skipped.
    if min(steps[:-1]) >= 0:
        page.reported = Sums(*map(sum, zip(structs.astuple(page.reported), steps, strict=True)))


def _decoded(stored: bytes | None) -> Roster:
    with suppress(UnreadableStateError):
        return codec.decode(stored or b"", Roster)
    return {}
