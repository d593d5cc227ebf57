"""Everything learned about a group. It follows from the group's log alone, so any worker can rebuild it."""

from collections import Counter
from datetime import UTC, datetime
from typing import Self

from msgspec import Struct, msgpack

from denband.evaluation.tally import Tally
from denband.models.explanations import Shift
from denband.models.model import Model, Observation
from denband.models.registry import model_from_state, new_model
from denband.policies.policy import MOST_CHANGE_POINTS, Floats, Parameters, State
from denband.serving.state.placements import Placement
from denband.serving.state.records import Entry, Summary, key_time
from denband.serving.train import timeline
from denband.serving.train.timeline import Span
from denband.store import codec

CONCENTRATION_IMPRESSIONS = 200
SPAN_BYTES = 200


class ChangeRecord(Struct):
    """A change point. Moments are given as times, and as counts of rewards learned."""

    time: datetime
    began: datetime
    detected_at: int
    began_at: int
    expert: int
    reused: bool
    features: list[Shift]


class Checkpoint(Struct, array_like=True):
    offset: int
    policy_revision: int
    parameters: Parameters
    model: State
    summary: Summary
    changes: list[ChangeRecord]
    spans: list[Span]
    shown: dict[str, int]
    tally: State | None
    mark: bytes


class Ensemble:
    def __init__(self, summary: Summary, parameters: Parameters, policy_revision: int, model: Model) -> None:
        self.summary = summary
        self.parameters = parameters
        self.policy_revision = policy_revision
        self.model = model
        # How much of the log has been learned, and the mark of its last entry.
        self.offset = 0
        self.mark = b""
        self.changes: list[ChangeRecord] = []
        self.spans: list[Span] = []
        self.tally: Tally | None = None
        self._shown: Counter[str] = Counter()

    @property
    def nbytes(self) -> int:
        return self.model.nbytes + SPAN_BYTES * (10 + len(self.spans) + 4 * len(self.changes))

    def learn(self, entry: Entry, end: int) -> None:
        summary, model = self.summary, self.model
        changes_before = model.changes
        rewards, predictions = teach(self.model, entry)
        self.offset, self.mark = end, entry.mark
        summary.learned += len(rewards)
        summary.reward_sum += (reward_sum := sum(rewards))
        errors = predictions - rewards
        summary.squared_error_sum += float(errors.dot(errors))
        summary.updated = entry.time
        summary.experts = model.experts()

        arms = []
        for settled in entry.settled:
            decision = settled.decision
            arms.append(decision.arms[0])
            if decision.evidence is not None:
                self.tally = self.tally or Tally()
                self.tally.add(key_time(settled.key), decision.evidence, settled.rewards)
                summary.in_shadow = True
        self._count_shown(arms)

        serving = next((expert.id for expert in summary.experts if expert.state == "serving"), 0)
        start, end_time = key_time(entry.settled[0].key), key_time(entry.settled[-1].key)
        timeline.extend(self.spans, Span(start, end_time, summary.learned, len(rewards), reward_sum, serving))
        if model.changes > changes_before:
            self._record_changes(model.changes - changes_before, entry.time)

    def adopt(self, model: Model, parameters: Parameters, policy_revision: int) -> None:
        """Continue with another policy's model, which has learned up to the same offset."""
        self.model, self.parameters, self.policy_revision = model, parameters, policy_revision
        self.summary.policy, self.summary.experts = model.name, model.experts()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.offset,
            self.policy_revision,
            self.parameters,
            self.model.state(),
            self.summary,
            self.changes,
            self.spans,
            dict(self._shown),
            self.tally.state() if self.tally else None,
            self.mark,
        )

    @classmethod
    def blank(cls, placement: Placement, group: str) -> Self:
        settings = placement.settings
        model = new_model(settings.policy, settings.parameters)
        summary = Summary(placement.name, group, settings.policy, experts=model.experts())
        return cls(summary, settings.parameters, placement.policy_revision, model)

    @classmethod
    def restored(cls, checkpoint: Checkpoint) -> Self:
        with codec.rebuilding():
            model = model_from_state(checkpoint.model)
            tally = Tally.from_state(checkpoint.tally) if checkpoint.tally else None
        ensemble = cls(checkpoint.summary, checkpoint.parameters, checkpoint.policy_revision, model)
        ensemble.offset, ensemble.changes, ensemble.spans = checkpoint.offset, checkpoint.changes, checkpoint.spans
        ensemble.mark, ensemble.tally = checkpoint.mark, tally
        ensemble._shown.update(checkpoint.shown)
        return ensemble

    def _count_shown(self, arms: list[str]) -> None:
        self._shown.update(arms)
        if (total := self._shown.total()) >= CONCENTRATION_IMPRESSIONS:
            self.summary.concentration = max(self._shown.values()) / total
            self._shown.clear()

    def _record_changes(self, new: int, now: float) -> None:
        # A model that came with a change of policy has learned fewer rewards than the group.
        earlier = self.summary.learned - self.model.learned
        for change in self.model.change_points()[-new:]:
            began_at = earlier + change.began_at
            self.changes.append(
                ChangeRecord(
                    time=datetime.fromtimestamp(now, UTC),
                    began=datetime.fromtimestamp(min(timeline.time_of(self.spans, began_at), now), UTC),
                    detected_at=earlier + change.detected_at,
                    began_at=began_at,
                    expert=change.expert,
                    reused=change.reused,
                    features=change.moved,
                )
            )
        del self.changes[:-MOST_CHANGE_POINTS]
        self.summary.changes += new
        self.summary.last_change_time = now


def teach(model: Model, entry: Entry) -> tuple[list[float], Floats]:
    """Give a model an entry's rewards. Returns them, and what it had predicted."""
    observations, rewards = [], []
    for settled in entry.settled:
        for slot, reward in enumerate(settled.rewards):
            if reward is not None:
                arm, features, context = msgpack.decode(settled.decision.packed[slot])
                observations.append(Observation(arm, features, context, slot, reward))
                rewards.append(reward)
    return rewards, model.learn(observations)
