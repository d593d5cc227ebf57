"""The DenBand paper's Last.fm experiment: Figure 5(c), and Figure 7 with lists of tags for word clouds."""

from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from denband.policies.paper.denband import DenBand
from denband.simulation import plots
from denband.simulation.experiments.peers import untuned_if_served
from denband.simulation.lab import Lab
from denband.simulation.lastfm import OFFERED, HybridUser
from denband.simulation.players import ServedPolicy, play
from denband.simulation.report import Report, cell, one_setting, summary, table

NAMES = ("denband-auto", "denband-lcb", "denband-avg", "linucb", "dlinucb", "adts", "discounted-linucb")
KINDS = ("high-reward", "change-sensitive", "change-invariant")
TOP_ARTISTS = 500
TOP_TAGS = 4


def lastfm(lab: Lab, folder: Path) -> Report:
    user = HybridUser(folder)
    outcomes = lab.compare(user, NAMES, partial(untuned_if_served, lab, user), seeds=3)
    report = one_setting("Last.fm: regret is the number of misses", outcomes)
    lifts = {name: (user.rounds - outcome.totals) * OFFERED / user.rounds for name, outcome in outcomes.items()}
    experts = expert_tags(user, lab.first_seed)
    report.data |= {"lift": {name: summary(lift) for name, lift in lifts.items()}, "experts": experts}
    tag_rows = [
        [str(each["expert"]), "{} to {}".format(*each["rounds"]), *(", ".join(each[kind]) for kind in KINDS)]
        for each in experts
    ]
    report.tables += [
        table("Hits, as a multiple of random's", ["Policy", "Lift"], [[name, cell(x)] for name, x in lifts.items()]),
        table("denband-lcb's experts, each as it gave way", ["Expert", "Rounds", *KINDS], tag_rows, numeric=False),
    ]
    curves = {name: outcome.curve for name, outcome in outcomes.items()}
    report.plots["lastfm"] = lambda: plots.regret_curves("Last.fm", curves, user.draw(lab.first_seed).changes)
    return report


def expert_tags(user: HybridUser, seed: int) -> list[dict[str, Any]]:
    """Tags of the artists that each expert rates highest, and of those where its auditor sees most and least error."""
    scenario = user.draw(seed)
    player = ServedPolicy(scenario, seed, "denband-lcb")
    policy = cast(DenBand, player.bandit.policy)
    described: list[dict[str, Any]] = []
    for _ in play(player, scenario):
        if policy.changes > len(described) or policy.learned == user.rounds:
            experts = policy.experts()
            # The newest expert that has had a reign.
            position = len(experts) - (2 if policy.changes > len(described) else 1)
            means, errors = policy.ranker().vectors[[position, len(experts) + position]] @ user.pool.T
            tops = (np.argsort(order)[:TOP_ARTISTS] for order in (-means, -abs(errors), abs(errors)))
            tags = {kind: user.typical_tags(top, TOP_TAGS) for kind, top in zip(KINDS, tops, strict=True)}
            expert = experts[position]
            described.append({"expert": expert.id, "rounds": [expert.born_at, policy.learned], **tags})
    return described
