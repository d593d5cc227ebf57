"""Each worker's knowledge of the pools. It is renewed in the background, so that a pool holds up no page for long."""

import asyncio
import time
from dataclasses import dataclass
from math import inf

from denband.errors import UnavailableError, UnreadableStateError
from denband.models.model import Scorer
from denband.serving.groups import FRESH_SECONDS, Groups, ServingCopy
from denband.serving.pacing import cancel_all
from denband.serving.state import published
from denband.serving.state.keys import pool_keys
from denband.serving.state.placements import Placements

# Knowledge that is older than this is worth waiting for, until its look has taken this long.
STALE_SECONDS = 0.3
PATIENCE_SECONDS = 0.04
# After a look has failed.
RETRY_SECONDS = 1.0
# A pool that has been out of reach for this long has missed too much.
LOST_SECONDS = 10.0


@dataclass(slots=True)
class _Known:
    # When the last look that succeeded began, and when the latest one did.
    as_of: float = -inf
    began: float = -inf
    look: asyncio.Task[None] | None = None
    has_failed: bool = False


class Pools:
    def __init__(self, placements: Placements, groups: Groups) -> None:
        self._placements, self._groups = placements, groups
        self._known: dict[bytes, _Known] = {}
        # Placements in use whose pool was last found fit to use, or not, for the seeder to take in turn.
        self.found: dict[bytes, bool] = {}

    async def aclose(self) -> None:
        await cancel_all(known.look for known in self._known.values() if known.look)

    def look(self, placement: bytes) -> bool:
        """Begin to renew what is known, if that is due. True if `current` may then have something to wait for."""
        if not self._placements.shares(placement):
            return False
        known = self._known.get(placement) or self._begin_following(placement)
        now = time.monotonic()
        if known.look is None and now - known.began > (RETRY_SECONDS if known.has_failed else FRESH_SECONDS):
            known.began, known.look = now, asyncio.create_task(self._look(placement, known))
        return known.look is not None and now - known.as_of > STALE_SECONDS and not known.has_failed

    async def current(self, placement: bytes) -> ServingCopy | None:
        if self.look(placement):
            known = self._known[placement]
            patience = known.began + PATIENCE_SECONDS - time.monotonic()
            if known.look and patience > 0:
                await asyncio.wait([known.look], timeout=patience)
        return self.last_known(placement)

    def last_known(self, placement: bytes) -> ServingCopy | None:
        return self._groups.copies.get(pool_keys(placement).id) if self._placements.shares(placement) else None

    def scorer(self, placement: bytes) -> Scorer | None:
        copy = self.last_known(placement)
        return copy.scorer if copy and self._is_fit(placement, copy) else None

    def can_rank(self, placement: bytes) -> bool:
        return self.is_reachable(placement) and self.scorer(placement) is not None

    def is_reachable(self, placement: bytes) -> bool:
        known = self._known.get(placement)
        return known is None or not known.has_failed

    def is_lost(self, placement: bytes) -> bool:
        known = self._known.get(placement)
        return known is not None and known.has_failed and time.monotonic() - known.as_of > LOST_SECONDS

    def forget(self, placement: bytes) -> None:
        """This worker has changed the pool, and a look that is under way might bring back the old one."""
        known = self._known.pop(placement, None)
        if known and known.look:
            known.look.cancel()
        self._groups.copies.pop(pool_keys(placement).id, None)

    def _begin_following(self, placement: bytes) -> _Known:
        for deleted in self._known.keys() - self._placements.by_id.keys():
            self.forget(deleted)
        return self._known.setdefault(placement, _Known())

    def _is_fit(self, placement: bytes, copy: ServingCopy) -> bool:
        revision = self._placements.get(placement).policy_revision
        return not copy.header.damage and published.revision_in(copy.version) >= revision

    async def _look(self, placement: bytes, known: _Known) -> None:
        keys, copy = pool_keys(placement), None
        try:
            copy = await self._groups.refresh(keys, urgent=False)
        except UnreadableStateError:
            self._groups.copies.pop(keys.id, None)
        except UnavailableError:
            known.has_failed = True
            return
        finally:
            known.look = None
        known.as_of, known.has_failed = known.began, False
        self.found[placement] = copy is not None and self._is_fit(placement, copy)
