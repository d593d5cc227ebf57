"""The simulations in section 4.1 of the DenBand paper."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from denband.policies.paper.denband import DenBand
from denband.policies.policy import Floats, Parameters
from denband.simulation import plots
from denband.simulation.baselines.oracles import OracleReuse
from denband.simulation.environments import Scenario, Setting
from denband.simulation.lab import Lab
from denband.simulation.players import ServedPolicy, play
from denband.simulation.report import Report, many_settings, one_setting, table

DEFAULT = Setting(gap=0.7, share=0.2)
SEEDS = 10
PUBLISHED = ("denband-lcb", "denband-avg")
IN_TABLE_1 = ("denband-auto", *PUBLISHED, "dlinucb", "adts", "linucb", "wmducb1", "meta-bandit")
EVERYONE = (*IN_TABLE_1, "discounted-linucb", "oracle-restart", "oracle-reuse")
# (σ, Δ_H, S, ρ) and (τ, Δ_L), as printed.
TABLE_1 = [(0.05, 0.7, 200, 0.8), (0.1, 0.7, 200, 0.8), (0.05, 0.7, 400, 0.8)]
TABLE_1 += [(0.05, 0.5, 200, share) for share in (0.8, 0.5, 0.2)]
TABLE_2 = [(30, 0.0), (50, 0.0), (80, 0.0), (100, 0.0), (100, 0.025), (100, 0.05), (100, 0.1), (100, 0.15)]
# No change can move 80% of the arms that far, so the printed ρ is scaled to make 0.8 the paper's default.
SHARE_SCALE = 0.25


def paper(lab: Lab) -> Report:
    outcomes = lab.compare(DEFAULT, EVERYONE, partial(_parameters, lab, DEFAULT), SEEDS)
    report = one_setting("The DenBand paper's default setting", outcomes)
    curves = {name: outcome.curve for name, outcome in outcomes.items()}
    changes = DEFAULT.draw(lab.first_seed).changes
    report.plots["paper"] = partial(plots.regret_curves, "The paper's default setting", curves, changes)
    return report


def table1(lab: Lab) -> Report:
    columns = {}
    for column in lab.track(TABLE_1, "Table 1"):
        noise, gap, period, share = column
        setting = replace(DEFAULT, noise=noise, gap=gap, period=period, share=share * SHARE_SCALE)
        columns[str(column)] = lab.compare(setting, IN_TABLE_1, partial(_parameters, lab, setting), SEEDS)
    report = many_settings("Table 1: regret by (σ, Δ_H, S, ρ)", columns)
    report.plots["table1"] = partial(plots.relative_regret, columns)
    return report


def table2(lab: Lab) -> Report:
    def parameters(window: int, tolerance: float, name: str) -> Parameters:
        tuned = _parameters(lab, DEFAULT, name)
        if name in PUBLISHED:
            return tuned | {"window": window, "tolerance": tolerance}
        return tuned | {"window": window} if "window" in tuned else tuned

    columns = {}
    for column in lab.track(TABLE_2, "Table 2"):
        names = PUBLISHED if column[1] else (*PUBLISHED, "dlinucb", "adts")
        columns[str(column)] = lab.compare(DEFAULT, names, partial(parameters, *column), SEEDS)
    report = many_settings("Table 2: regret by (τ, Δ_L)", columns)
    report.plots["table2"] = partial(plots.relative_regret, columns)
    return report


def figure3(lab: Lab) -> Report:
    """One run, so that the detected changes are those of the curves shown."""
    names = [name for name in EVERYONE if name not in ("wmducb1", "meta-bandit")]
    outcomes = replace(lab, seeds=1).compare(DEFAULT, names, partial(_parameters, lab, DEFAULT), 1)
    seed, scenario = lab.first_seed, DEFAULT.draw(lab.first_seed)
    player = ServedPolicy(scenario, seed, "denband-lcb", **_parameters(lab, DEFAULT, "denband-lcb"))
    policy = cast(DenBand, player.bandit.policy)
    oracle = OracleReuse(scenario, seed, **_parameters(lab, DEFAULT, "oracle-reuse"))
    errors = _errors(
        scenario,
        (
            {each.id: theta for each, theta in zip(policy.experts(), policy.ranker().vectors, strict=False)}
            for _ in play(player, scenario)
        ),
    )
    oracle_errors = _errors(
        scenario, ({number: model.theta for number, model in enumerate(oracle.models)} for _ in play(oracle, scenario))
    )
    moments = scenario.changes, player.bandit.change_points
    report = one_setting(f"Figure 3: one run, with seed {seed}", outcomes)
    report.data |= {"changes": moments[0], "detected": moments[1]}
    report.tables.append(table("Change points", ["True", "Detected by denband-lcb"], [[str(list(m)) for m in moments]]))
    curves = {name: outcome.curve for name, outcome in outcomes.items()}
    report.plots["figure3a"] = partial(plots.regret_curves, "One run, and denband-lcb's changes", curves, *moments)
    report.plots["figure3b"] = partial(plots.estimation_errors, errors, oracle_errors, *moments)
    return report


def _parameters(lab: Lab, setting: Setting, name: str) -> Parameters:
    """As in the paper, σ is known to all. Only denband-auto is told nothing."""
    return lab.tuned(setting, name, {"noise": setting.noise} if name in (*PUBLISHED, "linucb") else {})


def _errors(scenario: Scenario, estimates: Iterable[dict[int, Floats]]) -> dict[int, Floats]:
    """By round, how far each model is from the taste that held when it first appeared."""
    assert scenario.tastes is not None
    errors: dict[int, Floats] = defaultdict(lambda: np.full(len(scenario.offers), np.nan))
    truths: dict[int, Floats] = {}
    for now, thetas in enumerate(estimates):
        taste = scenario.tastes[np.searchsorted(scenario.changes, now + 1, side="right")]
        for number, theta in thetas.items():
            errors[number][now] = np.linalg.norm(theta - truths.setdefault(number, taste))
    return errors
