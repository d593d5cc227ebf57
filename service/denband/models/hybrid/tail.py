"""The long tail: an independent Gaussian weight for each cross that has no column in the policy.

Each field's prior variance is learned from its members (MacKay's evidence update), so that a useless
field is soon ignored, and a new value of a useful one is explored as much as its peers deserved.
"""

from math import log
from typing import NamedTuple, Self

import msgspec
import numpy as np

from denband.features.keys import mix
from denband.features.vectors import WIDEST_PLAIN
from denband.models.hybrid.factors import CONSTANT_KEY
from denband.models.hybrid.rewards import Rewards
from denband.models.hybrid.shown import Shown
from denband.models.hybrid.table import BELIEF, CAPACITY, Index, Records, Table, enter, index_of
from denband.models.hybrid.updates import SIGHTINGS, meet, update
from denband.policies.policy import Floats, Policy, State

# The policy can only see a change in what it holds. So while all the crosses in use would fit in a plain list, each
# gets a column as soon as it recurs. Heat tells which crosses have faded out of use, and which have recurred.
FEW = WIDEST_PLAIN
FADED = 0.1
RECURRING = 1.01
# Among more crosses than that, the policy is widened no further than this, and columns go to the most useful.
CORE_WIDTH = 32
# A cross takes another's column only when it is this many times as useful.
DISPLACEMENT = 3.0
# In the rewards' `time`.
HEAT_HALF_LIFE = 1_000
EVIDENCE_HALF_LIFE = 5_000
PATIENCE = 4
UNITS_KNOWN = 8
# Among many, a cross gets no column before this time, this heat, or before its data outweigh its prior this many times.
# Sooner, the policy would inherit a mere guess. A bare id waits less, as nothing else can show that its rate changed.
FIRST_PROMOTION = 20
LEAST_HEAT = 4.0
LEAST_USEFULNESS = 8.0
LEAST_USEFULNESS_IF_BARE = 3.0
# In rewards.
LONGEST_BETWEEN_SWEEPS = 512
# The part of the evidence that outlives an announced change.
KEPT_AFTER_CHANGE = 0.3
# A field's first guess at its prior counts as this many members.
GUESS_WEIGHT = 1.0


# An arm's crosses, and the mean and relative variance that the tail adds to its prediction.
Met = tuple[Records, float, float]


class Lookup(NamedTuple):
    """The part of the tail that scores. Squared spreads and `prior` are in units of `variance`."""

    beliefs: Records
    slots: Index
    prior: float
    variance: float

    def state(self) -> State:
        return {"beliefs": self.beliefs[: self.slots[-1]].tobytes(), "prior": self.prior, "variance": self.variance}

    @classmethod
    def from_state(cls, state: State) -> Self:
        beliefs = np.frombuffer(bytearray(state["beliefs"]), BELIEF)
        return cls(beliefs, index_of(beliefs, len(beliefs)), state["prior"], state["variance"])


class Tail:
    def __init__(self) -> None:
        self._table = Table()
        self._rewards = Rewards()
        self._sightings = np.zeros(SIGHTINGS, np.uint16)
        self._swept_at = 0
        self._held = 0
        # How useful a cross must be to get a column.
        self._bar = 0.0
        self._few = False

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._sightings.nbytes

    @property
    def constant_column(self) -> int:
        return int(self._table.beliefs["column"][0])

    def lookup(self) -> Lookup:
        """A view, which the next reward changes."""
        table, rewards = self._table, self._rewards
        # As in UCB1, optimism grows with the log of the time there has been for each weight, so no arm is shut out.
        optimism = max(2 * log((1 + rewards.time) / (PATIENCE * (1 + len(table)))), 1)
        return Lookup(table.beliefs, table.index, rewards.signal, optimism * rewards.variance)

    def snapshot(self) -> Lookup:
        beliefs = self._table.used()[0].copy()
        return self.lookup()._replace(beliefs=beliefs, slots=self._table.index.copy())

    def meet(self, shown: Shown, listed: bool, row: Floats) -> Met:
        """Take note of an arm, and fill in its row."""
        table, prior, now = self._table, self._rewards.signal, self._rewards.count
        arm, entries = (shown.terms, shown.numbers, shown.ids), (table.beliefs, table.history, table.index)
        crosses, mean, variance, needed = meet(*arm, listed, *entries, self._sightings, prior, now, row)
        if needed:
            table.reserve(needed)
            return self.meet(shown, listed, row)
        return crosses, mean, variance

    def screen(self, reward: float, policy: Policy) -> float:
        """The reward as the policy and the tail should both learn it, so that a stray cannot set them at odds."""
        if self._rewards.rests_on_stray(reward):
            self._start_again(abs(reward), policy)
        return self._rewards.screen(reward)

    def learn(self, met: Met, reward: float, predicted: float, exposure: float, *, bare: bool) -> int:
        """Returns the cross that should now get a column, or -1."""
        rewards, table = self._rewards, self._table
        crosses, offset, doubt = met
        if not rewards.is_credible(predicted - exposure * offset):
            # The policy has taken in a stray reward, and will drop it. Its errors must not outlive it here.
            predicted = rewards.mean + exposure * offset
        doubt *= exposure * exposure
        error = rewards.observe(reward, predicted, doubt * rewards.spread_squared)
        noise, bar, heat = rewards.noise, np.inf, LEAST_HEAT
        if self._few and self._has_room():
            bar, heat = 0.0, RECURRING
        elif rewards.time > FIRST_PROMOTION:
            bar = max(self._bar, noise * (LEAST_USEFULNESS_IF_BARE if bare else LEAST_USEFULNESS))
        return update(crosses, table.beliefs, table.history, exposure, error, doubt, noise, bar, heat)

    def hold_constant(self, policy: Policy) -> None:
        """Make the constant the first entry, with a column of its own for good, under the policy's prior."""
        table, column = self._table, policy.width
        policy.grow(column + 1)
        table.reserve(1)
        entry = enter(table.beliefs, table.history, table.index, np.uint64(mix(CONSTANT_KEY, CONSTANT_KEY)))
        table.beliefs["column"][entry] = column
        self._held += 1

    def promote(self, entry: int, policy: Policy) -> int:
        """Hand a cross to the policy, in a new column or in that of the least useful. Returns the column."""
        beliefs, history = self._table.used()
        if self._has_room():
            self._held += 1
            column = policy.width
            policy.grow(column + 1)
        else:
            weakest = self._weakest()[0]
            column = int(beliefs["column"][weakest])
            self._read_weights(policy)
            prior = float(beliefs["spread"][history["field"][weakest]]) ** 2
            # A mean with no precision behind it would grow with its field's prior, and the prior with it, without end.
            posterior = min(float(beliefs["spread"][weakest]) ** 2, prior / 2)
            history["precision"][weakest] = 1 / posterior - 1 / prior
            history["total"][weakest] = beliefs["mean"][weakest] / posterior
            beliefs["spread"][weakest], beliefs["column"][weakest] = posterior**0.5, -1
        # A guess must not be handed on as knowledge, since finding it wrong would look like a change.
        mean = float(beliefs["mean"][entry]) if self._rewards.time > UNITS_KNOWN else 0.0
        variance = None if self._few else float(beliefs["spread"][entry]) ** 2 * self._rewards.variance
        policy.reset(column, mean, variance)
        beliefs["column"][entry] = column
        self._set_bar()
        return column

    def forget(self) -> None:
        """The policy has seen a change in the crosses that it holds, so the others have probably changed too."""
        self._discount(KEPT_AFTER_CHANGE)

    def tidy(self, policy: Policy) -> None:
        """Now and then: age the evidence, learn the fields' priors, and make room."""
        elapsed, full = self._rewards.count - self._swept_at, len(self._table) == CAPACITY
        if not full and elapsed < min(4 + self._swept_at // 8, LONGEST_BETWEEN_SWEEPS):
            return
        self._swept_at += elapsed
        beliefs, history = self._table.used()
        time = elapsed * self._rewards.signal
        history["heat"] *= 0.5 ** (full + time / HEAT_HALF_LIFE)
        self._read_weights(policy)
        self._learn_priors()
        self._discount(0.5 ** (time / EVIDENCE_HALF_LIFE))
        if full:
            kept = beliefs["column"] >= 0
            kept[np.argsort(history["heat"], kind="stable")[CAPACITY // 4 :]] = True
            self._table.keep(kept)
        self._few = self._count_in_use() <= FEW
        self._set_bar()

    def state(self) -> State:
        return self._table.state() | {
            "rewards": msgspec.structs.asdict(self._rewards),
            "sightings": self._sightings.astype("<u2").tobytes(),
            "swept_at": self._swept_at,
            "held": self._held,
            "bar": self._bar,
            "few": self._few,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        tail = cls()
        tail._table, tail._rewards = Table.from_state(state), Rewards(**state["rewards"])
        tail._sightings = np.frombuffer(state["sightings"], "<u2").astype(np.uint16)
        tail._swept_at, tail._held, tail._bar, tail._few = state["swept_at"], state["held"], state["bar"], state["few"]
        return tail

    def _start_again(self, reach: float, policy: Policy) -> None:
        """Drop the units and every weight, as a stray reward set them."""
        self._rewards = Rewards(count=self._rewards.count, reach=reach)
        beliefs, history = self._table.used()
        fields = np.flatnonzero(history["share"])
        beliefs["spread"][fields] = np.sqrt(history["share"][fields] * self._rewards.signal)
        self._discount(0.0)
        for column in beliefs["column"][beliefs["column"] >= 0].tolist():
            policy.reset(column)

    def _read_weights(self, policy: Policy) -> None:
        beliefs, _ = self._table.used()
        held = np.flatnonzero(beliefs["column"] >= 0)
        means, variances = policy.weights()
        columns = beliefs["column"][held]
        beliefs["mean"][held] = means[columns].clip(-1e30, 1e30)
        beliefs["spread"][held] = np.sqrt((variances[columns] / self._rewards.variance).clip(1e-12, 1e12))

    def _crosses(self) -> Index:
        fields = self._table.used()[1]["field"]
        return np.flatnonzero(fields != np.arange(len(fields))).astype(np.int32)

    def _has_room(self) -> bool:
        return self._held < (FEW if self._few else CORE_WIDTH)

    def _count_in_use(self) -> int:
        """Fields in which nothing has recurred, such as a visit id's, do not count."""
        history, crosses = self._table.used()[1], self._crosses()
        heat, fields = history["heat"][crosses], history["field"][crosses]
        recurring = np.bincount(fields, heat >= RECURRING) > 0
        return int(np.count_nonzero(recurring[fields] & (heat > FADED)))

    def _learn_priors(self) -> None:
        beliefs, history = self._table.used()
        crosses, fields = self._crosses(), np.flatnonzero(history["share"])
        owners = history["field"][crosses]
        spreads = beliefs["spread"].astype(np.float64)
        determined = np.maximum(1 - (spreads[crosses] / spreads[owners]) ** 2, 0)
        squares = beliefs["mean"][crosses].astype(np.float64) ** 2 / self._rewards.variance
        guesses = GUESS_WEIGHT * self._rewards.signal * history["share"][fields]
        explained = np.bincount(owners, squares, len(beliefs))[fields] + guesses
        members = np.bincount(owners, determined, len(beliefs))[fields] + GUESS_WEIGHT
        beliefs["spread"][fields] = np.sqrt((explained / members).clip(1e-12, 1e6))

    def _discount(self, kept: float) -> None:
        """Keep a part of each cross's evidence, and combine it anew with its field's prior."""
        beliefs, history = self._table.used()
        crosses = self._crosses()
        crosses = crosses[beliefs["column"][crosses] < 0]
        history["precision"][crosses] *= kept
        history["total"][crosses] *= kept
        priors = beliefs["spread"][history["field"][crosses]].astype(np.float64) ** 2
        posteriors = 1 / (history["precision"][crosses] + 1 / priors)
        beliefs["mean"][crosses], beliefs["spread"][crosses] = history["total"][crosses] * posteriors, posteriors**0.5

    def _weakest(self) -> tuple[int, float]:
        """The least useful cross with a column: usefulness is how much variance it has lately had to explain."""
        beliefs, history = self._table.used()
        held = np.flatnonzero(beliefs["column"] >= 0)[1:]  # The first is the constant.
        usefulness = history["heat"][held] * beliefs["spread"][history["field"][held]].astype(np.float64) ** 2
        return int(held[usefulness.argmin()]), float(usefulness.min())

    def _set_bar(self) -> None:
        self._bar = 0.0 if self._has_room() else DISPLACEMENT * self._weakest()[1]


BLANK = Tail().lookup()
