"""Concurrent transactions share one round trip or one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from denband.errors import DenbandError, UnavailableError
from denband.store.operations import Operation, Outcome

MOST_QUEUED = 50_000
# Patience is counted in several timers, so that a pause of this process is not blamed on the store.
PATIENCE_STEPS = 3
NO_ANSWER = "the store did not answer in time"

Batch = list[Sequence[Operation]]
# Finds the batcher for a transaction, given whether it is durable.
Router = Callable[[Sequence[Operation], bool], "Batcher"]
# For each transaction: its outcome or its error; or, if it came to the wrong batcher, what finds the right one.
Results = Sequence[Outcome | DenbandError | Router]
# Runs a batch, given whether any of it is durable.
Execute = Callable[[Batch, bool], Awaitable[Results]]


class _Queue:
    """Transactions, the futures of their outcomes, and which of those are urgent or durable."""

    __slots__ = ("durable", "futures", "transactions", "urgent")

    def __init__(self) -> None:
        self.transactions: Batch = []
        self.futures: list[asyncio.Future[Outcome]] = []
        self.urgent: set[asyncio.Future[Outcome]] = set()
        self.durable: set[asyncio.Future[Outcome]] = set()

    def deliver(self, results: Results) -> None:
        for future, operations, result in zip(self.futures, self.transactions, results, strict=True):
            if future.done():
                continue
            if result is None or isinstance(result, list):
                future.set_result(result)
            elif isinstance(result, DenbandError):
                future.set_exception(result)
            else:
                durable = future in self.durable
                result(operations, durable).submit(operations, future in self.urgent, durable, future)


class Batcher:
    """Sends one batch at a time, in order. What arrives meanwhile forms the next batch."""

    def __init__(self, execute: Execute, patience: float) -> None:
        self._execute = execute
        self._step = patience / PATIENCE_STEPS
        self._loop = asyncio.get_running_loop()
        self._waiting = _Queue()
        self._sender: asyncio.Task[None] | None = None
        self._stalled = False

    def submit(
        self,
        operations: Sequence[Operation],
        urgent: bool,
        durable: bool,
        future: asyncio.Future[Outcome] | None = None,
    ) -> asyncio.Future[Outcome]:
        waiting = self._waiting
        if future is None:
            future = self._loop.create_future()
        if len(waiting.futures) >= MOST_QUEUED:
            _fail([future], "too much is waiting for the store")
            return future
        waiting.transactions.append(operations)
        waiting.futures.append(future)
        if urgent and self._stalled:
            _fail([future], NO_ANSWER)
        elif urgent:
            waiting.urgent.add(future)
        if durable:
            waiting.durable.add(future)
        if self._sender is None or self._sender.done():
            self._sender = self._loop.create_task(self._send_all())
        return future

    async def drain(self) -> None:
        if self._sender and not self._sender.done():
            await self._sender

    async def _send_all(self) -> None:
        while self._waiting.futures:
            await self._send_waiting()

    async def _send_waiting(self) -> None:
        sent, self._waiting = self._waiting, _Queue()
        self._count_down(sent, PATIENCE_STEPS)
        try:
            sent.deliver(await self._execute(sent.transactions, bool(sent.durable)))
            self._stalled = False
        except UnavailableError as error:
            self._abandon(sent, str(error))
        except BaseException:
            self._abandon(sent, NO_ANSWER)
            raise
        finally:
            self._timer.cancel()

    def _abandon(self, sent: _Queue, reason: str) -> None:
        """What queued up behind a failed call would only wait as long again."""
        _fail(sent.futures + self._waiting.futures, reason)
        self._waiting = _Queue()

    def _count_down(self, sent: _Queue, steps: int) -> None:
        if steps:
            self._timer = self._loop.call_later(self._step, self._count_down, sent, steps - 1)
        else:
            self._stalled = True
            _fail(sent.urgent | self._waiting.urgent, NO_ANSWER)


def _fail(futures: Iterable[asyncio.Future[Outcome]], reason: str) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(UnavailableError(reason))
