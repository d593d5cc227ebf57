"""Policies run over a log as if in shadow: each decision is scored before it is learned."""

from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from random import Random

from msgspec import Struct
from msgspec.structs import asdict

from denband.evaluation.intervals import Interval
from denband.evaluation.logs.log import Event, Log
from denband.evaluation.report import PlacementReport, findings, placement_report
from denband.evaluation.shadow import route
from denband.evaluation.tally import Tally
from denband.features.model import Model, Shift
from denband.learning.policy import MOST_CHANGE_POINTS, Parameters
from denband.learning.ranking import Ranking

# As in the service, rewards are learned in batches. A batch is a small share of what the group has learned.
_LARGEST_BATCH = 64
_BATCH_SHARE = 1 / 32
_MOST_POINTS = 48
_PROGRESS_EVERY = 256
_PARTIAL = (
    "The rows hold only the arms that were shown, so they can warm-start and list change points, but cannot "
    "compare policies. Turn on the placement's `keep_candidates`, and export again later."
)


class FoundChange(Struct, frozen=True):
    group: str
    # Where it was announced: the row's line in the file, its number among the decisions, and its time.
    line: int
    decision: int
    time: datetime | None
    # How many of the group's rewards earlier it is thought to have begun.
    delay: int
    moved: list[Shift]


class Point(Struct, frozen=True):
    """The findings after a number of decisions, and the mean logged reward since the point before."""

    decisions: int
    reward: float | None
    lift: Interval | None


class PolicyReport(PlacementReport, kw_only=True):
    changes: int
    # The latest `MOST_CHANGE_POINTS`.
    change_points: list[FoundChange]
    curve: list[Point]


class Replay(Struct):
    file: str
    decisions: int
    notes: list[str]
    policies: dict[str, PolicyReport]


def replay(
    log: Log,
    policies: Mapping[str, tuple[str, Parameters]],
    seed: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> Replay:
    """`policies` holds a policy and its parameters under each label. `progress` is told the share of the file read."""
    trials = [_Trial(policy, parameters, seed) for policy, parameters in policies.values()]
    decisions = partial = backwards = 0
    latest = 0.0
    for decisions, event in enumerate(log, 1):
        packed = [event.offer.pack(arm) for arm in event.shown]
        for trial in trials:
            trial.step(decisions, event, packed)
        partial += event.partial
        if event.time is not None:
            backwards += event.time < latest - 3_600
            latest = max(latest, event.time)
        if not decisions % _PROGRESS_EVERY:
            progress(log.source.share_read)

    notes = log.notes()
    reports = {label: trial.finish(decisions, latest) for label, trial in zip(policies, trials, strict=True)}
    if partial == decisions:
        for report in reports.values():
            for found in (report, report.recent):
                found.verdict, found.reason = "unsupported", _PARTIAL
    elif partial:
        notes.append(f"Rows that hold only the shown arms, and so were learned but not scored: {partial:,}.")
    if backwards:
        notes.append(f"Rows over an hour older than one above them: {backwards:,}. Sort by time to find real changes.")
    return Replay(log.source.path.name, decisions, notes, reports)


class _Group:
    __slots__ = ("model", "name", "pending", "scorer", "tally")

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.model, self.scorer, self.tally = name, model, model.scorer(), Tally()
        # Each unlearned reward's packed arm, slot and value, then its line, decision and time.
        self.pending: list[tuple[bytes, int, float, int, int, float | None]] = []


class _Trial:
    """One policy's pass over the log."""

    def __init__(self, policy: str, parameters: Parameters, seed: int) -> None:
        self._policy, self._parameters = policy, parameters
        self._rng = Random(seed)
        self._groups: dict[str, _Group] = {}
        self._changes: deque[FoundChange] = deque(maxlen=MOST_CHANGE_POINTS)
        self._earned, self._rewards = 0.0, 0
        # Each mark holds the decisions, the rewards and their sum so far, and the lift.
        self._marks: list[tuple[int, int, float, Interval | None]] = []
        self._stride = 50

    def step(self, decision: int, event: Event, packed: list[bytes]) -> None:
        group = self._groups.get(event.group)
        if group is None:
            group = self._groups[event.group] = _Group(event.group, Model(self._policy, self._parameters))
        if not event.partial:
            self._score(group, event)
        for place, reward in enumerate(event.rewards):
            if reward is not None:
                group.pending.append(
                    (packed[place], event.first_slot + place, reward, event.line, decision, event.time)
                )
                self._earned += reward
                self._rewards += 1
        if len(group.pending) >= min(_LARGEST_BATCH, group.model.policy.learned * _BATCH_SHARE):
            self._learn(group)
        if not decision % self._stride:
            self._mark(decision)
            if len(self._marks) == _MOST_POINTS:
                self._marks, self._stride = self._marks[1::2], 2 * self._stride

    def finish(self, decisions: int, now: float) -> PolicyReport:
        for group in self._groups.values():
            self._learn(group)
        if decisions % self._stride:
            self._mark(decisions)
        curve, counted, summed = [], 0, 0.0
        for decision, rewards, earned, lift in self._marks:
            curve.append(Point(decision, (earned - summed) / (rewards - counted) if rewards > counted else None, lift))
            counted, summed = rewards, earned
        return PolicyReport(
            **asdict(placement_report({name: group.tally for name, group in self._groups.items()}, now)),
            changes=sum(group.model.policy.changes for group in self._groups.values()),
            change_points=sorted(self._changes, key=lambda change: change.decision),
            curve=curve,
        )

    def _score(self, group: _Group, event: Event) -> None:
        scorer, first = group.scorer, event.first_slot
        scores, means = scorer.score(event.offer)
        ranking = Ranking(scores)
        routed = route(
            event.logged,
            event.offer.ids,
            ranking,
            ranking.top(first + len(event.shown), self._rng)[first:],
            lambda slot: scorer.expected(means, slot),
            rollout=0.0,
            exploration=0.0,
            user=0,
            rng=self._rng,
            first_slot=first,
        )
        group.tally.add(event.time or 0.0, routed.evidence, event.rewards)

    def _learn(self, group: _Group) -> None:
        if not group.pending:
            return
        model, (packed, slots, rewards, lines, decisions, times) = group.model, zip(*group.pending, strict=True)
        learned, announced = model.policy.learned, model.policy.changes
        model.learn(packed, slots, rewards)
        group.scorer, group.pending = model.scorer(), []
        if new := model.policy.changes - announced:
            for change in model.change_points()[-new:]:
                place = max(change.detected_at - learned - 1, 0)
                time = None if times[place] is None else datetime.fromtimestamp(times[place], UTC)
                delay = change.detected_at - change.began_at
                self._changes.append(FoundChange(group.name, lines[place], decisions[place], time, delay, change.moved))

    def _mark(self, decision: int) -> None:
        lift = findings(Tally.merged(group.tally for group in self._groups.values()).sums()).lift
        self._marks.append((decision, self._rewards, self._earned, lift))
