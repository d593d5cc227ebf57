"""The experiments' plots. They use no global state and need no display."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from denband.policies.policy import Floats
from denband.policies.registry import DEFAULT_POLICY
from denband.simulation.lab import Outcome

PALETTE = [colormaps["tab10"](index) for index in range(10)]


def regret_curves(
    title: str, curves: Mapping[str, Floats], changes: Sequence[int] = (), detected: Sequence[int] = ()
) -> Figure:
    figure, axes = _canvas(title, "Round", "Cumulative regret")
    for name in sorted(curves, key=lambda name: -curves[name][-1]):
        axes.plot(curves[name], **_style(name, list(curves)))
    # One runaway algorithm would flatten all the others.
    finals = [curve[-1] for curve in curves.values()]
    axes.set_ylim(0, 1.05 * min(max(finals), 5 * float(np.median(finals))) or 1)
    _mark(axes, changes, detected)
    return _with_legend(figure)


def estimation_errors(
    experts: Mapping[int, Floats], oracle: Mapping[int, Floats], changes: Sequence[int], detected: Sequence[int]
) -> Figure:
    figure, axes = _canvas("Each expert's distance from the taste of the period of its birth", "Round", "‖θ̂ − θ*‖")
    for number, errors in experts.items():
        axes.plot(errors, color=PALETTE[number % 10], label=f"expert {number}")
    for number, errors in oracle.items():
        axes.plot(errors, color="black", linewidth=0.8, linestyle=":", label=None if number else "oracle-reuse")
    axes.set_yscale("log")
    _mark(axes, changes, detected)
    return _with_legend(figure)


def relative_regret(columns: Mapping[str, Mapping[str, Outcome]]) -> Figure:
    figure, axes = _canvas("Regret as a multiple of the best in each setting", "Multiple (log scale)", "")
    names = list(dict.fromkeys(name for outcomes in columns.values() for name in outcomes))
    for index, name in enumerate(names):
        means = [{each: outcome.totals.mean() for each, outcome in row.items()} for row in columns.values()]
        ratios = [row.get(name, np.nan) / max(min(row.values()), 1e-9) for row in means]
        style: dict[str, Any] = _style(name, names) | {"linestyle": "", "marker": "osD^vP<>X*"[index % 10]}
        axes.plot(ratios, list(columns), alpha=0.85, **style)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    return _with_legend(figure)


def log_log(title: str, regrets: Mapping[str, Mapping[int, float]], slopes: Mapping[str, float]) -> Figure:
    figure, axes = _canvas(title, "Horizon T", "Regret")
    for name, by_horizon in regrets.items():
        style = _style(name, list(regrets)) | {"label": f"{name}: slope {slopes[name]:.2f}"}
        axes.loglog(list(by_horizon), list(by_horizon.values()), marker="o", markersize=4, **style)
    axes.set_xscale("log", base=2)
    return _with_legend(figure)


def mean_rewards(title: str, curves: Sequence[Floats]) -> Figure:
    figure, axes = _canvas(title, "t / T", "Mean reward")
    for number, curve in enumerate(curves):
        axes.plot(np.linspace(0, 1, len(curve)), curve, linewidth=3 - number, label=f"instance {number}")
    axes.axhline(0, color="black", linewidth=0.8, label="static arm")
    return _with_legend(figure)


def _canvas(title: str, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return figure, axes


def _style(name: str, names: list[str]) -> dict[str, Any]:
    if name == DEFAULT_POLICY:
        return {"label": name, "color": "black", "linewidth": 2.2, "zorder": 3}
    index = names.index(name)
    dashed = name.startswith("oracle") or index > 10
    return {"label": name, "color": PALETTE[index % 10], "linestyle": "--" if dashed else "-"}


def _mark(axes: Axes, changes: Sequence[int], detected: Sequence[int]) -> None:
    for moments, label, color, style in ((changes, "true change", "silver", "-"), (detected, "detected", "red", ":")):
        for index, moment in enumerate(moments[:100]):
            axes.axvline(moment, color=color, linestyle=style, linewidth=1, zorder=0, label=None if index else label)


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
