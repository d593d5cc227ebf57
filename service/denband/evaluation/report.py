"""Would the bandit do better than the existing ranker? The answer, with its evidence."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import field
from msgspec.structs import asdict, replace

from denband.evaluation.estimators import Estimates, OffPolicy, mean_reward, off_policy
from denband.evaluation.intervals import Interval, Range, Verdict
from denband.evaluation.sides import Sides, compare_sides
from denband.evaluation.tally import SOURCES, Source, Sums, Tally, recent_start
from denband.evaluation.verdicts import DECISIVE, Judgement, is_overturned, judgement, rollout_decides, waiting

# The intervals rest on a normal approximation, and on having seen the range of the rewards.
_LEAST_EFFECTIVE_SAMPLE = 30
# With less of the bandit's choices in reach than this, waiting will not bring a verdict.
_LEAST_REACH = 0.9
_REMEDY = (
    "Set the placement's `shadow_exploration` (0.05, say) to show a uniformly random arm on that share of "
    "shadow traffic, or compare directly with a `rollout` between 0 and 1."
)


class Findings(Judgement, kw_only=True):
    """What the settled decisions of one period show. Values are mean rewards for each slot shown."""

    decisions: int = 0
    # Whether every reward was from 0 to 1, so that a mean reads as a rate.
    rewards_are_shares: bool = False
    # The decisions behind the estimates, and what made them random.
    supported: int = 0
    source: Source | None = None
    logged: Interval | None = None
    estimates: Estimates = Estimates()
    lift: Interval | None = None
    effective_sample_size: float = 0.0
    agreement_rate: float | None = None
    # What the estimates say by themselves.
    shadow_verdict: Verdict = "undecided"
    shadow_relative_lift: Interval | None = None
    # What the bandit's own arms earned when they were shown.
    live: Interval | None = None
    rollout: Sides | None = None

    @property
    def deciding_lift(self) -> Interval | None:
        return self.rollout.lift if self.rollout and self.basis == "rollout" else self.lift


class Recent(Findings, kw_only=True):
    """The findings since midnight UTC at the start of yesterday."""

    since: datetime


class Report(Findings, kw_only=True):
    """The findings over all settled decisions that carried `logged`."""

    recent: Recent
    # Whether the verdict and its figures are those of `recent`, which has overturned the whole period's.
    overturned: bool = False
    # The same for each event's own rewards, unweighted, as far as they have come.
    events: dict[str, Findings] = field(default_factory=dict)


class PlacementReport(Report, kw_only=True):
    """The findings over all groups together, and for each."""

    groups: dict[str, Report] = field(default_factory=dict)


F = TypeVar("F", bound=Findings)


def report(tally: Tally, now: float) -> Report:
    since = recent_start(now)
    all_sums, recent_sums = tally.sums(), tally.sums(since)
    overall = findings(all_sums)
    same = _decisions(recent_sums) == overall.decisions
    recent = Recent(**asdict(overall if same else findings(recent_sums)), since=datetime.fromtimestamp(since, UTC))
    events = {name: findings(each.sums()) for name, each in sorted(tally.events.items())}
    found = Report(**asdict(overall), recent=recent, events=events)
    if not is_overturned(overall, recent):
        return found
    reason = f"{recent.reason} That is since {recent.since:%Y-%m-%d}; over all time the verdict is {overall.verdict}."
    return replace(_with_judgement(found, recent), reason=reason, overturned=True)


def placement_report(tallies: Mapping[str, Tally], now: float) -> PlacementReport:
    """Groups that have had no decision with `logged` are left out."""
    groups = {group: report(tally, now) for group, tally in tallies.items() if tally.sums()}
    return PlacementReport(**asdict(report(Tally.merged(tallies.values()), now)), groups=groups)


def findings(sums: Sums) -> Findings:
    if not (decisions := _decisions(sums)):
        return Findings()
    negated_lowest, highest = sums["peak_reward"].tolist()
    rewards = Range.of_rewards(0 - negated_lowest, highest, decisions)
    seen = Findings(
        decisions=decisions,
        rewards_are_shares=negated_lowest <= 0 and highest <= 1,
        logged=mean_reward(sums, "logged", rewards),
        agreement_rate=float(sums["agreement"][1]) / decisions,
        live=mean_reward(sums, "live", rewards),
        rollout=compare_sides(sums, rewards) if "sides" in sums else None,
    )
    options = [_judged(seen, off_policy(sums, source, rewards), sums) for source in SOURCES if source in sums]
    if options:
        found = min(options, key=lambda option: option.lift.width if option.lift else float("inf"))
    elif seen.logged:
        found = _unsupported(seen, "The existing ranker never randomises, or sends no probabilities.")
    else:
        reason = (
            "Every decision was live, so there is nothing to compare with. Keep `rollout` below 1 to go on measuring."
        )
        found = replace(seen, verdict="unsupported", reason=reason)
    found.shadow_verdict = found.verdict
    if found.rollout and rollout_decides(found.rollout.lift, found.lift, found.verdict):
        found = _with_judgement(found, found.rollout)
        if found.shadow_verdict in DECISIVE and found.shadow_verdict != found.verdict:
            found.reason += f" This outweighs the estimate from shadow traffic, which says {found.shadow_verdict}."
    return found


def _with_judgement(found: F, judged: Judgement) -> F:
    return replace(found, **{name: getattr(judged, name) for name in Judgement.__struct_fields__})


def _judged(seen: Findings, estimate: OffPolicy, sums: Sums) -> Findings:
    lift, reach = estimate.lift, estimate.mean_weight
    if estimate.fault == "unreached" and lift.verdict() == "undecided" and reach.high < _LEAST_REACH:
        cause = f"The existing ranker rarely or never shows about {1 - reach.value:.0%} of the bandit's choices."
        return _unsupported(seen, cause)

    on_its_own_arms = round(sums["logged"][0]) if "logged" in sums else 0
    judged = _judgement(seen, estimate, on_its_own_arms)
    if estimate.fault == "unreached":
        judged.reason += f" About {1 - reach.value:.0%} of the bandit's choices are never shown, and may earn anything."
        if judged.verdict == "undecided":
            judged.reason += f" {_REMEDY}"
    if estimate.decisions < on_its_own_arms:
        judged.reason += (
            f" This covers the {estimate.decisions:,} decisions that were randomised, of {seen.decisions:,}."
        )
    return replace(
        _with_judgement(seen, judged),
        supported=estimate.decisions,
        source=estimate.source,
        logged=estimate.logged,
        estimates=estimate.estimates,
        lift=lift,
        shadow_relative_lift=lift.relative_to(estimate.logged),
        effective_sample_size=estimate.effective_sample_size,
    )


def _judgement(seen: Findings, estimate: OffPolicy, on_its_own_arms: int) -> Judgement:
    """What the lift says, unless there is cause to doubt it."""
    if estimate.fault == "understated":
        return Judgement(
            reason=f"The logged probabilities look too small: the mean importance weight is "
            f"{estimate.mean_weight.value:.3g}, not 1. Each must be the chance that the ranker had of showing that arm."
        )
    # No traffic tells what an arm earns that is never shown.
    more_decisions = None if estimate.fault == "unreached" else (estimate.growth - 1) * seen.decisions
    judged = judgement("shadow", estimate.lift, estimate.logged, more_decisions)
    if (worth := estimate.effective_sample_size) < _LEAST_EFFECTIVE_SAMPLE:
        growth = max(estimate.growth, _LEAST_EFFECTIVE_SAMPLE / max(worth, 1))
        cause = f"The logs are worth only {worth:.3g} decisions of the bandit's own. Larger probabilities would help."
        return waiting(judged, cause, max((growth - 1) * seen.decisions, 1))
    if judged.verdict == "better" and _only_beats_random_part(seen, estimate, on_its_own_arms):
        cause = "The bandit beats the existing ranker where that randomises, but not its mean reward over all traffic."
        return Judgement(reason=f"{cause} {_REMEDY}")
    return judged


def _only_beats_random_part(seen: Findings, estimate: OffPolicy, on_its_own_arms: int) -> bool:
    """A ranker may report probabilities only when it explores, and beating its random picks proves nothing."""
    if estimate.source != "probabilities" or estimate.decisions == on_its_own_arms or seen.logged is None:
        return False
    return estimate.logged.value + estimate.lift.low <= seen.logged.value


def _unsupported(seen: Findings, cause: str) -> Findings:
    reason = f"{cause} So its logs cannot show what the bandit's arms would earn. {_REMEDY}"
    return replace(seen, verdict="unsupported", reason=reason)


def _decisions(sums: Sums) -> int:
    return round(sums["agreement"][0]) if sums else 0
