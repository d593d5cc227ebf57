"""Which weights share a covariance.

Rewards tell the effects of correlated features apart only slowly, so each of the busiest arm factors has a block for
its most useful crosses with the context. The other arm factors' own effects join the level in the first block.
"""

import numpy as np
from numpy.typing import NDArray

from denband.compiled import entry
from denband.models.sparse import tuning
from denband.models.sparse.layout import BLOCK, LEVEL, MEMBER, NONE, Beliefs, Ensemble
from denband.models.sparse.priors import cells_of, own_variances, places_of, priors_of, usefulness
from denband.policies.policy import Floats

Entries = NDArray[np.intp]

# A weight keeps its place until another is this many times as useful.
TENURE = 3.0
# An arm factor with fewer crosses gets no block.
LEAST_CROSSES = 2
MOST_BLOCKS = 64
MOST_MEMBERS = 128
# Of all blocks together.
MOST_CELLS = 2**17


def breadth_of(beliefs: Beliefs, ensemble: Ensemble) -> float:
    """How many factors the arms that were lately shown have had. An id counts as one, and so does a whole list."""
    crosses = beliefs.crosses.used
    own_effects = np.flatnonzero(ensemble.weights["owner"][: len(crosses)] == np.arange(len(crosses)))
    heats = np.bincount(crosses["field"][own_effects], crosses["heat"][own_effects], LEVEL + 1)
    return float(np.minimum(heats / heats[LEVEL], 1).sum() - 1) if heats[LEVEL] else 0.0


def regrouped(beliefs: Beliefs, ensemble: Ensemble, *, slates: bool) -> Ensemble:
    """The ensemble with the most useful weights in blocks."""
    weights = ensemble.weights[: len(beliefs.crosses.used)]
    claims = usefulness(beliefs) * np.where(weights["block"] == NONE, 1, TENURE)
    claims[LEVEL] = np.inf
    entries = np.flatnonzero(weights["owner"] != NONE)
    owners = weights["owner"][entries]
    is_own_effect = owners == entries

    crosses = np.bincount(owners[~is_own_effect], minlength=len(weights))
    crosses[LEVEL] = LEAST_CROSSES
    hosts = np.flatnonzero(crosses >= LEAST_CROSSES)
    hosts = np.sort(hosts[np.argsort(-claims[hosts], kind="stable")[:MOST_BLOCKS]])
    block_of = np.full(len(weights), NONE)
    block_of[hosts] = np.arange(len(hosts))
    blocks = block_of[owners]
    # In a slate, an arm's own effect is confounded with its slot's, which is in the first block.
    blocks[is_own_effect & (slates | (blocks == NONE))] = 0
    if not slates:
        claims[hosts] = np.inf

    # The more factors an arm has, the more its crosses are confounded between blocks, and the less a block helps.
    least_claim = tuning.BLOCKED * max(tuning.BLOCKED_FOR_A_FACTOR * beliefs.totals["breadth"].item(), 1)
    eligible = np.flatnonzero((blocks != NONE) & (is_own_effect | (claims[entries] > least_claim)))
    order = eligible[np.lexsort((-claims[entries[eligible]], blocks[eligible]))]
    entries, blocks = entries[order], blocks[order]
    places = np.arange(len(blocks)) - np.searchsorted(blocks, blocks)
    chosen = places < min(MOST_MEMBERS, (MOST_CELLS / len(hosts)) ** 0.5)
    entries, blocks, places = entries[chosen], blocks[chosen], places[chosen]
    if len(entries) == len(ensemble.members) and (weights["block"][entries] == blocks).all():
        return ensemble
    return _rebuilt(beliefs, ensemble, entries, blocks, places)


def _rebuilt(beliefs: Beliefs, ensemble: Ensemble, entries: Entries, blocks: Entries, places: Entries) -> Ensemble:
    """The entries are in the order of their blocks and places. Weights that were together keep their covariance."""
    weights, sizes = ensemble.weights, np.bincount(blocks)
    was_block, was_place = weights["block"][entries], weights["member"][entries]
    extents, members = np.zeros(len(sizes), BLOCK), np.zeros(len(entries), MEMBER)
    extents["first"], extents["size"], extents["cell"] = sizes.cumsum() - sizes, sizes, (sizes**2).cumsum() - sizes**2
    members["entry"], members["prior"] = entries, priors_of(beliefs, entries)
    rebuilt = ensemble._replace(blocks=extents, members=members, covariances=np.zeros((sizes**2).sum()))
    _carry_over(ensemble, was_block, was_place, own_variances(beliefs, ensemble, entries), rebuilt)

    weights["block"][ensemble.members["entry"]] = weights["member"][ensemble.members["entry"]] = NONE
    weights["block"][entries], weights["member"][entries] = blocks, places
    return rebuilt


@entry
def _carry_over(former: Ensemble, was_block: Entries, was_place: Entries, variances: Floats, rebuilt: Ensemble) -> None:
    """`variances` are for the members that were in no block."""
    for block in range(len(rebuilt.blocks)):
        members = rebuilt.members[places_of(rebuilt, block)]
        blocks, places = was_block[places_of(rebuilt, block)], was_place[places_of(rebuilt, block)]
        for one in range(len(members)):
            row = rebuilt.covariances[cells_of(rebuilt, block, one)]
            if blocks[one] == NONE:
                row[one] = variances[places_of(rebuilt, block)][one]
                continue
            members[one].prior = former.members[places_of(former, blocks[one])][places[one]].prior
            former_row = former.covariances[cells_of(former, blocks[one], places[one])]
            for other in range(len(members)):
                if blocks[other] == blocks[one]:
                    row[other] = former_row[places[other]]
