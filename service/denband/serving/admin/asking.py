"""From counts, and the latest decisions of a few groups, to the standings. Nothing here touches the store."""

import time
from collections.abc import Mapping
from math import ceil

from msgspec import Struct

from denband.evaluation.arms.counts import ArmCounts
from denband.evaluation.arms.standings import LISTED, Standings, error_of_mean, standings
from denband.evaluation.arms.tastes import Pacer, Page, Tastes, tastes
from denband.features.item import Item
from denband.features.offer import Candidate
from denband.features.stored import StoredFeatures, stored_size, to_json_values
from denband.features.vectors import STORED
from denband.models.events.blend import AnyBlend
from denband.policies.registry import policy_named
from denband.serving.admin.totals import GROUPS_AT_ONCE, traffic
from denband.serving.state.log import Settled
from denband.serving.state.metrics import Total
from denband.serving.state.summaries import Summary

# A placement's tastes are those of its busiest groups, for their latest pages.
GROUPS_ASKED = 8
PAGES = 128
# Of the features of the arms that are scored.
MOST_FEATURE_BYTES = 2**19


class AskedGroup(Struct):
    summary: Summary
    blend: AnyBlend
    list_length: int | None
    # The end of its log, and the features that its counts remember.
    latest: list[Settled]
    features: dict[str, StoredFeatures]


def ask(
    total: Total[ArmCounts],
    groups: int,
    sources: list[AskedGroup],
    items: Mapping[str, Item | None],
    paced: Pacer = iter,
) -> Standings:
    """`groups` is how many the counts stand for. `sources` are the busiest first, and `items` are registered."""
    counts = total.value
    leaders = [arm for arm, _ in counts.leaders(LISTED)]
    features = _features_of(leaders, sources, items)
    # Groups may differ in the length of their plain lists, and only one length can be scored.
    length = next(filter(None, map(_list_length, features.values())), None)
    pages = _pages([source for source in sources if not length or source.list_length in (None, length)], paced)
    arms = _candidates(features, length)
    found = tastes(arms, pages, error_of_mean(counts), paced) if arms and pages else Tastes()

    notes = []
    if total.is_partial:
        notes.append(f"These counts are of the {GROUPS_AT_ONCE} busiest groups. The rest are being added up.")
    if found.estimates and groups > len(sources):
        notes.append(f"Estimates are for the visitors of the {len(sources)} busiest of {groups:,} groups.")
    if len(found.estimates) < len(leaders):
        notes.append("An arm has no estimate if its features, or recent pages to score it for, are no longer kept.")
    if sources and not policy_named(policy := sources[0].summary.policy).contextual:
        notes.append(f"The policy {policy} ignores features and context.")
    return standings(counts, found, notes, total.time, has_events=any(source.summary.events for source in sources))


def _features_of(
    arms: list[str], sources: list[AskedGroup], items: Mapping[str, Item | None]
) -> dict[str, StoredFeatures]:
    """The latest of each of these arms, as far as they can be told."""
    seen: dict[str, StoredFeatures] = {}
    for source in reversed(sources):
        seen |= source.features
        for settled in source.latest:
            seen.update(zip(settled.decision.arms, settled.decision.features, strict=True))
    known = {arm: item.stored for arm in arms if (item := items.get(arm))} | seen
    come_as_ids = not any(seen.values())
    return {arm: known.get(arm) for arm in arms if arm in known or come_as_ids}


def _list_length(features: StoredFeatures) -> int | None:
    return len(features) // STORED.itemsize if isinstance(features, bytes) else None


def _candidates(features: dict[str, StoredFeatures], length: int | None) -> list[Candidate]:
    arms, room = [], MOST_FEATURE_BYTES
    for arm, stored in features.items():
        if room > 0 and _list_length(stored) in (None, length):
            arms.append(Candidate(arm, to_json_values(stored)))
            room -= stored_size(stored)
    return arms


def _pages(sources: list[AskedGroup], paced: Pacer) -> list[Page]:
    """Of each group, in proportion to its traffic."""
    now, pages = time.time(), []
    all_traffic = sum(traffic(source.summary, now) for source in sources)
    for source in sources:
        share = ceil(PAGES * traffic(source.summary, now) / all_traffic)
        contexts = [settled.decision.context for settled in source.latest if not settled.is_late][-share:]
        pages += [Page(source.summary.group, source.blend, to_json_values(context)) for context in paced(contexts)]
    return pages
