"""One group's learner.

The policy learns plain lists. Once anything else has come, the sparse learner learns every reward as well. Under
`denband-auto` it then ranks all but those lists. Any other policy ranks every candidate, from columns for the most
useful crosses. Where the policy ranks, the sparse learner adds what the crosses without a column explain.
"""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from denband.features.offer import Offer
from denband.features.vectors import stacked
from denband.models.combined.fading import Fade, FadingScorer
from denband.models.combined.scorer import CombinedScorer, identifying_rows
from denband.models.crosses.shown import Shown, ShownContext
from denband.models.dense.learner import DenseLearner
from denband.models.dense.seating import seat_constant, seat_watched
from denband.models.explanations import (
    Announcement,
    Announcements,
    Change,
    Explanation,
    LevelShift,
    Name,
    later_by,
    merged,
)
from denband.models.model import Observation
from denband.models.sparse import explaining
from denband.models.sparse.learner import SparseLearner
from denband.models.sparse.scorer import SparseScorer
from denband.policies.levels import awaits_return
from denband.policies.policy import Expert, Floats, Parameters, Ranker, State
from denband.policies.registry import DEFAULT_POLICY, policy_named

_NO_CONTEXT = ShownContext(None)
# For this many rewards after a level shift, the policy takes what the sparse learner is relearning for changes.
_UNSETTLED_FOR = 200
_ANNOUNCEMENT_BYTES = 500
_OVERHEAD_BYTES = 4_000
_read_announcements = msgspec.msgpack.Decoder(Announcements).decode


class CombinedModel:
    """A `Model`."""

    def __init__(self, dense: DenseLearner, sparse: SparseLearner | None = None) -> None:
        self.dense, self.sparse = dense, sparse
        self.name = dense.policy.name
        self.learned = 0
        self.fade: Fade | None = None
        self.announcements = Announcements()
        self._policy_ranks_all = self.name != DEFAULT_POLICY

    @classmethod
    def blank(cls, policy: str, parameters: Parameters) -> Self:
        return cls(DenseLearner(policy_named(policy)(0, **parameters)))

    @property
    def nbytes(self) -> int:
        sparse = (self.sparse.nbytes if self.sparse else 0) + (self.fade.former.nbytes if self.fade else 0)
        kept = len(self.announcements.change_points) + len(self.announcements.level_shifts)
        return _OVERHEAD_BYTES + self.dense.nbytes + sparse + _ANNOUNCEMENT_BYTES * kept

    @property
    def level_is_off(self) -> bool:
        if not awaits_return(self.announcements.level_shifts):
            return False
        return self.dense.level_is_off or bool(self.sparse and self.sparse.level_is_off)

    def experts(self) -> list[Expert]:
        """Of the learner that has ranked most of what was shown."""
        if self.sparse and 2 * self.dense.policy.learned < self.learned:
            return self.sparse.succession.experts(self.sparse.learned)
        return self.dense.policy.experts()

    def learn(self, observations: Sequence[Observation]) -> Floats:
        if not observations:
            return np.empty(0)
        rows = self._whole_batch(observations)
        if self.fade and self.learned + len(observations) >= self.fade.end:
            self.fade = None
        if rows is None:
            return self._learn_one_by_one(observations)
        predictions = self.dense.policy.learn(rows, np.array([each.reward for each in observations], np.float64))
        self.learned += len(rows)
        self._announce(self.dense.new_announcements(observations), self.dense.policy.learned)
        return predictions

    def view(self) -> CombinedScorer | FadingScorer:
        return self._with_former(self._own_view())

    def scorer(self) -> CombinedScorer | FadingScorer:
        sparse = self.sparse.view().copy() if self.sparse else None
        return self._with_former(self._scorer(self.dense.policy.ranker(), sparse))

    def explain(self, offer: Offer, indices: Sequence[int]) -> list[Explanation]:
        view, context = self._own_view(), ShownContext(offer.stored_context)
        shown = [Shown(offer.ids[index], offer.stored_features(index), context) for index in indices]
        in_rows = view.in_rows(offer)[list(indices)] & (view.ranker is not None)
        rows, offsets, _ = view.encode(offer) if in_rows.any() else (np.empty(0), 0.0, 0.0)
        offsets = np.broadcast_to(offsets, len(offer.ids))
        return [
            self._explain_row(arm, rows[index], offsets[index].item()) if is_row else self._explain_crosses(arm)
            for arm, index, is_row in zip(shown, indices, in_rows, strict=True)
        ]

    def state(self) -> State:
        return {
            "dense": self.dense.state(),
            "sparse": self.sparse and self.sparse.state(),
            "fade": self.fade and self.fade.state(),
            "learned": self.learned,
            "announcements": msgspec.msgpack.encode(self.announcements),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        sparse = state["sparse"] and SparseLearner.from_state(state["sparse"])
        model = cls(DenseLearner.from_state(state["dense"]), sparse)
        model.learned, model.announcements = state["learned"], _read_announcements(state["announcements"])
        model.fade = state["fade"] and Fade.from_state(state["fade"])
        return model

    @property
    def _policy_rests(self) -> bool:
        """In an outage it neither learns nor ranks, or it would take the swings in the crosses' part for tastes."""
        return not self._policy_ranks_all and self.sparse is not None and self.sparse.level_is_far_off

    def _own_view(self) -> CombinedScorer:
        return self._scorer(self.dense.policy, self.sparse.view() if self.sparse else None)

    def _with_former(self, scorer: CombinedScorer) -> CombinedScorer | FadingScorer:
        return self.fade.blended(scorer, self.learned) if self.fade else scorer

    def _scorer(self, ranker: Ranker, sparse: SparseScorer | None) -> CombinedScorer:
        dense, policy = self.dense, self.dense.policy
        taught, bias = (ranker, dense.bias()) if policy.learned and not self._policy_rests else (None, None)
        return CombinedScorer(self.name, taught, policy.contextual, self._policy_ranks_all, dense.columns, bias, sparse)

    def _whole_batch(self, observations: Sequence[Observation]) -> Floats | None:
        """The observations as rows, if the policy alone can learn them all."""
        dense = self.dense
        if not dense.policy.contextual:
            if not dense.columns.width:
                dense.add_column(Name("id"))
            return identifying_rows([observation.arm for observation in observations])
        if self.sparse or any(each.slot or each.context or not dense.holds(each.features) for each in observations):
            return None
        matrix = stacked([observation.features for observation in observations])  # type: ignore[misc]
        return matrix if dense.columns.width == matrix.shape[1] else dense.columns.rows(len(matrix), matrix)

    def _learn_one_by_one(self, observations: Sequence[Observation]) -> Floats:
        predictions = np.empty(len(observations))
        context = _NO_CONTEXT
        for place, observation in enumerate(observations):
            # The slots of one decision share one context, which may be large.
            if observation.context is not context.stored:
                context = ShownContext(observation.context)
            self.learned += 1
            predictions[place] = self._learn_one(observation, context)
        return predictions

    def _learn_one(self, observation: Observation, context: ShownContext) -> float:
        slot, reward = observation.slot, float(observation.reward)
        listed = self.dense.holds(observation.features)
        plain = listed and not observation.context
        if plain and not self.sparse:
            return self._teach_policy(observation, None, listed=True)
        sparse = self.sparse or self._start_sparse()
        shown = Shown(observation.arm, observation.features, context)
        is_for_policy = self._policy_ranks_all or (listed and not self._policy_rests)
        if not is_for_policy:
            predicted, found = self._teach_sparse(sparse, shown, slot, reward)
            if found:
                self._announce([found], sparse.learned)
            return predicted
        predicted = self._teach_policy(observation, None if plain else shown, listed=listed)
        _, found = self._teach_sparse(sparse, shown, slot, reward)
        if isinstance(found, LevelShift):
            self._announce([found], sparse.learned)
        elif found and not self._policy_ranks_all and self._is_news(found, sparse):
            serving = next(expert.id for expert in self.dense.policy.experts() if expert.state == "serving")
            self._announce([msgspec.structs.replace(found, expert=serving, reused=False)], sparse.learned)
        if self._policy_ranks_all and not plain:
            seat_watched(self.dense, sparse, listed=listed)
        return predicted

    def _start_sparse(self) -> SparseLearner:
        """It takes over the watch on the level, with any shift that awaits its return."""
        self.sparse, shifts = SparseLearner.blank(), self.announcements.level_shifts
        if awaits_return(shifts):
            self.sparse.level_watch.detector.usual = shifts[-1].before
        return self.sparse

    def _is_news(self, change: Change, sparse: SparseLearner) -> bool:
        """Whether the policy has not announced it, and will not. It cannot see how the context bears on lists."""
        began_at = change.began_at + self.learned - sparse.learned
        is_announced = any(last.detected_at > began_at for last in self.announcements.change_points[-1:])
        is_in_context = any(shift.subject and shift.audience for shift in change.moved[:1])
        return not is_announced and (is_in_context or self._is_near_level_shift(began_at))

    def _is_for_policy_to_announce(self, found: Announcement) -> bool:
        """A sparse learner sees every reward, so it announces the level shifts, and the changes around them."""
        if self.sparse is None:
            return True
        began_at = found.began_at + self.learned - self.dense.policy.learned
        return isinstance(found, Change) and (self._policy_ranks_all or not self._is_near_level_shift(began_at))

    def _is_near_level_shift(self, moment: int) -> bool:
        return any(moment < last.detected_at + _UNSETTLED_FOR for last in self.announcements.level_shifts[-1:])

    def _teach_sparse(
        self, sparse: SparseLearner, shown: Shown, slot: int, reward: float
    ) -> tuple[float, Announcement | None]:
        outcome = sparse.learn(shown, slot, reward)
        for column in sparse.vacated:
            self.dense.vacate(column)
        return outcome

    def _teach_policy(self, observation: Observation, crossed: Shown | None, *, listed: bool) -> float:
        """`crossed` is None for an arm that is only its plain list."""
        dense, offset = self.dense, 0.0
        dense.make_room_for(observation.slot)
        if crossed and self.sparse:
            seat_constant(dense, self.sparse)
        rows = dense.columns.rows(1, stacked([observation.features]) if listed else None)  # type: ignore[list-item]
        if crossed and self.sparse:
            offset = self.sparse.view().remainders(crossed.terms, crossed.numbers, crossed.ids, listed, rows)[0].item()
            offset *= self.sparse.knows_unit
        predicted = dense.learn(rows, offset, observation.slot, float(observation.reward))
        found = dense.new_announcements([observation])
        self._announce(list(filter(self._is_for_policy_to_announce, found)), dense.policy.learned)
        return predicted

    def _announce(self, announcements: list[Announcement], learned: int) -> None:
        """Their moments are counted by a learner that has learned this many of the model's rewards."""
        for each in announcements:
            self.announcements.add(later_by(self.learned - learned, each))

    def _explain_row(self, shown: Shown, row: Floats, offset: float) -> Explanation:
        """`offset` is what the crosses without a column add to the arm's mean."""
        policy = self.dense.policy
        audits = [msgspec.structs.replace(audit, mean=audit.mean + offset) for audit in policy.audit(row)]
        features = self.dense.contributions(row) if policy.contextual else []
        if self.sparse and offset:
            features += explaining.remainder(shown, self.sparse, offset, listed=self.dense.columns.fits(shown.features))
        return Explanation(audits, merged(features), policy.affected(row))

    def _explain_crosses(self, shown: Shown) -> Explanation:
        return explaining.explanation(shown, self.sparse) if self.sparse else Explanation([], [], affected=False)
