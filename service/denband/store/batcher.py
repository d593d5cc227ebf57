"""Concurrent transactions share one round trip or one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from denband.errors import DenbandError, UnavailableError
from denband.store.operations import Operation, Outcome

MOST_QUEUED = 50_000
# Patience is counted in several timers, so that a pause of this process is not blamed on the store.
PATIENCE_STEPS = 3

# For each transaction: its outcome, its error, or the batcher to which it should have gone.
Results = Sequence["Outcome | DenbandError | Batcher"]
Execute = Callable[[list[Sequence[Operation]], bool], Awaitable[Results]]


class _Batch:
    __slots__ = ("durable", "futures", "transactions", "urgent")

    def __init__(self) -> None:
        self.transactions: list[Sequence[Operation]] = []
        self.futures: list[asyncio.Future[Outcome]] = []
        self.urgent: list[asyncio.Future[Outcome]] = []
        self.durable = False


class Batcher:
    """Sends one batch at a time, in order. What arrives meanwhile forms the next batch."""

    def __init__(self, execute: Execute, patience: float) -> None:
        self._execute = execute
        self._step = patience / PATIENCE_STEPS
        self._loop = asyncio.get_running_loop()
        self._next = _Batch()
        self._sender: asyncio.Task[None] | None = None
        self._stalled = False

    def submit(
        self,
        operations: Sequence[Operation],
        urgent: bool,
        durable: bool,
        future: asyncio.Future[Outcome] | None = None,
    ) -> asyncio.Future[Outcome]:
        batch = self._next
        if future is None:
            future = self._loop.create_future()
        if len(batch.futures) >= MOST_QUEUED:
            future.set_exception(UnavailableError("too much is waiting for the store"))
            return future
        batch.transactions.append(operations)
        batch.futures.append(future)
        if urgent:
            if self._stalled:
                _give_up([future])
            else:
                batch.urgent.append(future)
        if durable:
            batch.durable = True
        # An event loop that is ending may cancel the sender before it has begun, and so before it can clear this.
        if self._sender is None or self._sender.done():
            self._sender = self._loop.create_task(self._send())
        return future

    async def drain(self) -> None:
        if self._sender:
            await self._sender

    async def _send(self) -> None:
        try:
            while self._next.futures:
                batch, self._next = self._next, _Batch()
                self._watch(batch, PATIENCE_STEPS)
                try:
                    outcomes = await self._execute(batch.transactions, batch.durable)
                except UnavailableError as error:
                    # What queued up behind a failed call would only wait as long again.
                    _give_up(batch.futures + self._next.futures, str(error), type(error))
                    self._next = _Batch()
                else:
                    _deliver(batch, outcomes)
                    self._stalled = False
                finally:
                    self._timer.cancel()
        except BaseException:
            _give_up(batch.futures + self._next.futures)
            self._next = _Batch()
            raise
        finally:
            self._sender = None

    def _watch(self, batch: _Batch, steps: int) -> None:
        if steps:
            self._timer = self._loop.call_later(self._step, self._watch, batch, steps - 1)
        else:
            self._stalled = True
            _give_up(batch.urgent + self._next.urgent)


def _deliver(batch: _Batch, results: Results) -> None:
    urgent = None
    for future, operations, result in zip(batch.futures, batch.transactions, results, strict=True):
        if future.done():
            continue
        if result is None or isinstance(result, list):
            future.set_result(result)
        elif isinstance(result, Batcher):
            urgent = urgent or set(batch.urgent)
            result.submit(operations, future in urgent, batch.durable, future)
        else:
            future.set_exception(result)


def _give_up(
    futures: list[asyncio.Future[Outcome]],
    reason: str = "the store did not answer in time",
    kind: type[UnavailableError] = UnavailableError,
) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(kind(reason))
