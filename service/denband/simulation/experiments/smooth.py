"""How regret grows with the horizon when rewards change smoothly (Jia, Xie, Kallus and Frazier)."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.random import Generator

from denband.errors import InvalidInputError
from denband.policies.registry import DEFAULT_POLICY
from denband.simulation import plots
from denband.simulation.baselines.rexp3 import rexp3
from denband.simulation.curves import Curve, hard_instance, sinusoid
from denband.simulation.lab import Lab
from denband.simulation.one_armed import Flags, Instance, play_budgeted, play_policy
from denband.simulation.report import Report, summary, table

Family = Callable[[Generator, int], Curve]
Play = Callable[[Instance, Generator], Flags]

INSTANCES = 12
HORIZONS = 5
# A slope is fitted to a policy's longest horizons, since at short ones nothing can be learned.
FITTED = 3


def smooth(lab: Lab, longest: int = 2**24) -> Report:
    plays: dict[str, Play] = {
        "budgeted-beta1": lambda instance, _: play_budgeted(instance, smoothness=1),
        "budgeted-beta2": lambda instance, _: play_budgeted(instance, smoothness=2),
        "budgeted-beta2-slides": lambda instance, _: play_budgeted(instance, budget=instance.wins.shape[1] ** 0.2),
        # A chance of winning travels half as far as the mean of a ±1 reward.
        "rexp3": lambda instance, rng: rexp3(instance.wins, abs(np.diff(instance.means)).sum() / 2, rng),
        DEFAULT_POLICY: lambda instance, rng: play_policy(instance, DEFAULT_POLICY, rng),
    }
    return _growth(lab, "smooth", "Sinusoids", sinusoid, plays, longest)


def holder(lab: Lab, smoothness: int = 2, longest: int = 2**22) -> Report:
    family, title = partial(hard_instance, smoothness=smoothness), f"Hard instances for β = {smoothness}"
    plays: dict[str, Play] = {
        f"budgeted-beta{smoothness}": lambda instance, _: play_budgeted(instance, smoothness=smoothness)
    }
    report = _growth(lab, "holder", title, family, plays, longest)
    report.data["lower_bound_slope"] = bound = (smoothness + 1) / (2 * smoothness + 1)
    report.tables[0].caption = f"No policy's worst case has a slope under {bound:.3f}."
    curves = [family(np.random.default_rng(seed), longest)(np.linspace(0, 1, 4_000)) for seed in lab.seed_range(2)[:2]]
    report.plots["holder-instances"] = partial(plots.mean_rewards, f"{title}, T = {longest:,}", curves)
    return report


def _growth(lab: Lab, name: str, title: str, family: Family, plays: Mapping[str, Play], longest: int) -> Report:
    if unknown := set(lab.policies) - set(plays):
        raise InvalidInputError("policy", f"{unknown.pop()!r} is not one of {', '.join(plays)}")
    horizons = [2 ** (longest.bit_length() - 1 - 2 * step) for step in reversed(range(HORIZONS))]
    runs: dict[str, dict[int, list[float]]] = {policy: {} for policy in lab.policies or plays}
    for seed in lab.track(lab.seed_range(INSTANCES), title):
        for horizon in horizons:
            rng = np.random.default_rng(seed)
            instance = Instance.draw(family(rng, horizon), horizon, rng)
            # The default policy costs a hundred times as much for each reward, so it stops early.
            for policy in (each for each in runs if each != DEFAULT_POLICY or horizon in horizons[:FITTED]):
                played = plays[policy](instance, np.random.default_rng([seed, 1]))
                runs[policy].setdefault(horizon, []).append(instance.regret(played))
    means = {policy: {horizon: float(np.mean(each)) for horizon, each in run.items()} for policy, run in runs.items()}
    slopes = {policy: _slope(by_horizon) for policy, by_horizon in means.items()}
    rows = [
        [policy, *(f"{mean[horizon]:,.1f}" if horizon in mean else "" for horizon in horizons), f"{slopes[policy]:.3f}"]
        for policy, mean in means.items()
    ]
    header = ["Policy", *(f"2^{horizon.bit_length() - 1}" for horizon in horizons), "Slope"]
    by_horizon = {
        str(horizon): {
            "regret": {each: summary(np.array(run[horizon])) for each, run in runs.items() if horizon in run}
        }
        for horizon in horizons
    }
    return Report(
        {"horizons": by_horizon, "slopes": slopes},
        [table(f"{title}: mean regret by horizon", header, rows)],
        {name: partial(plots.log_log, title, means, slopes)},
    )


def _slope(regrets: Mapping[int, float]) -> float:
    horizons, values = np.log(np.array(list(regrets.items())[-FITTED:]).clip(min=1e-300)).T
    return float(np.polyfit(horizons, values, 1)[0])
