"""Settles a group's decisions, learns its log, and publishes the result.

Any worker may do this at any time. The log fixes what is learned and in what order, and a publication is refused
unless it is newer than the last and follows the stored log, so two learners at once waste work but cannot
disagree.
"""

import logging
import time
from contextlib import suppress
from math import inf

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.evaluation.tally import DAY
from denband.serving.events.arriving import clear_index, log_arrivals
from denband.serving.events.keeping import Retention
from denband.serving.heartbeat import Heartbeat
from denband.serving.sharing.forwarding import Forwarder
from denband.serving.state.groups import HEADER, Header
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements
from denband.serving.train import damage
from denband.serving.train.ensembles import Ensembles
from denband.serving.train.joining import Join, Position, ReadAhead, read_position
from denband.serving.train.publishing import Publisher
from denband.serving.train.sweeping import sweep
from denband.store.interface import Store

REFUSED_RETRY_SECONDS = 1.0
UNDOING_RETRY_SECONDS = 5.0
CLEARING_SECONDS = 10.0

log = logging.getLogger("denband")


class Learner:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        heartbeat: Heartbeat,
        ensembles: Ensembles,
        publisher: Publisher,
        forwarder: Forwarder,
    ) -> None:
        self._store, self._placements, self._heartbeat = store, placements, heartbeat
        self._ensembles, self._publisher, self._forwarder = ensembles, publisher, forwarder
        self.turn = ensembles.turn
        # Groups whose placement has a newer policy than their ensemble, for the switcher to take in turn.
        self.outdated: dict[bytes, GroupKeys] = {}
        # Likewise those that have logged decisions beyond `retention_days`, and those that a retraction has marked.
        self.overdue: dict[bytes, GroupKeys] = {}
        self.marked: dict[bytes, GroupKeys] = {}

    async def visit(self, keys: GroupKeys) -> Position | None:
        """None if the group does not exist. A group that cannot be learned is stopped."""
        async with self._ensembles.lock(keys):
            try:
                return await self._visit_twice_if_need_be(keys)
            except NotFoundError:
                return None
            except UnavailableError:
                raise
            except UnreadableStateError as error:
                await damage.mark(self._store, keys, str(error))
                raise
            except Exception as error:
                cause = f"learning failed with {type(error).__name__}; the log says why"
                if await damage.mark(self._store, keys, cause):
                    log.exception("A group could not learn")
                raise UnreadableStateError(cause) from error

    async def _visit_twice_if_need_be(self, keys: GroupKeys) -> Position:
        """A failover or a restore can overtake a visit, which then looks like damage or is refused."""
        with suppress(UnreadableStateError):
            position, is_published = await self._visit(keys)
            if is_published:
                return position
        position, is_published = await self._visit(keys)
        if not is_published:
            position.due = time.time() + REFUSED_RETRY_SECONDS
        return position

    async def _visit(self, keys: GroupKeys) -> tuple[Position, bool]:
        if keys.placement not in self._placements.by_id:
            # The default window would end decisions that their own placement still waits for.
            await self._placements.sync()
        placement = self._placements.get(keys.placement)
        settings, read_ahead = placement.settings, self._ensembles.read_ahead(keys)
        window = self._heartbeat.window(settings.waiting_seconds)
        pool = await self._forwarder.address(keys)
        position = await Join(self._store, keys, read_ahead, window, settings.missing_reward, settings.declared).run()
        if position is None:
            # The group is gone or damaged, and this says which. Otherwise it was created just now.
            self._ensembles.drop(keys)
            position = await read_position(self._store, keys)
            position.due = 0
        # Late events wait while a retraction goes on, since their decisions may be leaving the log.
        if position.progress.has_events and not HEADER.decode(position.stored_header).retracting:
            await self._follow_late_events(keys, position, read_ahead, settings.longest_window)

        cached = await self._ensembles.caught_up(keys, position)
        cached.read_ahead = read_ahead
        if pool and position.records:
            group = cached.ensemble.summary.group
            self._forwarder.add(pool, keys, group, position.progress.decisions, position.settled())
        takes_late_events = position.progress.has_events and settings.has_late_events
        retention = Retention.of(
            settings, self._heartbeat.window(settings.longest_window) if takes_late_events else None
        )
        if not await self._publisher.publish(keys, cached, position.progress, retention):
            self._ensembles.drop(keys)
            return position, False
        if position.has_pieces:
            await sweep(self._store, keys, cached, position, window)
        if cached.header.damage:
            # It was read from the store just now, and all went well.
            await damage.mark(self._store, keys, None)
        # A pool is seeded anew instead.
        if placement.policy_revision > cached.ensemble.policy_revision and not keys.is_pool:
            self.outdated[keys.id] = keys
        self._note_undoing(keys, cached.header, position, settings.retention_days)
        return position, True

    def _note_undoing(self, keys: GroupKeys, header: Header, position: Position, retention_days: float | None) -> None:
        """Visits go on until the work is done, so that it does not depend on this worker's memory."""
        now, due = time.time(), inf
        if header.retracting:
            self.marked[keys.id], due = keys, now + UNDOING_RETRY_SECONDS
        elif retention_days is not None and position.progress.log_end:
            due = position.progress.logged_since + retention_days * DAY
            if due <= now:
                self.overdue[keys.id], due = keys, now + UNDOING_RETRY_SECONDS
        if due < (inf if position.due is None else position.due):
            position.due = due

    async def _follow_late_events(
        self, keys: GroupKeys, position: Position, read_ahead: ReadAhead, longest_window: float
    ) -> None:
        now, store = time.time(), self._store
        read_ahead.is_indexed |= bool(position.records)
        records, position.progress, some_are_left = await log_arrivals(
            store, keys, position.stored_header, position.progress
        )
        position.records += records
        if now - read_ahead.cleared_at >= CLEARING_SECONDS:
            window = self._heartbeat.window(longest_window)
            read_ahead.cleared_at, read_ahead.is_indexed = now, await clear_index(store, keys, window)
        if some_are_left:
            position.due = 0
        elif position.due is None and read_ahead.is_indexed:
            position.due = now + longest_window + CLEARING_SECONDS
