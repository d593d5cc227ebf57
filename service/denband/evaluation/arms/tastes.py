"""What a model believes, found by asking it. That works for every policy, and for a group blended with its pool.

The leading arms are scored for recent pages. One feature at a time is then set to each of its levels, with all else
left as it was, which is partial dependence (Friedman 2001). So a feature gets no credit for another that goes with it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, structs

from denband.errors import InvalidInputError
from denband.evaluation.arms.sentences import Effect, effects_of_context, effects_of_items
from denband.evaluation.arms.variation import Feature, Level, varying_features, with_value
from denband.features.item import BARE, Item
from denband.features.offer import Candidate, Offer
from denband.features.stored import stored_size
from denband.models.events.blend import AnyBlend
from denband.policies.policy import Floats

MOST_AUDIENCES = 4
# The items' features are told apart for the audiences of this many of those features.
CROSSED_AUDIENCES = 2
BEST_LISTED = 3
MOST_EFFECTS = 6
# A context's value is named only if this share of the pages has it, and this many.
LEAST_SHARE, LEAST_PAGES = 0.04, 3
# A feature is said to matter if some audience earns this share more with its own best arm than with everyone's.
LEAST_ADVANTAGE = 0.15
# The levels of the items' features are tried on this many of the leading arms, up to a number of trials.
VARIED_ARMS, MOST_TRIALS = 2, 256
# Each level is tried on this many pages, or on fewer where they would cost more than `STAGE_COST` microseconds.
TRIED_PAGES = 12
STAGE_COST = 40_000
# In microseconds, for reading a context: once, and for each stored byte.
_CONTEXT_COST, _CONTEXT_BYTE_COST = 30, 0.1

_GROUP = "group"


class Page(Struct, frozen=True):
    """A recent request: its group, what ranks for that today, and its context."""

    group: str
    blend: AnyBlend
    context: dict[str, Any] | None


class Favourite(Struct):
    id: str
    estimate: float


class Audience(Struct):
    value: str
    share: Annotated[float, Meta(description="Of recent pages.")]
    best: list[Favourite]


class Audiences(Struct):
    """The best arms for each common value of one feature of the context."""

    feature: str
    gain: Annotated[float, Meta(description="What choosing by this feature adds to the mean reward.")]
    values: list[Audience]


class Tastes(Struct):
    # Each arm's expected reward in the first slot, as a mean over the pages.
    estimates: dict[str, float] = {}
    audiences: list[Audiences] = []
    effects: list[Effect] = []


# Wraps a long loop, so that the caller can let other work run.
Pacer = Callable[[Iterable[Any]], Iterator[Any]]


def tastes(arms: list[Candidate], pages: list[Page], error: float, paced: Pacer = iter) -> Tastes:
    """`arms` are the most shown first. Their plain lists, if any, must be of the length that the pages' groups know.

    `error` is the standard error of the mean reward.
    """
    offer = Offer(arms)
    pages = _affordable(pages, offer, len(pages), 1)
    means = np.array([_means(offer, page) for page in paced(pages)])  # (page, arm)
    features = _telling_features(pages, means, paced)
    tables = [_by_level(offer, pages, feature, len(features), paced) for feature in features]  # each (level, arm)

    of_context, mattering = [], []
    for feature, table in zip(features, tables, strict=True):
        shares, best = np.array([len(level.members) for level in feature.levels]) / len(pages), table.max(axis=1)
        of_context += effects_of_context(feature, best, shares, error)
        shortfalls = best - table[:, (shares @ table).argmax()]
        if (shortfalls > LEAST_ADVANTAGE * np.abs(best)).any():
            gain = float(shares @ shortfalls / shares.sum())
            mattering.append((feature, Audiences(feature.name, gain, _audiences(feature, table, shares, offer.ids))))
    mattering.sort(key=lambda each: -each[1].gain)
    of_items = _item_effects(arms, pages, [feature for feature, _ in mattering[:CROSSED_AUDIENCES]], paced)
    # Only the items' features choose between arms, so they come first.
    effects = [each for kind in (of_items, of_context) for each in sorted(kind, key=lambda effect: -effect.weight)]
    estimates = dict(zip(offer.ids, means.mean(axis=0).tolist(), strict=True))
    return Tastes(estimates, [audiences for _, audiences in mattering], effects[:MOST_EFFECTS])


def _means(offer: Offer, page: Page) -> Floats:
    return page.blend.score(_in_context(offer, page)).means


def _in_context(offer: Offer, page: Page) -> Offer:
    # A level may take a context past a limit.
    with suppress(InvalidInputError):
        context = Item.of(page.context, "context")
        if context.terms != BARE.terms:
            return offer.in_context(context)
    return offer


def _affordable(pages: list[Page], offer: Offer, most: int, times: int) -> list[Page]:
    """An even sample of the pages, each of which is to be scored so many times."""
    example = _in_context(offer, pages[0])
    cost = 2 * example.cost + _CONTEXT_COST + _CONTEXT_BYTE_COST * stored_size(example.stored_context)
    count = min(max(int(STAGE_COST / (cost * times)), 1), most, len(pages))
    return [pages[place * len(pages) // count] for place in range(count)]


def _telling_features(pages: list[Page], means: Floats, paced: Pacer) -> list[Feature]:
    """Those between whose levels the scores differ most, beyond what so many levels would show by chance."""
    least = max(LEAST_PAGES, round(LEAST_SHARE * len(pages)))
    features = varying_features(paced(page.context for page in pages), least, of_visitors=True)
    for groups in varying_features(({_GROUP: page.group} for page in pages), least):
        # The group has no path in the context, and the value of each of its levels is one of its pages.
        levels = [structs.replace(level, value=pages[level.members[0]]) for level in groups.levels]
        features.append(Feature(_GROUP, (), levels))
    centred = means - means.mean(axis=0)
    by_chance = np.square(centred).sum() / len(pages)

    def spread(feature: Feature) -> float:
        between = sum(np.square(centred[each.members].sum(axis=0)).sum() / len(each.members) for each in feature.levels)
        return float(between - by_chance * (len(feature.levels) - 1))

    ranked = sorted(((spread(feature), feature) for feature in paced(features)), key=lambda each: -each[0])
    return [feature for _, feature in ranked[:MOST_AUDIENCES]]


def _by_level(offer: Offer, pages: list[Page], feature: Feature, features: int, paced: Pacer) -> Floats:
    """The arms' means at each of a feature's levels. It shares the stage's cost with so many features."""
    tried = _affordable(pages, offer, TRIED_PAGES, len(feature.levels) * features)
    rows = [[_means(offer, _at(page, feature, level)) for page in paced(tried)] for level in feature.levels]
    return np.array(rows).mean(axis=1)  # type: ignore[no-any-return]


def _at(page: Page, feature: Feature, level: Level) -> Page:
    if not feature.path:
        return Page(level.value.group, level.value.blend, page.context)
    return structs.replace(page, context=with_value(page.context, feature.path, level.value))


def _audiences(feature: Feature, table: Floats, shares: Floats, ids: list[str]) -> list[Audience]:
    values = []
    for level, share, means in zip(feature.levels, shares.tolist(), table, strict=True):
        best = np.argsort(-means, kind="stable")[:BEST_LISTED].tolist()
        values.append(Audience(level.label, share, [Favourite(ids[arm], means.item(arm)) for arm in best]))
    return values


def _item_effects(arms: list[Candidate], pages: list[Page], deciding: list[Feature], paced: Pacer) -> list[Effect]:
    """Of the items' features, for everyone or for the audiences of the `deciding` features of the context."""
    described = [arm.features for arm in arms if arm.features is not None]
    bases = [each for each in described if type(each) is type(described[0])]
    features: list[Feature] = []
    trials: list[Any] = []
    for feature in varying_features(paced(bases), 1):
        # A value that only one item has, such as its title, says no more than its id.
        is_name = all(isinstance(level.value, str) and len(level.members) == 1 for level in feature.levels)
        if not is_name and len(trials) < MOST_TRIALS:
            features.append(feature)
            trials += [
                with_value(base, feature.path, each.value) for each in feature.levels for base in bases[:VARIED_ARMS]
            ]
    try:
        # Under ids that no model knows, so that only the features count.
        offer = Offer([Candidate(f"\0{place}", trial) for place, trial in enumerate(trials)])
    except InvalidInputError:
        return []

    tried = _affordable(pages, offer, TRIED_PAGES, 1)
    overall = np.mean([_means(offer, page) for page in paced(tried)], axis=0, keepdims=True)
    tables = [overall, *(_by_level(offer, pages, each, len(deciding), paced) for each in deciding)]
    # Each (audience, level of any of the items' features).
    tables = [table.reshape(len(table), -1, len(bases[:VARIED_ARMS])).mean(axis=2) for table in tables]
    effects, start = [], 0
    for feature in features:
        everyone, *by_audience = (table[:, start : start + len(feature.levels)] for table in tables)
        effects += effects_of_items(feature, everyone[0], list(zip(deciding, by_audience, strict=True)))
        start += len(feature.levels)
    return effects
