"""A replay as one HTML file that loads nothing. This needs the `plots` extra."""

from base64 import b64encode
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from denband.evaluation.replay import PolicyReport, Replay
from denband.evaluation.tables import comparison, policy_tables

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#555555"


def html_report(replay: Replay) -> str:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    sections = [(name, report, _plots(report), policy_tables(report)) for name, report in replay.policies.items()]
    policies = comparison("Policies", "Policy", replay.policies)
    return environment.get_template("html_report.html").render(replay=replay, policies=policies, sections=sections)


def _plots(report: PolicyReport) -> list[tuple[str, str]]:
    """Each plot's title and its SVG in base64."""
    plots = []
    for title, draw in (("Lift so far, with its 95% interval", _lift), ("Logged reward and change points", _reward)):
        figure = Figure(figsize=(5.4, 3.2), layout="constrained")
        axes = figure.subplots()
        if draw(axes, report):
            axes.set_title(title, loc="left", fontsize=11)
            axes.set(xlabel="Decisions", xlim=(0, report.curve[-1].decisions))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
            picture = BytesIO()
            figure.savefig(picture, format="svg", metadata={"Date": None})
            plots.append((title, b64encode(picture.getvalue()).decode()))
    return plots


def _lift(axes: Axes, report: PolicyReport) -> bool:
    points = [(p.decisions, p.lift.value, p.lift.low, p.lift.high) for p in report.curve if p.lift]
    if not points:
        return False
    decisions, values, lows, highs = zip(*points, strict=True)
    axes.axhline(0, color=_GREY, linewidth=0.8)
    axes.fill_between(decisions, lows, highs, color=_BLUE, alpha=0.2, linewidth=0)
    axes.plot(decisions, values, color=_BLUE, marker=".", markersize=3)
    # The first intervals are so wide that they would flatten the rest.
    low, high = min(0, *lows[len(lows) // 4 :]), max(0, *highs[len(highs) // 4 :])
    if low < high:
        axes.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
    return True


def _reward(axes: Axes, report: PolicyReport) -> bool:
    rewards = [float("nan") if point.reward is None else point.reward for point in report.curve]
    axes.stairs(rewards, [0, *(point.decisions for point in report.curve)], baseline=None, color=_GREY, linewidth=1.5)
    if changes := [change.decision for change in report.change_points]:
        axes.vlines(changes, 0, 1, transform=axes.get_xaxis_transform(), colors=_ORANGE, linestyles="dashed")
    return any(point.reward is not None for point in report.curve)
