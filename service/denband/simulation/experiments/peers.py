"""The served policies with their defaults, against tuned baselines or in a setting of the user's own."""

from functools import partial

from denband.policies.policy import Parameters
from denband.policies.registry import POLICY_NAMES
from denband.simulation import plots
from denband.simulation.environments import Setting, Source
from denband.simulation.lab import Lab
from denband.simulation.report import Report, many_settings, one_setting

SETTINGS = {
    "stationary": Setting("none", rounds=3_000, noise=0.1),
    "abrupt": Setting("abrupt", rounds=3_000, period=500, noise=0.1),
    "noisy": Setting("abrupt", rounds=4_000, period=1_000, noise=0.5),
    "delayed": Setting("abrupt", rounds=3_000, period=750, noise=0.1, delay=50),
    "recurring": Setting("recurring", rounds=3_000, period=250, noise=0.1),
    "partial": Setting("partial", rounds=3_000, period=300, features=16, noise=0.1),
    "drift": Setting("drift", rounds=3_000, period=750, noise=0.1),
    "clicks": Setting("abrupt", rounds=20_000, period=10_000, features=5, offered=5, click_rate=0.05),
    "steady clicks": Setting("none", rounds=20_000, features=5, offered=5, click_rate=0.05),
}
PEERS = ("denband-auto", "vowpal-wabbit", "discounted-linucb", "denband-lcb", "linucb")


def peers(lab: Lab) -> Report:
    columns = {
        label: lab.compare(setting, PEERS, partial(untuned_if_served, lab, setting), seeds=3)
        for label, setting in lab.track(list(SETTINGS.items()), "settings")
    }
    report = many_settings("Regret: served policies with their defaults, baselines tuned for each setting", columns)
    report.plots["peers"] = partial(plots.relative_regret, columns)
    return report


def custom(lab: Lab, setting: Setting) -> Report:
    outcomes = lab.compare(setting, (*POLICY_NAMES, "random"), partial(untuned_if_served, lab, setting), seeds=3)
    report = one_setting(str(setting), outcomes)
    curves = {name: outcome.curve for name, outcome in outcomes.items()}
    report.plots["custom"] = lambda: plots.regret_curves(str(setting), curves, setting.draw(lab.first_seed).changes)
    return report


def untuned_if_served(lab: Lab, source: Source, name: str) -> Parameters:
    return {} if name in POLICY_NAMES else lab.tuned(source, name, {})
