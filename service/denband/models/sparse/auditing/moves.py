"""How the watched weights have moved since some memories of them."""

import numpy as np
from numpy.typing import NDArray

from denband.models.crosses.factors import IDENTITY_FIELD
from denband.models.sparse.auditing.memories import recalled
from denband.models.sparse.auditing.rivalries import Rivalries, Tastes
from denband.models.sparse.layout import OWN_EFFECT, Beliefs, Ensemble
from denband.models.sparse.link import unit_of
from denband.models.sparse.priors import priors_of
from denband.policies.policy import Floats

# An order has reversed when one rival led, the other now leads, and the swing between is so many standard errors.
LED, LEADS, SWING = 1.0, 2.0, 3.3
# In log odds, over the signal.
LEAST_LEAD, LEAST_SWING = 0.1, 0.4
# A leader has fallen back when it has lost this share of its lead, by this many standard errors.
LOST_SHARE, LOST = 0.6, 2.8
# It has a successor when a rival is ahead of it by this many.
OVERTAKEN = 1.0
# Items have turned over when the share of pages whose items have gone, over the number shown since, is this much.
TURNOVER = 0.02
# Bare ids have no features to move, and up to this share of their pages may be of ids that only wait for their turn.
BARE_TURNOVER = 0.3
# A change tells of up to this many risers and as many fallers, which have moved by this many standard errors.
MOST_TOLD, TOLD = 3, 2.0
# The variance by which tastes that return may differ from what they were, in units of the signal.
RETURN_VARIANCE = 0.01
# Estimates from before and after share their early rewards, so they differ by only this share of their variances.
UNSHARED = 0.7
# The excess at which a field has moved.
MOVED = 2.0


class Move:
    def __init__(self, beliefs: Beliefs, ensemble: Ensemble, memories: bytes) -> None:
        entries = ensemble.watched["entry"]
        now, self._rivalries = beliefs.crosses.records[entries], Rivalries(beliefs, ensemble)
        self._link, self._signal = beliefs.totals["link"][0], float(beliefs.totals["link"]["signal"][0])
        self._keys, self._priors = now["key"], priors_of(beliefs, entries)
        self._before, self._now = self._recalled(memories), self._rivalries.tastes(now["mean"], now["variance"])
        self._doubt = self._before.variances + self._now.variances
        self._heat_before = recalled(memories, self._keys)[0]["heat"] / self._signal
        self._heat_since = np.maximum(now["heat"] / self._signal - self._heat_before, 1e-9)
        self._seen_at = ensemble.weights["seen_at"][entries]
        fields = beliefs.fields.records[now["field"]]
        self._is_own_effect = fields["kind"] == OWN_EFFECT
        self._is_id = self._is_own_effect & (fields["factor"] == IDENTITY_FIELD)

    def items_have_turned_over(self, began_at: int) -> bool:
        """Whether the items that were shown have made way for others, so few that features carry their appeal."""
        before, since = self._heat_before[self._is_id], self._heat_since[self._is_id]
        gone = before @ (self._seen_at[self._is_id] < began_at) / (before.sum() + 1e-9)
        if gone < BARE_TURNOVER and self._is_id[self._is_own_effect].all():
            return False
        return bool(gone * ((since / (since.sum() + 1e-9)) ** 2).sum() > TURNOVER)

    def excess_of_audiences(self, before_last_change: bytes) -> float:
        """The greatest excess in how audiences differ. A weight that was still to learn the last change counts less."""
        doubt = self._doubt
        if before_last_change:
            between = self._heat_before - recalled(before_last_change, self._keys)[0]["heat"] / self._signal
            doubt = np.maximum(doubt, self._now.variances + 1 / np.maximum(between, 1 / self._signal))
        excesses = self._excesses(self._now.effects - self._before.effects, 1 / doubt)
        return float(excesses[self._rivalries.is_cross].max(initial=0))

    def reverses_an_order(self) -> bool:
        """Whether of two rivals, or of a weight and its absence, the one that was ahead is clearly behind."""
        before, now, rivalries = self._before, self._now, self._rivalries
        moved = np.flatnonzero((now.standings - before.standings) ** 2 > now.variances)
        are_rivals = np.c_[rivalries.numbers[moved, None] == rivalries.numbers, np.ones(len(moved), bool)]

        def leads(means: Floats, variances: Floats) -> tuple[Floats, Floats]:
            return means[moved, None] - np.append(means, 0), variances[moved, None] + np.append(variances, 0)

        led, doubt_before = leads(before.standings, before.variances)
        lead, doubt = leads(now.standings, now.variances)
        least, swing = LEAST_LEAD**2 * self._signal, lead - led
        is_clear = (led**2 > np.maximum(LED**2 * doubt_before, least)) & (lead**2 > np.maximum(LEADS**2 * doubt, least))
        doubt += doubt_before
        has_swung = (led * lead < 0) & (swing**2 > np.maximum(SWING**2 * doubt, LEAST_SWING**2 * self._signal))
        return bool((are_rivals & is_clear & has_swung).any())

    def makes_or_breaks_a_leader(self, *, needs_successor: bool) -> bool:
        """Whether one that was shown more than all its rivals has fallen back among them, or one has so risen.

        Where the level swings, the leader takes the blame for the night, so its fall alone shows nothing.
        """
        has_fallen = self._leads_only_in(self._before, self._now, self._heat_before)
        if needs_successor:
            has_fallen[has_fallen] = self._are_overtaken(np.flatnonzero(has_fallen))
        has_risen = self._leads_only_in(self._now, self._before, self._heat_since)
        # One that has only widened its lead has changed no order.
        return bool((has_fallen | has_risen & ~self._rivalries.are_highest(self._before.standings)).any())

    def largest(self, shown_since: int) -> list[tuple[int, float]]:
        """The rows that rose and fell most surely in the fields that moved most, and by how much reward near the mean.

        Only those that have been shown since that moment count.
        """
        rivalries, trust = self._rivalries, 1 / (1 / self._heat_since + self._before.variances)
        excesses = self._excesses(self._now.effects - self._before.effects, trust)
        is_shown = self._seen_at >= shown_since
        greatest = excesses[is_shown].max(initial=-np.inf)
        # Nearly equal trust, or the one that was shown most would be taken for what all share.
        shifts = rivalries.centred(self._now.standings - self._before.standings, 1 / (1 / trust + self._priors))
        sureness = shifts * np.sqrt(trust) * (is_shown & (excesses >= min(greatest / 2, greatest)))
        # A move that is one audience's is not everyone's too.
        sureness[rivalries.owners[rivalries.is_cross & (np.abs(sureness) > TOLD)]] = 0
        order = np.argsort(-np.abs(sureness), kind="stable")
        order = order[np.abs(sureness[order]) > min(TOLD, np.abs(sureness).max(initial=0) / 4)]
        rose, fell = order[sureness[order] > 0], order[sureness[order] < 0]
        rows = order[np.isin(order, np.r_[rose[:MOST_TOLD], fell[:MOST_TOLD]])].tolist()
        return [(row, unit_of(self._link) * float(shifts[row])) for row in rows]

    def unexplained_by(self, memories: bytes) -> float:
        """How far the weights are from these memories, as a share of how far they have moved."""
        then = self._recalled(memories)
        trust = 1 / (1 / self._heat_since + then.variances + RETURN_VARIANCE * self._signal)
        left, moved = (self._squares(self._now.effects - old.effects, trust).sum() for old in (then, self._before))
        return float(left / moved) if moved else np.inf

    def way_back(self) -> Floats:
        """What to add to each weight to undo the move. NaN in the fields that have not clearly moved."""
        rivalries, trust = self._rivalries, 1 / self._doubt
        is_undone = rivalries.is_cross & (self._excesses(self._before.effects - self._now.effects, trust) > MOVED)
        # What the other crosses learned of the move is undone through their own effects.
        shifts = self._before.weights - self._now.weights
        shifts += rivalries.taken_up(shifts * ~is_undone)
        is_undone |= ~rivalries.is_cross & (self._excesses(shifts, trust) > MOVED)
        return np.where(is_undone, rivalries.centred(shifts, trust), np.nan)

    def _leads_only_in(self, tastes: Tastes, others: Tastes, heat: Floats) -> NDArray[np.bool_]:
        rivalries, doubt = self._rivalries, self._doubt
        is_leader = 2 * heat > rivalries.totals(heat)
        trust = ~is_leader / doubt
        lead, lost = (
            rivalries.centred(each, trust) for each in (tastes.standings, tastes.standings - others.standings)
        )
        is_sure = lost**2 > LOST**2 * (doubt + 1 / rivalries.total_trust(trust))
        return np.asarray(is_leader & is_sure & (lead > 0) & (lost > LOST_SHARE * lead))

    def _are_overtaken(self, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        standings, variances, numbers = self._now.standings, self._now.variances, self._rivalries.numbers
        is_ahead = standings - standings[rows, None] > OVERTAKEN * np.sqrt(variances + variances[rows, None])
        return np.asarray((is_ahead & (numbers == numbers[rows, None])).any(1))

    def _excesses(self, shifts: Floats, trust: Floats) -> Floats:
        """For each row, by how many standard deviations its field's squared shifts exceed what chance would give."""
        by_chance = self._rivalries.field_totals(trust * self._doubt).clip(1)
        squares = self._rivalries.field_totals(self._squares(shifts, trust))
        excesses: Floats = (squares / UNSHARED - by_chance) / np.sqrt(2 * by_chance)
        return excesses

    def _squares(self, shifts: Floats, trust: Floats) -> Floats:
        return trust * self._rivalries.centred(shifts, trust) ** 2

    def _recalled(self, memories: bytes) -> Tastes:
        """Of a weight that was not watched then, only the prior is known."""
        records, found = recalled(memories, self._keys)
        return self._rivalries.tastes(records["mean"], np.where(found, records["variance"], self._priors))
