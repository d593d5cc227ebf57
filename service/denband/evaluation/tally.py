"""Running sums over settled decisions: all that a report needs, in a few kilobytes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from msgspec import structs

from denband.errors import UnreadableStateError
from denband.policies.policy import Floats, State
from denband.selection.evidence import BUCKETS, Evidence, chance_under_exploration

DAY = 86_400
RECENT_DAYS = 2

# Named arrays, each absent until a decision needs it, and never changed in place:
#   agreement          count, sum
#   logged, live       count, sum and sum of squares of the rewards of each ranker's own arms
#   sides              (side, weight or weighted reward, bucket) during a partial rollout; side 1 is live
#   side_counts        the decisions behind each side
#   each `Source`      the Gram matrix of `Terms`
#   peak_reward        minus the lowest reward, and the highest
#   peak_<source>      the largest importance weight
# In a thinned log a decision with weight u counts u times in the sums above, and there are also:
#   thinned_<name>     `logged` and each source again, counted u (u - 1) times: the variance that thinning adds
#   peak_thinned       the largest u, and the largest u times the size of its reward
Sums = dict[str, Floats]

# Where the randomness behind an estimate came from.
Source = Literal["probabilities", "exploration"]
SOURCES: tuple[Source, ...] = ("probabilities", "exploration")


class Terms(NamedTuple):
    """One decision's terms, as means over its slots. Their order is that of the stored Gram matrices."""

    one: float
    # For the bandit: the importance weight, the weighted reward and the doubly robust reward.
    weight: float
    ips: float
    dr: float
    # The same for the existing ranker.
    logged_weight: float
    logged_ips: float
    logged_dr: float
    # The rest only size the intervals. How far the reward was from the prediction, and one over the arm's chance.
    absolute_error: float
    inverse_chance: float
    # The bandit's chance of showing another arm, and that times the chance that each other arm had on average.
    other: float
    other_chance: float


_VERSION = 1
_EARLIER = -1
_MOST_PENDING = 512
# Keeps the squares of weighted rewards finite. No report can tell a smaller chance from this one.
_LEAST_CHANCE = 1e-30


class Tally:
    """One group's sums: for each of its latest days, and for all earlier ones together."""

    __slots__ = ("_day", "_days", "_pending", "events")

    def __init__(self) -> None:
        self._days: dict[int, Sums] = {}
        self._day = _EARLIER
        # Summed in batches, which costs a fraction of summing one by one.
        self._pending: list[tuple[Evidence, Sequence[float | None], float]] = []
        # The same decisions, by each event's rewards alone.
        self.events: dict[str, Tally] = {}

    def add(self, time: float, evidence: Evidence, rewards: Sequence[float | None], weight: float = 1.0) -> None:
        """Count a decision made at `time`, with a reward for each slot (None: dropped), that stands for `weight`."""
        day = _day_of(time)
        if day != self._day or len(self._pending) >= _MOST_PENDING:
            self.sum_pending()
            self._day = day
        self._pending.append((evidence, _compared(evidence, rewards), weight))

    def add_events(
        self, time: float, evidence: Evidence, events: Mapping[str, Sequence[float | None]], weight: float = 1.0
    ) -> None:
        """Count the same decision for each event."""
        unpredicted = _without_predictions(evidence)
        for name, rewards in events.items():
            self._of_event(name).add(time, unpredicted, rewards, weight)

    def revise(
        self,
        time: float,
        evidence: Evidence,
        old: Sequence[float | None],
        new: Sequence[float | None],
        event: str | None = None,
    ) -> None:
        """Replace the rewards of a decision that has been counted. It stays one decision, so intervals stay valid."""
        if event is not None:
            self._of_event(event).revise(time, _without_predictions(evidence), old, new)
            return
        self.sum_pending()
        removed, added = (_summed([(evidence, _compared(evidence, rewards))]) for rewards in (old, new))
        negated = {name: -values for name, values in removed.items() if not name.startswith("peak")}
        day = _day_of(time)
        day = day if day > max(self._days, default=0) - RECENT_DAYS else _EARLIER
        # The sums may have begun anew since the decision was counted.
        if removed.keys() <= self._days.get(day, {}).keys():
            self._days[day] = _combined([self._days.get(day, {}), added, negated])

    def sums(self, since: float | None = None) -> Sums:
        """The sums over all decisions, or over those from the start of a recent day."""
        self.sum_pending()
        return _combined(sums for day, sums in self._days.items() if since is None or day >= max(since // DAY, 0))

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> Self:
        by_day, by_event = defaultdict(list), defaultdict(list)
        for tally in tallies:
            for name, of_event in tally.events.items():
                by_event[name].append(of_event)
            tally.sum_pending()
            for day, sums in tally._days.items():
                by_day[day].append(sums)
        merged = cls()
        merged._days = {day: _combined(parts) for day, parts in by_day.items()}
        merged._merge_old_days()
        merged.events = {name: Tally.merged(parts) for name, parts in by_event.items()}
        return merged

    def state(self) -> State:
        self.sum_pending()
        state: State = {"version": _VERSION, "days": {str(day): sums for day, sums in self._days.items()}}
        if self.events:
            state["events"] = {name: each.state() for name, each in self.events.items()}
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        if state.get("version") != _VERSION:
            raise UnreadableStateError(f"the report's sums have version {state.get('version')}, not {_VERSION}")
        tally = cls()
        tally._days = {int(day): sums for day, sums in state["days"].items()}
        tally.events = {name: Tally.from_state(each) for name, each in state.get("events", {}).items()}
        return tally

    def sum_pending(self) -> None:
        """The last bits of the sums depend on when this is done."""
        if self._pending:
            by_weight = defaultdict(list)
            for evidence, rewards, weight in self._pending:
                by_weight[weight].append((evidence, rewards))
            parts = [_weighted(_summed(decisions), weight) for weight, decisions in by_weight.items()]
            self._days[self._day] = _combined([self._days.get(self._day, {}), *parts])
            self._pending = []
            self._merge_old_days()

    def _of_event(self, name: str) -> "Tally":
        return self.events.get(name) or self.events.setdefault(name, Tally())

    def _merge_old_days(self) -> None:
        last_old = max(self._days, default=0) - RECENT_DAYS
        if old := [day for day in self._days if _EARLIER < day <= last_old]:
            self._days[_EARLIER] = _combined([self._days.pop(day, {}) for day in (_EARLIER, *old)])


def recent_start(now: float) -> float:
    """Midnight UTC at the start of yesterday."""
    return (now // DAY - RECENT_DAYS + 1) * DAY


def _day_of(time: float) -> int:
    return max(int(time // DAY), _EARLIER)


def _compared(evidence: Evidence, rewards: Sequence[float | None]) -> Sequence[float | None]:
    if evidence.fixed:
        return [None if slot in evidence.fixed else reward for slot, reward in enumerate(rewards)]
    return tuple(rewards)


def _without_predictions(evidence: Evidence) -> Evidence:
    """A decision predicts only the sum of its events. Any prediction leaves the estimates unbiased, and so does 0."""
    slots = [structs.replace(slot, baseline=0.0, predicted=0.0) for slot in evidence.slots]
    return structs.replace(evidence, slots=slots) if slots else evidence


def _combined(parts: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for sums in parts:
        for name, values in sums.items():
            if name not in total:
                total[name] = values
            else:
                total[name] = np.maximum(total[name], values) if name.startswith("peak") else total[name] + values
    return total


def _summed(decisions: list[tuple[Evidence, Sequence[float | None]]]) -> Sums:
    every_reward: list[float] = []
    agreements = []
    means: dict[str, list[float]] = {"logged": [], "explored": [], "live": []}
    terms: dict[Source, list[Sequence[float]]] = {source: [] for source in SOURCES}
    sides = []
    for evidence, rewards in decisions:
        known = [reward for reward in rewards if reward is not None]
        if not known:
            continue
        mean = sum(known) / len(known)
        every_reward += known
        agreements.append(evidence.agreement)
        means[evidence.branch].append(mean)
        if 0 < evidence.rollout < 1 and evidence.branch != "explored":
            sides.append((evidence.branch == "live", evidence.bucket, _side_weight(evidence), mean))
        if evidence.slots:
            for source in SOURCES if evidence.exploration else SOURCES[:1]:
                if row := _terms(source, evidence, rewards):
                    terms[source].append(row)
    if not agreements:
        return {}

    sums: Sums = {
        "agreement": np.array([len(agreements), sum(agreements)], float),
        "peak_reward": np.array([-min(every_reward), max(every_reward)], float),
    }
    for branch in ("logged", "live"):
        if values := means[branch]:
            sums[branch] = np.array([len(values), sum(values), sum(value * value for value in values)], float)
    for source, rows in terms.items():
        if rows:
            sums |= _term_sums(source, np.array(rows))
    if sides:
        sums |= _side_sums(np.array(sides))
    return sums


def _weighted(sums: Sums, weight: float) -> Sums:
    if weight == 1 or not sums:
        return sums
    return {
        **{name: values if name.startswith("peak") else weight * values for name, values in sums.items()},
        **{f"thinned_{name}": weight * (weight - 1) * sums[name] for name in ("logged", *SOURCES) if name in sums},
        "peak_thinned": np.array([weight, weight * np.abs(sums["peak_reward"]).max()]),
    }


def _term_sums(source: Source, terms: Floats) -> Sums:
    weights = terms[:, [Terms._fields.index("weight"), Terms._fields.index("logged_weight")]]
    return {source: terms.T @ terms, f"peak_{source}": weights.max(axis=0)}


def _side_sums(decisions: Floats) -> Sums:
    live, bucket, weight, reward = decisions.T
    cell = (live * BUCKETS + bucket).astype(int)
    columns = [np.bincount(cell, column, 2 * BUCKETS).reshape(2, BUCKETS) for column in (weight, weight * reward)]
    return {
        "sides": np.stack(columns, axis=1, dtype=float),
        "side_counts": np.array([len(live) - live.sum(), live.sum()]),
    }


def _side_weight(evidence: Evidence) -> float:
    """Each side counts by the other's share, so both stand for the same days even as the rollout grows."""
    return 1 - evidence.rollout if evidence.branch == "live" else evidence.rollout / (1 - evidence.exploration)


def _terms(source: Source, evidence: Evidence, rewards: Sequence[float | None]) -> Sequence[float]:
    """A decision's `Terms`, or nothing if this source randomised none of its rewarded slots."""
    rows = []
    for slot, reward in zip(evidence.slots, rewards, strict=True):
        if source == "exploration":
            chance = max(chance_under_exploration(slot, evidence.exploration, evidence.candidates), _LEAST_CHANCE)
            logged_weight = slot.logged / chance
        elif slot.probability is not None:
            chance, logged_weight = max(slot.probability, _LEAST_CHANCE), 1.0
        else:
            continue
        if reward is not None:
            weight = slot.target / chance
            other, baseline = 1 - slot.target, slot.baseline
            # In the order of `Terms`. A plain tuple is quicker to build, and every settled slot comes here.
            rows.append(
                (
                    1.0,
                    weight,
                    weight * reward,
                    baseline + weight * (reward - slot.predicted),
                    logged_weight,
                    logged_weight * reward,
                    baseline + logged_weight * (reward - baseline),
                    abs(reward - baseline),
                    1 / chance,
                    other,
                    other * (1 - chance) / max(evidence.candidates - 1, 1),
                )
            )
    return rows[0] if len(rows) == 1 else [sum(column) / len(rows) for column in zip(*rows, strict=True)]
