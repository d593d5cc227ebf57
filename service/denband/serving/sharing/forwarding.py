"""Passes outcomes from the groups' logs to their pool's, each at most once, and no more than one worker can learn."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil, inf, log2
from operator import itemgetter
from random import Random

from msgspec import structs

from denband.errors import UnavailableError, UnreadableStateError
from denband.serving import pacing
from denband.serving.groups import ServingCopy
from denband.serving.sharing import sampling
from denband.serving.sharing.following import Pools
from denband.serving.state import log, pieces, pools, schedule
from denband.serving.state.groups import HEADER, PROGRESS, Header
from denband.serving.state.keys import GroupKeys, keys_named, pool_keys
from denband.serving.state.log import Settled
from denband.serving.state.placements import Placements
from denband.serving.train.membership import Membership
from denband.store.interface import Store

# In microseconds of learning, for each placement and all workers together. What is not spent is saved up to a limit.
COST_A_SECOND = 30_000.0
SAVED_SECONDS = 10.0
MOST_PENDING_BYTES = 4 * 2**20
# Every worker reads each serving copy, so a large pool learns in longer rounds.
PUBLISHED_BYTES_A_SECOND = 4e6
SMALL_POOL_BYTES = 2**19
MOST_TRIES = 5
# For how long one delivery says what the next will take.
FORESEEN_SECONDS = 1.5
# In microseconds.
_CHOOSING_COST = 8
_OUTCOME_BYTES = 500


@dataclass(slots=True)
class _Outbox:
    """What one placement's groups have logged since its last delivery."""

    # Of the pool that it is for. A later one may have been seeded with the same outcomes, or must not know them.
    header: Header
    budget: float
    funded_at: float = field(default_factory=time.monotonic)
    ranked: list[tuple[float, Settled]] = field(default_factory=list)
    nbytes: int = 0
    # Outcomes that rank after this are not worth keeping, to judge by the last delivery.
    last_rank: float = inf
    delivering: asyncio.Lock = field(default_factory=asyncio.Lock)


class Forwarder:
    def __init__(self, store: Store, placements: Placements, followed: Pools, membership: Membership) -> None:
        self._store, self._placements, self._pools, self._membership = store, placements, followed, membership
        self._outboxes: dict[bytes, _Outbox] = {}
        self._rng = Random()

    async def address(self, keys: GroupKeys) -> Header | None:
        """The pool for what a group logs next.

        It must be asked for before the log is written. Then a pool that began after the group was forgotten gets none.
        """
        copy = None if keys.is_pool else await self._pools.current(keys.placement)
        return copy.header if copy and copy.header.damage in (None, pools.SEEDING) else None

    def add(self, pool: Header, keys: GroupKeys, group: str, decisions: int, logged: Sequence[Settled]) -> None:
        """The more `decisions` came before an outcome, the less likely it is to be chosen. Rewards play no part."""
        outbox = self._outboxes.get(keys.placement)
        if outbox is None or not _is_same(outbox.header, pool):
            outbox = self._outboxes[keys.placement] = _Outbox(pool, SAVED_SECONDS * self._income())
        last_rank = outbox.last_rank if time.monotonic() < outbox.funded_at + FORESEEN_SECONDS else inf
        for earlier, settled in enumerate(logged, max(decisions - len(logged), 0)):
            if (rank := earlier * self._rng.random()) <= last_rank and sampling.is_shared(settled):
                pending = sampling.for_pool(settled, group)
                pending.decision.piece_bytes = settled.decision.piece_bytes
                outbox.ranked.append((rank, pending))
                outbox.nbytes += _size_in_memory(pending)
        while outbox.nbytes > MOST_PENDING_BYTES:
            outbox.ranked = sorted(outbox.ranked, key=itemgetter(0))[: len(outbox.ranked) // 2]
            outbox.nbytes = sum(_size_in_memory(settled) for _, settled in outbox.ranked)

    async def round(self) -> None:
        now = time.monotonic()
        for placement, outbox in list(self._outboxes.items()):
            if not outbox.ranked and now - outbox.funded_at > SAVED_SECONDS:
                del self._outboxes[placement]
        await pacing.for_each(
            [placement for placement, outbox in self._outboxes.items() if outbox.ranked], self.deliver
        )

    async def deliver(self, placement: bytes) -> None:
        """What cannot be delivered is lost to the pool, and to it alone."""
        if outbox := self._outboxes.get(placement):
            async with outbox.delivering:
                copy = await self._pools.current(placement)
                is_seeding = copy is not None and copy.header.damage == pools.SEEDING
                if outbox.ranked and not is_seeding and self._pools.is_reachable(placement):
                    with suppress(UnavailableError):
                        await self._send(pool_keys(placement), outbox, _next_round(copy))

    async def _send(self, keys: GroupKeys, outbox: _Outbox, visit_at: float) -> None:
        try:
            whole = [each for settled in await self._choose(outbox) if (each := await self._completed(keys, settled))]
            for part in sampling.in_parts(whole):
                await self._append(keys, outbox.header, part, visit_at)
        except UnreadableStateError:
            # The visit closes a pool that is damaged.
            await self._store.run([schedule.wake(keys)])

    def _income(self) -> float:
        return COST_A_SECOND / max(len(self._membership.workers), 1)

    async def _choose(self, outbox: _Outbox) -> list[Settled]:
        ranked, outbox.ranked, outbox.nbytes = outbox.ranked, [], 0
        now, income = time.monotonic(), self._income()
        outbox.budget = min(outbox.budget + income * (now - outbox.funded_at), income * SAVED_SECONDS)
        outbox.funded_at = now
        chosen, spent = await pacing.run(len(ranked) * _CHOOSING_COST, sampling.within, outbox.budget, ranked)
        outbox.budget -= spent
        is_flooded = 0 < len(chosen) < len(ranked)
        outbox.last_rank = 2 * sorted(map(itemgetter(0), ranked))[len(chosen)] if is_flooded else inf
        return chosen

    async def _append(self, keys: GroupKeys, pool: Header, part: list[Settled], visit_at: float) -> None:
        for _ in range(MOST_TRIES):
            stored_header, stored_progress = await self._store.read(HEADER.get(keys), PROGRESS.get(keys))
            header = HEADER.decode(stored_header)
            if header.damage or not _is_same(header, pool):
                return
            _, writes = log.append(keys, PROGRESS.decode(stored_progress), log.outcomes(time.time(), part))
            conditions = HEADER.require(keys, stored_header), PROGRESS.require(keys, stored_progress)
            if await self._store.run([*conditions, *writes, schedule.wake_at(keys, visit_at)]) is not None:
                return

    async def _completed(self, keys: GroupKeys, settled: Settled) -> Settled | None:
        """With the whole decision in place of a stub. None if its pieces have gone."""
        if not settled.decision.piece_bytes:
            return settled
        source = keys_named(self._placements.get(keys.placement).name, settled.group)
        decision = await pieces.read(self._store, source, settled.key, settled.decision.piece_bytes)
        return sampling.for_pool(structs.replace(settled, decision=decision), settled.group) if decision else None


def is_small(copy: ServingCopy) -> bool:
    return copy.scorer is None or copy.scorer.nbytes <= SMALL_POOL_BYTES


def _size_in_memory(settled: Settled) -> int:
    return _OUTCOME_BYTES + sampling.size_of(settled)


def _next_round(copy: ServingCopy | None) -> float:
    """On a grid of whole powers of two, so that all workers ask for the same visit."""
    if copy is None or copy.scorer is None or is_small(copy):
        return 0.0
    step = 2 ** ceil(log2(copy.scorer.nbytes / PUBLISHED_BYTES_A_SECOND))
    return float(ceil(time.time() / step) * step)


def _is_same(one: Header, other: Header) -> bool:
    return (one.created, one.epoch) == (other.created, other.epoch)
