"""Follows the primary that the sentinels name.

After a planned failover the old primary takes writes for ten more seconds, all of which are lost, and nothing on its
connections tells of that. So each sentinel is asked ten times a second, and nothing is sent while a replica is being
promoted.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from denband.errors import UnavailableError
from denband.store.batcher import Batch, Batcher, Results
from denband.store.operations import Operation
from denband.store.redis.connection import ASK_SECONDS, Connection
from denband.store.redis.primary import Primary, Retiring, Shared, run_whole
from denband.store.redis.url import Address

POLL_SECONDS = 0.1
# A sentinel that has stopped answering is still believed for this long. If all have stopped, this worker may be cut off
# together with a primary that is being replaced.
MEMORY_SECONDS = 30.0
# The steps of a failover that come before the sentinel names the new primary.
PROMOTING = {"wait_start", "select_slave", "send_slaveof_noone", "wait_promotion"}


@dataclass(frozen=True, slots=True)
class View:
    """What one sentinel says."""

    primary: Address
    # Grows with each failover.
    epoch: int
    promoting: bool
    primary_answers: bool
    replicas: int
    heard_at: float


class Sentinel:
    def __init__(self, shared: Shared, address: Address) -> None:
        self.connection = Connection(shared.url, shared.url.sentinel_pool(address))
        self.view: View | None = None
        # Why it did not answer last time, if it did not.
        self.failure: UnavailableError | None = None
        self.asked = asyncio.Event()
        self._name = shared.url.sentinel_name

    async def ask(self) -> None:
        try:
            self.view, self.failure = await self._view(), None
        except UnavailableError as error:
            self.failure = error
            if self.view and time.monotonic() - self.view.heard_at > MEMORY_SECONDS:
                self.view = None
        self.asked.set()

    async def _view(self) -> View:
        questions = ("MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS")
        replies = await self.connection.call(
            *(("SENTINEL", each, self._name) for each in questions), seconds=ASK_SECONDS
        )
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise self.connection.unavailable(reply)
        # Only GET-MASTER-ADDR-BY-NAME names the new primary before all replicas have been pointed at it.
        state, (host, port), replicas = replies
        fields = _fields(state)
        return View(
            primary=(host.decode(), int(port)),
            epoch=int(fields["config-epoch"]),
            promoting=fields.get("failover-state") in PROMOTING,
            primary_answers="s_down" not in fields["flags"],
            replicas=sum(map(_is_healthy, replicas)),
            heard_at=time.monotonic(),
        )


class Sentinels:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._sentinels = [Sentinel(shared, address) for address in shared.url.addresses]
        self._primary: Primary | None = None
        self._promoting = self._in_doubt = self._closed = False
        self._seeking = Batcher(self._seek, shared.patience)
        self._watchers = [asyncio.create_task(self._watch(sentinel)) for sentinel in self._sentinels]
        self._retiring = Retiring()

    def batcher(self, operations: Sequence[Operation], durable: bool) -> Batcher:
        return self._primary.batcher(durable) if self._primary else self._seeking

    async def primaries(self) -> list[Primary]:
        for sentinel in self._sentinels:
            await sentinel.asked.wait()
        if self._primary is None:
            causes = "; ".join(dict.fromkeys(str(sentinel.failure) for sentinel in self._sentinels))
            raise UnavailableError(f"no sentinel names a primary for {self._shared.url.sentinel_name!r}: {causes}")
        return [self._primary]

    async def aclose(self) -> None:
        await self._seeking.drain()
        self._closed = True
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.wait(self._watchers)
        await self._retiring.wait()
        for sentinel in self._sentinels:
            await sentinel.connection.disconnect()
        if self._primary:
            await self._primary.drain()
            await self._primary.aclose()

    async def _seek(self, batch: Batch, durable: bool) -> Results:
        await self.primaries()
        return [self.batcher] * len(batch)

    async def _execute(self, primary: Primary, batch: Batch, waits: bool) -> Results:
        if self._promoting:
            raise UnavailableError("Redis is unavailable (the sentinels are promoting a replica)")
        return await run_whole(primary, batch, waits)

    async def _watch(self, sentinel: Sentinel) -> None:
        while not self._closed:
            await sentinel.ask()
            # The first to answer may be one that is out of date.
            if all(each.asked.is_set() for each in self._sentinels):
                self._follow()
            await asyncio.sleep(POLL_SECONDS)

    def _follow(self) -> None:
        views = [sentinel.view for sentinel in self._sentinels if sentinel.view]
        if not views:
            self._promoting = self._in_doubt = False
            return
        newest = max(views, key=lambda view: (view.epoch, view.heard_at))
        current = [each.view for each in self._sentinels if each.view and not each.failure]
        current = [view for view in current if view.epoch == newest.epoch]
        self._promoting = any(view.promoting for view in current)
        self._in_doubt = self._promoting or not any(view.primary_answers for view in current)
        if self._primary is None:
            # A replica may have been promoted a moment ago, by a sentinel that the URL does not name.
            self._adopt(newest.primary, expected_replicas=newest.replicas)
        elif all(view.primary != self._primary.address for view in views if view.epoch == newest.epoch):
            self._retiring.add(self._primary)
            self._adopt(newest.primary, expected_replicas=0)

    def _adopt(self, address: Address, expected_replicas: int) -> None:
        self._primary = Primary(self._shared, address, self._execute, lambda: self._in_doubt, expected_replicas)


def _fields(reply: list[Any]) -> dict[str, str]:
    words = [word.decode(errors="replace") for word in reply]
    return dict(zip(words[::2], words[1::2], strict=True))


def _is_healthy(replica: list[Any]) -> bool:
    fields = _fields(replica)
    return fields["flags"] == "slave" and fields["master-link-status"] == "ok"
