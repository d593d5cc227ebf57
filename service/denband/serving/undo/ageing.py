"""Drops logged decisions that have reached their placement's `retention_days`, and keeps what they taught.

A base takes the place of the records that held them, so the younger decisions can still be retracted.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.evaluation.tally import DAY
from denband.serving.pacing import Turn, for_each
from denband.serving.state import Transaction, bases, log, pieces, schedule
from denband.serving.state.groups import HEADER, PROGRESS
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements
from denband.serving.state.published import SHELF
from denband.serving.state.retractions import Criteria
from denband.serving.state.waiting import first_key_at, key_time
from denband.serving.train import publishing
from denband.serving.train.ensembles import Ensembles
from denband.serving.train.joining import read_position
from denband.serving.train.learner import Learner
from denband.serving.undo.replaying import Replay
from denband.serving.undo.scrubbing import GroupChangedError, Scrubber
from denband.serving.undo.surveying import Survey, survey_log
from denband.store import codec
from denband.store.interface import Store

# Decisions go up to this share of the retention early, so that a group's turn comes seldom.
EARLY_SHARE = 1 / 32

logger = logging.getLogger("denband")


@dataclass(slots=True)
class _Cut:
    """Where old decisions end in a log. Stragglers and late events put some among the young ones."""

    first_young: bytes
    # Every old decision is logged before the first of these offsets, and no young one before the second.
    learned_to: int = 0
    kept_from: int = 0
    oldest_young: float = inf


class Ager:
    def __init__(self, store: Store, placements: Placements, ensembles: Ensembles, learner: Learner) -> None:
        self._store, self._placements, self._ensembles, self._learner = store, placements, ensembles, learner

    async def round(self) -> None:
        """See to the groups that the learner has found overdue. It finds again any that are left so."""
        overdue, turn = self._learner.overdue, Turn()
        groups = [overdue.pop(group) for group in list(overdue)]
        await for_each(groups, lambda keys: self._try(keys, turn))

    async def _try(self, keys: GroupKeys, turn: Turn) -> None:
        with suppress(NotFoundError, UnavailableError):
            try:
                await self._age(keys, turn)
            except UnreadableStateError as error:
                logger.error("The old decisions of the group with id %s could not be dropped: %s", keys.id.hex(), error)

    async def _age(self, keys: GroupKeys, turn: Turn) -> None:
        days = self._placements.settings(keys.placement).retention_days
        stored_header, stored_progress = await self._store.read(HEADER.get(keys), PROGRESS.get(keys))
        if days is None or stored_header is None or HEADER.decode(stored_header).retracting:
            return
        first_young = first_key_at(time.time() - days * DAY * (1 - EARLY_SHARE))
        end = PROGRESS.decode(stored_progress).log_end
        cut = await _cut(self._store, keys, end, first_young, turn)
        if cut.learned_to:
            stored_header = await self._keep_learned(keys, stored_header, cut, turn)
            scrubber = Scrubber(self._store, keys, stored_header, turn)
            await scrubber.write([log.trim(keys, cut.kept_from)])
            unneeded = await self._store.read(*pieces.get_unneeded(keys, log.offset_bytes(cut.kept_from), b""))
            await pieces.sweep(self._store, keys, *unneeded)
            await scrubber.clear_log(cut.learned_to, lambda each: each.key < first_young, learned_to=cut.learned_to)
        await self._note_oldest(keys, stored_header, end, cut.oldest_young)

    async def _keep_learned(self, keys: GroupKeys, stored_header: bytes, cut: _Cut, turn: Turn) -> bytes:
        """Make sure that nothing needs the records with old decisions. Returns the group's new header.

        With it every learner starts from the new checkpoint, and so none reads the records that are about to change.
        """
        store, offset, header = self._store, cut.learned_to, HEADER.decode(stored_header).renewed()
        survey = await survey_log(store, keys, Criteria(until=-inf), turn)
        keeping = await self._base_at(keys, survey, cut, turn)
        async with self._ensembles.lock(keys):
            position = await read_position(store, keys)
            (shelf,) = await store.read(SHELF.get(keys))
            cached = await self._ensembles.caught_up(keys, position)
            present = await Replay.from_copy(store, keys, cached.ensemble, turn)
            await present.let_go_of(cut.first_young)
            publishing.count_into(present.ensemble.summary, position.progress)
            if not keeping and all(base.offset < offset for base in survey.bases):
                keeping = await present.as_base()
            version = publishing.version_of(header, present.ensemble, position.progress.decisions)
            transaction = [
                *publishing.conditions(keys, cached, version),
                SHELF.require(keys, shelf),
                *bases.remove_between(keys, 0, offset),
                *present.as_shelf(),
                *keeping,
                *await publishing.replacement(keys, header, present.ensemble),
            ]
            await Scrubber(store, keys, stored_header, turn).write(transaction)
        return codec.encode(header)

    async def _base_at(self, keys: GroupKeys, survey: Survey, cut: _Cut, turn: Turn) -> Transaction:
        """Nothing if the log cannot be learned again up to there. The old decisions must go all the same."""
        placement = self._placements.get(keys.placement)
        with suppress(UnreadableStateError):
            if base := survey.base_before(cut.learned_to):
                replay = await Replay.from_base(self._store, keys, placement, survey.group, base, turn)
                await replay.advance(cut.learned_to)
                await replay.let_go_of(cut.first_young)
                return await replay.as_base()
        return []

    async def _note_oldest(self, keys: GroupKeys, stored_header: bytes, offset: int, oldest: float) -> None:
        """`oldest` is the time of the oldest decision that is logged before this offset."""
        while True:
            header, stored_progress = await self._store.read(HEADER.get(keys), PROGRESS.get(keys))
            if header != stored_header:
                raise GroupChangedError
            progress = PROGRESS.decode(stored_progress)
            async for record in log.stored_records(self._store, keys, offset, progress.log_end):
                oldest = min(oldest, log.oldest_time(record))
            offset, progress.logged_since = progress.log_end, oldest
            conditions = [HEADER.require(keys, header), PROGRESS.require(keys, stored_progress)]
            if await self._store.run([*conditions, PROGRESS.put(keys, progress), schedule.wake(keys)]) is not None:
                return


async def _cut(store: Store, keys: GroupKeys, end: int, first_young: bytes, turn: Turn) -> _Cut:
    cut = _Cut(first_young)
    async for record in log.stored_records(store, keys, 0, end):
        young = [each.key for each in record.settled if each.key >= first_young]
        is_before_young = cut.oldest_young == inf
        # A switch of policy that follows only old decisions goes with them, since its model has learned them.
        if len(young) < len(record.settled) or (cut.learned_to and is_before_young and not young):
            cut.learned_to = record.end
            if is_before_young:
                cut.kept_from = record.start
        if young:
            cut.oldest_young = min(cut.oldest_young, key_time(min(young)))
        await turn.give_way()
    return cut
