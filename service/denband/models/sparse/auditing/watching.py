"""Which weights the auditor watches: any that rewards have told enough about for a change in it to show."""

import numpy as np

from denband.models.crosses.factors import KNOT, RANK
from denband.models.crosses.table import Record, Records, padded
from denband.models.sparse import tuning
from denband.models.sparse.layout import AGES, FIRST_FIELD_SCOPE, MOST_SCOPES, MOST_WATCHED, NONE, Beliefs, Ensemble
from denband.models.sparse.priors import usefulness

# Once every row is taken, a weight takes another's only when it is this many times as useful.
DISPLACEMENT = 3.0
# Naming a weight is slow, and one that has to wait will come again. Beyond the first, each takes this many rewards.
FIRST_WATCHED, REWARDS_A_WATCH = 24, 12
MOST_AT_ONCE = 4


def room_to_watch(learned: int, ensemble: Ensemble) -> int:
    """For how many more weights, on this reward."""
    return min(FIRST_WATCHED + learned // REWARDS_A_WATCH - len(ensemble.watched), MOST_AT_ONCE)


def most_deserving(crosses: Records, count: int, beliefs: Beliefs) -> Records:
    places = np.flatnonzero(crosses["deserves_watch"])
    if len(places) > count:
        places = places[np.argsort(-usefulness(beliefs, crosses["entry"][places]), kind="stable")[:count]]
    return crosses[places]


def watch(cross: Record, partner: Record, beliefs: Beliefs, ensemble: Ensemble) -> tuple[Ensemble, int]:
    """Give a cross a row, which may have been another's. Returns the ensemble, which may have grown, and the row."""
    entry, row = int(cross["entry"]), len(ensemble.watched)
    if row < MOST_WATCHED:
        ensemble = ensemble._replace(watched=padded(ensemble.watched, row + 1))
    else:
        row = int(usefulness(beliefs, ensemble.watched["entry"]).argmin())
        ensemble.weights["watch"][ensemble.watched["entry"][row]] = NONE
    watched = ensemble.watched[row]
    watched["entry"], watched["partner"], watched["recalled"] = entry, int(partner["key"]) % 2**32, np.nan
    watched["presence"] = 0 if partner["role"] >= RANK else 1.5 if partner["role"] == KNOT else 1 / partner["value"]
    watched["lanes"] = (0, 0, ensemble.weights["mean"][entry], beliefs.crosses.records["heat"][entry])
    ensemble.weights["watch"][entry] = row
    if len(ensemble.watched) == MOST_WATCHED:
        set_bar(beliefs, ensemble)
    return _with_scope(int(cross["field"]), beliefs, ensemble), row


def set_bar(beliefs: Beliefs, ensemble: Ensemble) -> None:
    weakest = usefulness(beliefs, ensemble.watched["entry"]).min() if len(ensemble.watched) == MOST_WATCHED else 0.0
    beliefs.totals["watch_bar"] = max(DISPLACEMENT * weakest, tuning.WATCHED)


def _with_scope(field: int, beliefs: Beliefs, ensemble: Ensemble) -> Ensemble:
    """Give a field hypotheses of its own while there is room, and then those that have the fewest weights."""
    scopes = beliefs.fields.used["scope"]
    if scopes[field] != NONE:
        return ensemble
    count = (len(ensemble.hypotheses) - 1) // AGES
    if count < MOST_SCOPES:
        scopes[field] = count
        return ensemble._replace(hypotheses=padded(ensemble.hypotheses, len(ensemble.hypotheses) + AGES))
    in_use = scopes[beliefs.crosses.records["field"][ensemble.watched["entry"]]]
    scopes[field] = (
        FIRST_FIELD_SCOPE + np.bincount(in_use[in_use != NONE], minlength=count)[FIRST_FIELD_SCOPE:].argmin()
    )
    return ensemble
