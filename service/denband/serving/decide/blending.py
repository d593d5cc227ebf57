"""What ranks for a group: its own scorer, its pool's, or both."""

import asyncio
from contextlib import suppress

from denband.errors import NotFoundError, UnavailableError, UnreadableStateError
from denband.models.sharing.blend import Blend
from denband.serving import pacing
from denband.serving.groups import Groups, ServingCopy
from denband.serving.patience import while_store_answers
from denband.serving.sharing.following import Pools
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import GroupKeys
from denband.serving.train.ensembles import Ensembles
from denband.serving.train.publishing import SCORER_SHARE
from denband.store.interface import Store

# When a pool goes, its groups need scorers at once. Beyond these bounds a page is ranked as for a new group.
MOST_MADE_AT_ONCE = 32
PATIENCE_SECONDS = 0.5


class Blender:
    def __init__(self, store: Store, groups: Groups, pools: Pools, ensembles: Ensembles) -> None:
        self._store, self._groups, self._pools, self._ensembles = store, groups, pools, ensembles
        self._making: dict[bytes, asyncio.Task[None]] = {}

    async def blend(self, keys: GroupKeys, group: str, copy: ServingCopy | None, *, try_store: bool) -> Blend:
        """`copy` is None for a group that cannot be opened, which is ranked for as a new one."""
        weight = copy.pool_weight if copy else 1.0
        if weight and try_store:
            await self._pools.current(keys.placement)
        # While the group is out of reach too, the pool that was last known is the best there is.
        pool = None if try_store and self._pools.is_lost(keys.placement) else self._pools.scorer(keys.placement)
        if pool is None and copy and copy.is_withheld and try_store:
            await self._wait_for_own_scorer(keys, copy)
        own = (copy and copy.scorer) or self._groups.blank
        return Blend(group, own) if pool is None else Blend(group, own, pool, weight)

    async def _wait_for_own_scorer(self, keys: GroupKeys, copy: ServingCopy) -> None:
        if keys.id not in self._making and len(self._making) < MOST_MADE_AT_ONCE:
            self._making[keys.id] = asyncio.create_task(self._make_own_scorer(keys, copy))
            self._making[keys.id].add_done_callback(lambda _: self._making.pop(keys.id))
        if making := self._making.get(keys.id):
            with suppress(NotFoundError, UnavailableError, UnreadableStateError, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await while_store_answers(self._store, [HEADER.get(keys)], making)

    async def _make_own_scorer(self, keys: GroupKeys, copy: ServingCopy) -> None:
        """A group publishes none while its pool alone ranks for it."""
        async with self._ensembles.reading(keys) as ensemble:
            if copy.is_withheld:
                version = copy.version
                cost = ensemble.backlog_cost + ensemble.model.nbytes * pacing.RECORD_BYTE_COST * SCORER_SHARE
                scorer = await pacing.run(cost, lambda: ensemble.own_model().scorer())
                self._groups.fill_in(keys, copy, version, scorer)
