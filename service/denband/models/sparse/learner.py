"""The sparse learner: one group's expert, auditor and retired experts, and the chores between rewards."""

from bisect import bisect_right
from math import exp, nan, sqrt
from typing import Self
from zlib import crc32

import msgspec
import numpy as np

from denband.features.keys import mix
from denband.models.crosses.factors import CONSTANT_KEY, COORDINATE, Vocabulary
from denband.models.crosses.joins import JOINED
from denband.models.crosses.matches import MOST_PRODUCTS
from denband.models.crosses.scales import SAMPLE, SAMPLE_SIZE, SCALE
from denband.models.crosses.shown import Shown
from denband.models.crosses.table import Records, padded, table_of
from denband.models.explanations import Announcement, Change, LevelShift, Name
from denband.models.positions import IN_USE_FOR, SHUFFLE, STEPS
from denband.models.sparse import forgetting, layout, tuning
from denband.models.sparse.auditing import watching
from denband.models.sparse.auditing.auditor import ADMISSIBLE, chances_of_change, likeliest_change, scope_of, serve_all
from denband.models.sparse.auditing.experts import Succession, Tenure
from denband.models.sparse.auditing.levels import LevelWatch
from denband.models.sparse.auditing.shifts import ShiftDetector
from denband.models.sparse.blocks import breadth_of, regrouped
from denband.models.sparse.joining import revised_joins
from denband.models.sparse.layout import EXPERT, LEVEL, MOST_FIELDS, MOST_WEIGHTS, NONE, Beliefs, Ensemble
from denband.models.sparse.learning import learn_reward
from denband.models.sparse.link import LONGEST_TICK, OUT_OF_RANGE, OUTLIER, SMALLEST_REWARD, WRONG_UNITS, screen
from denband.models.sparse.meeting import meet
from denband.models.sparse.priors import LEVEL_PRIOR, learn_priors
from denband.models.sparse.scorer import SparseScorer
from denband.models.sparse.slots import slot_effects, slot_guess
from denband.models.sparse.storage import beliefs_from, beliefs_state, ensemble_from, ensemble_state
from denband.policies.guard import LEAST_VALUES, WIDENING
from denband.policies.policy import State

# In rewards. Each gap between two steps of the priors is longer than the last by the factor.
SHORTEST_GAP, LONGEST_GAP, GAP_GROWTH = 4, 512.0, 1.1
# A sweep of a model whose arms have many factors is costly, so it waits for one step for every so many, up to the most.
FACTORS_FOR_A_STEP, MOST_STEPS = 2.5, 8.0
# Weights are evicted when their number has grown by half, and by this many more.
EVICTION_SLACK = 4_096
# One serving copy in this many shuffles the arms: while the level is low, and while it is unclear whether the level
# or tastes have changed. The reach is in log odds.
PROBE_EVERY, PROBE_UNCLEAR_EVERY = 10, 4
PROBING_REACH = 10.0
LEAST_VALUES_TO_PROBE = 10
# After a shift of the level, this many tiny rewards in a row mean that they come in a new unit.
NEW_UNIT_RUN = 32
_NAME_BYTES = 300


class _Calendar(msgspec.Struct, array_like=True):
    """When each chore is due, or was last done."""

    # In rewards.
    next_sweep: int = 0
    gap: float = float(SHORTEST_GAP)
    # How many steps the priors take at that sweep.
    steps_due: float = 1.0
    lower_slot_at: int = 0
    # In time.
    swept: float = 0.0
    # In weights.
    next_eviction: int = EVICTION_SLACK
    # The most steps down a slate that a reward has come from.
    slot_steps: int = 0

    def plan_sweep(self, learned: int, breadth: float) -> None:
        self.gap = min(self.gap * GAP_GROWTH**self.steps_due, LONGEST_GAP)
        self.steps_due = min(max(breadth / FACTORS_FOR_A_STEP, 1.0), MOST_STEPS, LONGEST_GAP / self.gap)
        self.next_sweep = learned + int(self.steps_due * self.gap)


class SparseLearner:
    def __init__(self, beliefs: Beliefs, ensemble: Ensemble) -> None:
        self.beliefs, self.ensemble = beliefs, ensemble
        self.learned: int = beliefs.totals["learned"].item()
        self.succession, self.level_watch = Succession(Tenure()), LevelWatch(ShiftDetector())
        # Of the watched weights, by row.
        self.names: list[Name] = []
        # The rows that the last reward gave out, each with whether it went to the own effect of a list's number.
        self.newly_watched: list[tuple[int, bool]] = []
        # The policy's columns that the last reward has left without a cross.
        self.vacated: list[int] = []
        self._calendar = _Calendar(self.learned + SHORTEST_GAP, swept=beliefs.totals["time"].item())

    @classmethod
    def blank(cls) -> Self:
        return cls(*blank_arrays())

    @property
    def nbytes(self) -> int:
        arrays = self.beliefs.nbytes + sum(array.nbytes for array in self.ensemble)
        return arrays + sum(len(each.memories) for each in self.succession.retired) + _NAME_BYTES * len(self.names)

    @property
    def knows_unit(self) -> bool:
        """False while the guard cannot yet tell whether one of the first rewards was absurd."""
        link = self.beliefs.totals["link"][0]
        return bool(link["two_valued"] or link["extent"]["count"] >= LEAST_VALUES)

    @property
    def level_is_off(self) -> bool:
        return self.level_watch.is_off

    @property
    def level_is_far_off(self) -> bool:
        return self.level_watch.is_far_off(self.beliefs, self.ensemble)

    def learn(self, shown: Shown, slot: int, reward: float) -> tuple[float, Announcement | None]:
        """Returns what was predicted, and the change or level shift that this reward has confirmed, if any."""
        self.newly_watched, self.vacated, calendar = [], [], self._calendar
        reward = reward if abs(reward) > SMALLEST_REWARD else 0.0
        verdict = screen(self.beliefs.totals, reward)
        if verdict == WRONG_UNITS:
            self._start_again()
        if verdict in (OUTLIER, WRONG_UNITS):
            return self._pass_over(shown, reward), None
        if verdict == OUT_OF_RANGE:
            self._widen_range(reward)
        steps = bisect_right(STEPS, slot)
        if steps:
            calendar.slot_steps, calendar.lower_slot_at = max(calendar.slot_steps, steps), self.learned
        self._make_room_for_numbers(shown)
        factors, partners, crosses = meet(shown.terms, shown.numbers, shown.ids, steps, self.beliefs, True)
        self._make_room_for_crosses(len(crosses))
        predicted, deserves_watch, is_rejected, is_period_over = learn_reward(
            factors, partners, crosses, slot_guess(steps, self.beliefs), reward, self.beliefs, self.ensemble
        )
        self.learned += 1
        if deserves_watch and (room := watching.room_to_watch(self.learned, self.ensemble)) > 0:
            self._watch(shown, factors, partners, watching.most_deserving(crosses, room, self.beliefs))
        if is_rejected:
            self._adopt()
        shift = self._end_period() if is_period_over else None
        if self.level_watch.moved is not None and self._has_new_unit():
            self._start_again()
            self.beliefs.totals["learned"] = self.learned
        elif self.learned >= calendar.next_sweep:
            self._sweep(shown)
        return predicted, shift or (self._review() if self.succession.suspicion else None)

    def view(self) -> SparseScorer:
        """It shares this learner's arrays, so the next reward voids it."""
        reach = PROBING_REACH * sqrt(self.beliefs.totals["link"]["signal"].item()) if self._is_probing() else 0.0
        if not self._calendar.slot_steps:
            return SparseScorer(self.beliefs, [], reach)
        shifts, doubt = slot_effects(self._calendar.slot_steps, self.beliefs, self.ensemble)
        in_use = self.learned - self._calendar.lower_slot_at < IN_USE_FOR
        guessed = [shift + slot_guess(steps, self.beliefs) for steps, shift in enumerate(shifts.tolist(), 1)]
        return SparseScorer(self.beliefs, guessed, SHUFFLE * doubt * in_use + reach)

    def state(self) -> State:
        arrays = beliefs_state(self.beliefs) | ensemble_state(self.ensemble, len(self.beliefs.crosses.used))
        return arrays | {
            "rest": msgspec.msgpack.encode((self.succession, self.level_watch, self.names, self._calendar))
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        beliefs = beliefs_from(state)
        learner = cls(beliefs, ensemble_from(state, len(beliefs.crosses.used)))
        rest = msgspec.msgpack.decode(state["rest"], type=tuple[Succession, LevelWatch, list[Name], _Calendar])
        learner.succession, learner.level_watch, learner.names, learner._calendar = rest
        return learner

    def _is_probing(self) -> bool:
        """Whether to show arms nearly at random."""
        if self.learned < SAMPLE_SIZE:
            # A curve's knots are placed by the first values shown, and the bound would show only the extremes.
            return self.learned >= LEAST_VALUES_TO_PROBE and self._has_varied_arm_number()
        # The level may only seem to have moved, because the arm that is always shown has.
        lot = crc32(b"%d" % self.learned)
        if lot % PROBE_UNCLEAR_EVERY == 0 and self.ensemble.hypotheses["weight"][EXPERT] < ADMISSIBLE:
            return min(chances_of_change(self.ensemble)) > ADMISSIBLE
        return self.level_watch.has_fallen and lot % PROBE_EVERY == 0

    def _has_varied_arm_number(self) -> bool:
        samples = self.beliefs.vocabulary.samples.used
        values = samples["values"][samples["of_arms"] != 0]
        return bool(
            ((values[:, 1:] > values[:, :-1]).sum(1) >= max(LEAST_VALUES_TO_PROBE - 2, self.learned // 3)).any()
        )

    def _pass_over(self, shown: Shown, outlier: float) -> float:
        """It is not learned. But it may be the first of a kind of rare order, so its arm gets a fresh trial."""
        self.beliefs.totals["learned"] = self.learned = self.learned + 1
        mean, crosses = float(self.beliefs.totals["link"]["mean"][0]), self.beliefs.crosses.used
        if outlier > mean:
            is_own_effect = crosses["key"] == np.uint64(mix(shown.ids[0], CONSTANT_KEY))
            forgetting.renew(self.beliefs, self.ensemble, np.where(is_own_effect & (crosses["mean"] < 0), 0.0, 1.0))
            serve_all(self.beliefs, self.ensemble)
        return mean

    def _has_new_unit(self) -> bool:
        """Clicks between rare orders are tiny too, but then the rewards' spread is many times their mean."""
        link = self.beliefs.totals["link"][0]
        are_tiny = link["dwarfed"] >= NEW_UNIT_RUN and link["variance"] < 3 * link["mean"] ** 2
        return bool(are_tiny) and not self.level_watch.is_inflated(link)

    def _start_again(self) -> None:
        """The range is of no use: one of the first rewards has turned out to be absurd, or the unit has changed."""
        self.vacated = [column for column in self.beliefs.crosses.used["column"].tolist() if column != NONE]
        (self.beliefs, self.ensemble), self.names, self.newly_watched = blank_arrays(), [], []
        self._calendar, self.level_watch = _Calendar(self.learned + SHORTEST_GAP), LevelWatch(ShiftDetector())
        self.succession = Succession(self.succession.serving, self.succession.serving_since, self.succession.retired)
        # What set the old range counts as an outlier, so that another like it is believed.
        self.beliefs.totals["link"]["extent"]["slack"] = WIDENING

    def _widen_range(self, reward: float) -> None:
        factor = forgetting.widen_range(self.beliefs, self.ensemble, reward)
        self.succession.rescale(factor)
        self.level_watch.rescale(factor)
        serve_all(self.beliefs, self.ensemble)
        self.succession.remind(self.beliefs, self.ensemble)

    def _make_room_for_numbers(self, shown: Shown) -> None:
        scales, samples, joins = self.beliefs.vocabulary
        in_lists = len(shown.numbers) and 2 * len(shown.numbers) + MOST_PRODUCTS
        more_scales = scales.with_room(len(shown.terms) + in_lists, layout.MOST_SCALES)
        more_samples = samples.with_room(len(shown.terms), layout.MOST_SAMPLES)
        if more_scales is not scales or more_samples is not samples:
            self.beliefs = self.beliefs._replace(vocabulary=Vocabulary(more_scales, more_samples, joins))

    def _make_room_for_crosses(self, count: int) -> None:
        beliefs = self.beliefs
        crosses, fields = beliefs.crosses.with_room(count, MOST_WEIGHTS), beliefs.fields.with_room(count, MOST_FIELDS)
        if crosses is not beliefs.crosses or fields is not beliefs.fields:
            self.beliefs = beliefs._replace(crosses=crosses, fields=fields)
        if crosses is not beliefs.crosses:
            self.ensemble = self.ensemble._replace(weights=padded(self.ensemble.weights, len(crosses.records)))

    def _watch(self, shown: Shown, factors: Records, partners: Records, crosses: Records) -> None:
        for cross in crosses:
            factor, partner = factors[cross["factor"]], partners[cross["partner"]]
            self.ensemble, row = watching.watch(cross, partner, self.beliefs, self.ensemble)
            self.names[row : row + 1] = [shown.cross_name(factor, partner, self.beliefs.vocabulary.joins)]
            self.newly_watched.append((row, factor["role"] >= COORDINATE and not cross["partner"]))

    def _adopt(self) -> None:
        """The likeliest hypothesis becomes the expert's view."""
        chosen = likeliest_change(self.ensemble)
        level_before = float(self.ensemble.hypotheses["level_before"][chosen])
        self.succession.adopt(chosen, self.level_watch.detector, self.beliefs, self.ensemble)
        if scope_of(chosen) == layout.LEVEL_ALONE or self.level_watch.moved is not None:
            self.level_watch.follow(level_before, self.beliefs.totals[0], self.ensemble)
        serve_all(self.beliefs, self.ensemble)

    def _end_period(self) -> LevelShift | None:
        shift = self.level_watch.end_period(self.succession, self.beliefs, self.ensemble)
        if shift:
            serve_all(self.beliefs, self.ensemble)
        return shift

    def _review(self) -> Change | None:
        return None if self.level_watch.is_broken else self.succession.review(self.beliefs, self.ensemble, self.names)

    def _sweep(self, shown: Shown) -> None:
        """Let tastes drift, learn the priors, and share out the room anew."""
        calendar, now = self._calendar, float(self.beliefs.totals["time"][0])
        steps = calendar.steps_due
        self.beliefs.totals["breadth"] = breadth = breadth_of(self.beliefs, self.ensemble)
        calendar.plan_sweep(self.learned, breadth)
        elapsed, calendar.swept = now - calendar.swept, now
        self.beliefs.crosses.used["heat"] *= exp(-elapsed / tuning.HEAT_MEMORY)
        forgetting.renew_tastes(self.beliefs, self.ensemble, exp(-tuning.DRIFT * elapsed / 2))
        if not self.level_watch.is_broken:
            learn_priors(self.beliefs, self.ensemble, steps)
        self.beliefs.totals["level_drift"] = self.level_watch.drift(self.beliefs.totals["link"][0])
        self._evict()
        serve_all(self.beliefs, self.ensemble)
        self.ensemble = regrouped(self.beliefs, self.ensemble, slates=calendar.slot_steps > 0)
        self._revise_joins(shown)
        self.succession.remind(self.beliefs, self.ensemble)
        watching.set_bar(self.beliefs, self.ensemble)

    def _evict(self) -> None:
        _, (scales, samples, _), crosses, fields = self.beliefs
        if len(crosses.used) >= min(self._calendar.next_eviction, MOST_WEIGHTS) or len(fields.used) == MOST_FIELDS:
            self.beliefs, self.ensemble = forgetting.evict(self.beliefs, self.ensemble)
            self._calendar.next_eviction = 3 * len(self.beliefs.crosses.used) // 2 + EVICTION_SLACK
        if len(scales.used) == layout.MOST_SCALES or len(samples.used) == layout.MOST_SAMPLES:
            self.beliefs = forgetting.evict_numbers(self.beliefs)

    def _revise_joins(self, shown: Shown) -> None:
        vocabulary = self.beliefs.vocabulary
        joins = revised_joins(shown.context_terms, self.beliefs)
        if gone := set(vocabulary.joins["key"].tolist()) - set(joins["key"].tolist()):
            forgetting.forget_partners(self.beliefs, [~key % 2**32 for key in gone])
        self.beliefs = self.beliefs._replace(vocabulary=vocabulary._replace(joins=joins))


def blank_arrays() -> tuple[Beliefs, Ensemble]:
    """With only the level, which is the first member of the first block."""
    totals, level, field = np.zeros(1, layout.TOTALS), np.zeros(1, layout.BELIEF), np.zeros(1, layout.FIELD)
    link = totals["link"]
    totals["level_drift"] = tuning.SWINGING_DRIFT
    totals["multiples"] = link["two_valued"] = link["dispersion"] = link["signal"] = 1
    link["tick"], totals["usual_level"], totals["watch_bar"] = LONGEST_TICK, nan, tuning.WATCHED
    level["key"], level["variance"], level["column"] = mix(CONSTANT_KEY, CONSTANT_KEY), LEVEL_PRIOR, NONE
    field["key"], field["scope"] = mix(~CONSTANT_KEY, CONSTANT_KEY), NONE
    field["prior"] = field["guess"] = LEVEL_PRIOR
    vocabulary = Vocabulary(table_of(np.zeros(0, SCALE)), table_of(np.zeros(0, SAMPLE)), np.zeros(0, JOINED))
    beliefs = Beliefs(totals, vocabulary, table_of(level), table_of(field))

    weights, members = np.zeros(1, layout.WEIGHT), np.zeros(1, layout.MEMBER)
    weights["watch"], members["entry"], members["prior"] = NONE, LEVEL, LEVEL_PRIOR
    hypotheses = np.zeros(1 + layout.FIRST_FIELD_SCOPE * layout.AGES, layout.HYPOTHESIS)
    blocks = np.array([(0, 1, 0)], layout.BLOCK)
    ensemble = Ensemble(weights, blocks, members, np.full(1, LEVEL_PRIOR), hypotheses, np.zeros(0, layout.WATCH))
    forgetting.clear_auditor(beliefs, ensemble)
    return beliefs, ensemble
