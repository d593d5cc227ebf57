"""Reports as tables of text, for the terminal and for HTML."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from denband.evaluation.arms.standings import Standings
from denband.evaluation.intervals import Interval
from denband.evaluation.report import Findings, PlacementReport, Report

if TYPE_CHECKING:
    from denband.evaluation.replay import PolicyReport
    from denband.evaluation.trial import Found

_MOST_ROWS = 20
_MOST_ARMS = 10


class Table(Struct, frozen=True):
    title: str
    header: list[str]
    rows: list[list[str]]


def headline(name: str, found: Findings) -> str:
    return f"{name}: {found.verdict}. {found.reason}"


def report_tables(report: PlacementReport) -> list[Table]:
    periods: dict[str, Findings] = {"Overall": report}
    if 0 < report.recent.decisions < report.decisions:
        periods[f"Since {report.recent.since:%Y-%m-%d}"] = report.recent
    columns = [_measures(found) for found in periods.values()]
    rows = [[name, *(column.get(name, "-") for column in columns)] for name in columns[0]]
    tables = [Table("Mean rewards, with 95% intervals", ["", *periods], rows)] if report.decisions else []
    if report.events:
        rows = [
            [name, _mean(found.ranker_reward), _mean(found.bandit_reward), _deciding_lift(found), _verdict(found)]
            for name, found in report.events.items()
        ]
        tables.append(Table("Events, unweighted", ["Event", "Existing ranker", "Bandit", "Lift", "Verdict"], rows))
    if len(report.groups) > 1:
        largest = sorted(report.groups.items(), key=lambda item: -item[1].decisions)[:_MOST_ROWS]
        title = "Groups" if len(largest) == len(report.groups) else f"The largest of {len(report.groups):,} groups"
        tables.append(comparison(title, "Group", dict(largest)))
    return tables


def arm_tables(standings: Standings) -> list[Table]:
    rows = [
        [arm.id, f"{arm.share:.1%}", f"{arm.shown:,}", f"{arm.mean_reward:.3g}", _shown(arm.estimate)]
        for arm in standings.arms[:_MOST_ARMS]
    ]
    header = ["Arm", "Share lately", "Shown", "Mean reward", "Estimate now"]
    tables = [Table("The leading arms", header, rows)] if rows else []
    for audiences in standings.audiences:
        rows = [
            [each.value, f"{each.share:.0%}", ", ".join(f"{arm.id} {arm.estimate:.3g}" for arm in each.best)]
            for each in audiences.values
        ]
        tables.append(Table(f"The best arms by {audiences.feature}", ["Value", "Pages", "Arms, with estimates"], rows))
    return tables


def comparison(title: str, kind: str, reports: Mapping[str, Findings]) -> Table:
    rows = [[name, f"{found.decisions:,}", _deciding_lift(found), _verdict(found)] for name, found in reports.items()]
    return Table(title, [kind, "Decisions", "Lift", "Verdict"], rows)


def policy_tables(report: "PolicyReport") -> list[Table]:
    tables = [*report_tables(report), _announced("Change points", report.changes, report.change_points)]
    if report.level_shifts:
        tables.append(_announced("Level shifts", len(report.level_shifts), report.level_shifts))
    return tables


def _announced(kind: str, count: int, latest: Sequence["Found"]) -> Table:
    rows = [
        [f"{found.line:,}", f"{found.time:%Y-%m-%d %H:%M}" if found.time else "-", found.group, found.description]
        for found in latest[-_MOST_ROWS:]
    ]
    title = f"{kind}: {count:,}" + (f", the last {len(rows)}" if len(rows) < count else "")
    return Table(title, ["Line", "Time (UTC)", "Group", "What moved"], rows)


def _measures(found: Findings) -> dict[str, str]:
    measures = {
        "Verdict": _verdict(found),
        "Lift, in percent": _deciding_lift(found) if found.relative_lift else "-",
        "Decisions": f"{found.decisions:,}",
        "Existing ranker": _shown(found.logged),
        "Bandit, doubly robust": _shown(found.estimates.dr),
        "Bandit, normalised IPS": _shown(found.estimates.snips),
        "Bandit, IPS": _shown(found.estimates.ips),
        "Lift, estimated in shadow": _shown(found.lift),
        "Effective sample size": f"{found.effective_sample_size:,.0f}",
        "Agreement": "-" if found.agreement_rate is None else f"{found.agreement_rate:.1%}",
    }
    if found.live:
        measures["Bandit, live"] = _shown(found.live)
    if found.rollout:
        measures |= {
            "Rollout, existing ranker": _shown(found.rollout.shadow),
            "Rollout, bandit": _shown(found.rollout.live),
            "Rollout, lift": _shown(found.rollout.lift),
            "Rollout, verdict": found.rollout.verdict,
        }
    return measures


def _verdict(found: Findings) -> str:
    if isinstance(found, Report) and found.overturned:
        return f"{_verdict(found.recent)}, lately"
    return f"{found.verdict}, by the rollout" if found.basis == "rollout" else found.verdict


def _deciding_lift(found: Findings) -> str:
    if isinstance(found, Report) and found.overturned:
        return f"{_deciding_lift(found.recent)}, lately"
    if found.relative_lift:
        return found.relative_lift.as_percentage()
    return _shown(found.deciding_lift)


def _mean(reward: float | None) -> str:
    return "-" if reward is None else f"{reward:.3g}"


def _shown(interval: Interval | None) -> str:
    return str(interval or "-")
