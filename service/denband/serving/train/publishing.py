"""Writes what a learner has learned: the small serving copy each time, and the whole state now and then."""

import logging
import time
from contextlib import suppress
from math import inf

from denband.errors import UnreadableStateError
from denband.models.model import Scorer
from denband.serving import pacing
from denband.serving.events.keeping import Retention
from denband.serving.groups import Groups
from denband.serving.sharing.following import Pools
from denband.serving.state import Transaction, bases, groups, published, schedule, summaries
from denband.serving.state import log as group_log
from denband.serving.state.bases import Base, BaseState
from denband.serving.state.groups import HEADER, Header, Progress
from denband.serving.state.keys import GroupKeys
from denband.serving.state.published import ARMS, CHANGES, CHECKPOINT, SHELF, TALLY
from denband.serving.state.summaries import Summary
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.ensembles import Cached
from denband.store import codec
from denband.store.interface import Store

# However little is retained, the log grows by this much between checkpoints, and by this share of the model's size.
LEAST_CHECKPOINT_BYTES = 2**15
LEAST_CHECKPOINT_SHARE = 1 / 16
# Learning this share of a model's size in log takes about as long as saving the model.
RELEARNED_SHARE = 1 / 64
# About how much of a model's size its serving copy has.
SCORER_SHARE = 0.25
# Bases are between these shares of the retention apart, and within that this many times the model's size.
LEAST_BASE_SHARE, MOST_BASE_SHARE = 1 / 8, 1 / 2
MODELS_BETWEEN_BASES = 8
WARNING_SECONDS = 3_600

log = logging.getLogger("denband")


class Publisher:
    def __init__(self, store: Store, groups: Groups, pools: Pools) -> None:
        self._store, self._groups, self._pools = store, groups, pools
        # Of all the serving copies that this worker has written.
        self.published_bytes = 0

    async def publish(self, keys: GroupKeys, cached: Cached, progress: Progress, retention: Retention) -> bool:
        """True once the store has this, or something newer. False if the ensemble is no longer the group's."""
        ensemble = cached.ensemble
        version = version_of(cached.header, ensemble, progress.decisions)
        may_trim = not cached.header.retracting
        must_trim = may_trim and cached.retention != retention and await self._keeps_too_much(keys, cached, retention)
        if (version == cached.published_version or ensemble.offset == cached.handover_offset) and not must_trim:
            cached.retention = retention
            return True

        count_into(ensemble.summary, progress)
        model_bytes, pool_weight = ensemble.model.nbytes, ensemble.trust.weight
        cost = model_bytes * pacing.RECORD_BYTE_COST
        # A scorer that no page would use is withheld. If the pool goes, a worker makes it from the ensemble.
        scorer, member = None, version
        if not self._pool_alone_ranks(keys, pool_weight, progress):
            scorer, member = await pacing.run(cost * SCORER_SHARE, _serving_copy, ensemble, version, learning=True)
        self.published_bytes += len(member)
        transaction = [
            *conditions(keys, cached, version),
            *_publication(keys, ensemble, member, cached.published_changes),
        ]
        grown = ensemble.offset - cached.checkpoint_offset
        # What a handover was made from is about to be replaced.
        must_save = must_trim or cached.handover_offset is not None or _was_slow_to_load(cached, model_bytes)
        if must_save or grown >= _bytes_between_checkpoints(model_bytes, retention.least_bytes):
            transaction += await self._checkpointing(keys, cached, retention if may_trim else None)

        newest_at = time.monotonic()
        outcome = await self._store.run(transaction)
        if outcome is None:
            newest_at = -inf
            if not await self._is_overtaken(keys, cached, version):
                return False
        else:
            cached.published_changes, cached.retention = ensemble.summary.announcements, retention
            if outcome:
                # The log has been trimmed, so pieces may be left over.
                cached.checkpoint_offset, cached.swept_at, cached.handover_offset = ensemble.offset, 0.0, None
                cached.inherited = None
                _log_if_damaged(outcome[0], ensemble)
        cached.published_version = version
        self._groups.install(keys, cached.stored_header, version, scorer, pool_weight, newest_at)
        return True

    def _pool_alone_ranks(self, keys: GroupKeys, pool_weight: float, progress: Progress) -> bool:
        """A pool learns only a sample, so it may know nothing of a rare event. The group's scorer then stands in."""
        is_left_to_pool = pool_weight == 1 and not keys.is_pool and not progress.has_events
        return is_left_to_pool and self._pools.can_rank(keys.placement)

    async def _checkpointing(self, keys: GroupKeys, cached: Cached, retention: Retention | None) -> Transaction:
        """It reads the checkpoint that it replaces. With `retention` it trims the log, and keeps bases along it."""
        ensemble = cached.ensemble
        cost = ensemble.model.nbytes * pacing.RECORD_BYTE_COST
        stored = await pacing.run(cost, lambda: codec.encode(ensemble.checkpoint()), learning=True)
        trimming: Transaction = []
        wanted = [cached.inherited] if cached.inherited else []
        if retention is not None:
            oldest = await self._kept_from(keys, ensemble, retention, ensemble.offset)
            await self._warn_of_short_windows(keys, cached, retention, oldest)
            trimming = [group_log.trim(keys, oldest), *bases.remove_between(keys, 0, oldest)]
            if await self._needs_base(keys, ensemble, max(ensemble.offset - oldest, retention.least_bytes)):
                wanted.append((ensemble.base(), stored))
        keeping = [write for base, checkpoint in wanted for write in await self._keeping(keys, base, checkpoint)]
        return [CHECKPOINT.get(keys), *keeping, *trimming, *groups.put_values({keys.checkpoint: stored})]

    async def _kept_from(self, keys: GroupKeys, ensemble: Ensemble, retention: Retention, end: int) -> int:
        """The last record always stays, since publishing requires it."""
        return min(await retention.start(self._store, keys, end), group_log.offset_of(ensemble.last_record))

    async def _warn_of_short_windows(self, keys: GroupKeys, cached: Cached, retention: Retention, oldest: int) -> None:
        now, summary = time.time(), cached.ensemble.summary
        if now >= cached.warned_at + WARNING_SECONDS and await retention.drops_open_windows(self._store, keys, oldest):
            cached.warned_at = now
            log.warning(
                "Group %r of placement %r will refuse its latest events, since its log no longer spans their window."
                " Raise late_events_megabytes",
                summary.group,
                summary.placement,
            )

    async def _needs_base(self, keys: GroupKeys, ensemble: Ensemble, kept_bytes: int) -> bool:
        """Whether the next checkpoint would be too far from the last base. A backlog has no place in one."""
        model_bytes = ensemble.model.nbytes
        apart = min(
            max(MODELS_BETWEEN_BASES * model_bytes, LEAST_BASE_SHARE * kept_bytes), MOST_BASE_SHARE * kept_bytes
        )
        too_early = ensemble.offset + _bytes_between_checkpoints(model_bytes, kept_bytes) - apart
        if ensemble.backlog or too_early <= 0:
            return False
        (index,) = await self._store.read(bases.get_index(keys))
        return bases.last_offset(index) < min(too_early, ensemble.offset)

    async def _keeping(self, keys: GroupKeys, base: Base, checkpoint: bytes) -> Transaction:
        """Nothing if the shelf is damaged, or is from a later switch than the checkpoint knows of."""
        with suppress(UnreadableStateError):
            (shelf,) = await self._store.read(SHELF.get(keys))
            if not shelf or all(each.offset < base.offset for each in SHELF.decode(shelf)):
                return bases.put(keys, base, BaseState(checkpoint, shelf))
        return []

    async def _keeps_too_much(self, keys: GroupKeys, cached: Cached, retention: Retention) -> bool:
        """Whether retention has been lowered, or windows have ended, since the last checkpoint trimmed the log."""
        oldest = await self._kept_from(keys, cached.ensemble, retention, cached.checkpoint_offset)
        return oldest > 0 and await self._store.read(group_log.has_any_before(keys, oldest)) != [0]

    async def _is_overtaken(self, keys: GroupKeys, cached: Cached, version: bytes) -> bool:
        required = [HEADER.require(keys, cached.stored_header), published.require_newer_scorers(keys, version, 1)]
        return await self._store.run(required) is not None


def version_of(header: Header, ensemble: Ensemble, decisions: int) -> bytes:
    return published.version(header.created, ensemble.policy_revision, ensemble.offset, decisions)


def count_into(summary: Summary, progress: Progress) -> None:
    """The counts that the log does not hold."""
    summary.settled, summary.answered, summary.retracted = progress.decisions, progress.answered, progress.retracted


async def replacement(keys: GroupKeys, header: Header, ensemble: Ensemble) -> Transaction:
    """The writes with which an ensemble that was learned aside becomes the group's. The header must be a new one."""

    def writes() -> Transaction:
        version = version_of(header, ensemble, ensemble.summary.settled)
        _, member = _serving_copy(ensemble, version)
        publication = _publication(keys, ensemble, member, published_changes=0)
        checkpoint = CHECKPOINT.put(keys, ensemble.checkpoint())
        return [*groups.erase_views(keys), HEADER.put(keys, header), checkpoint, *publication, schedule.wake(keys)]

    return await pacing.run(ensemble.model.nbytes * pacing.RECORD_BYTE_COST, writes, learning=True)


def _bytes_between_checkpoints(model_bytes: int, kept_bytes: int) -> float:
    """As many as the model has, so that checkpoints cost no more than the log.

    Only a checkpoint trims the log or becomes a base, so they come sooner where that many is much of what is retained.
    """
    return max(
        min(model_bytes, MOST_BASE_SHARE * kept_bytes), LEAST_CHECKPOINT_BYTES, LEAST_CHECKPOINT_SHARE * model_bytes
    )


def _was_slow_to_load(cached: Cached, model_bytes: int) -> bool:
    """Where groups outnumber the cache, each visit loads one, and would learn a long stretch of its log again."""
    relearned = cached.ensemble.offset - cached.checkpoint_offset
    is_just_loaded = not cached.published_version and not cached.ensemble.backlog
    return is_just_loaded and relearned > max(RELEARNED_SHARE * model_bytes, LEAST_CHECKPOINT_BYTES / 2)


def conditions(keys: GroupKeys, cached: Cached, version: bytes) -> Transaction:
    """That the ensemble is still the group's, and that nothing newer has been published."""
    required = [HEADER.require(keys, cached.stored_header), published.require_newer_scorers(keys, version, 0)]
    if cached.ensemble.last_record:
        # A failover may have lost the records that were just learned.
        required.append(group_log.require_record(keys, cached.ensemble.last_record))
    return required


def _serving_copy(ensemble: Ensemble, version: bytes) -> tuple[Scorer | None, bytes]:
    if ensemble.backlog:
        return None, version
    scorer = ensemble.model.scorer()
    return scorer, published.scorer_member(version, scorer.state(), ensemble.trust.weight)


def _publication(keys: GroupKeys, ensemble: Ensemble, scorer_member: bytes, published_changes: int) -> Transaction:
    writes = [*published.replace_scorer(keys, scorer_member), *summaries.replace(keys, ensemble.summary)]
    if ensemble.summary.announcements not in (0, published_changes):
        writes.append(CHANGES.put(keys, ensemble.changes))
    if ensemble.tally:
        writes.append(TALLY.put(keys, ensemble.tally.state()))
    if ensemble.arms.shown:
        writes.append(ARMS.put(keys, ensemble.arms))
    return writes


def _log_if_damaged(replaced_checkpoint: bytes | None, ensemble: Ensemble) -> None:
    try:
        if replaced_checkpoint:
            codec.check(replaced_checkpoint)
    except UnreadableStateError as error:
        names = ensemble.summary.group, ensemble.summary.placement
        log.error("Replaced the checkpoint of group %r of placement %r from memory, losing nothing: %s", *names, error)
