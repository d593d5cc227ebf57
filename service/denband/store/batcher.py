"""Concurrent transactions share one round trip or one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from denband.errors import DenbandError, UnavailableError
from denband.store.operations import ADD, REMOVE, Operation, Outcome

MOST_QUEUED = 50_000
# Patience is counted in several timers, so that a pause of this process is not blamed on the store.
PATIENCE_STEPS = 3
# A page waits for the batch before its own, so a batch takes only this much that is not urgent.
BATCH_BYTES = 2**20
# The bytes that take about as long as one operation, or one member of a set.
STEP_BYTES = 2_000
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

    def split(self) -> "_Queue":
        """Keep the urgent transactions, and as many of the first others as make a batch. Return the rest."""
        rest, room = _Queue(), BATCH_BYTES
        queued = zip(self.futures, self.transactions, strict=True)
        self.futures, self.transactions = [], []
        for future, operations in queued:
            is_urgent = future in self.urgent
            queue = self if is_urgent or room > 0 else rest
            if queue is self and not is_urgent:
                room -= _weight(operations)
            queue.futures.append(future)
            queue.transactions.append(operations)
        rest.durable = self.durable.intersection(rest.futures)
        self.durable -= rest.durable
        return rest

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
    """Sends one batch at a time. What arrives meanwhile forms the next, and only an urgent transaction overtakes."""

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
            sent = self._waiting
            self._waiting = sent.split() if len(sent.futures) - len(sent.urgent) > 1 else _Queue()
            is_split = bool(self._waiting.futures)
            await self._send(sent)
            if is_split:
                # SQLite may have run the batch without once leaving the event loop.
                await asyncio.sleep(0)

    async def _send(self, sent: _Queue) -> None:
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


def _weight(operations: Sequence[Operation]) -> int:
    """In bytes. What its reads will give is not known."""
    weight = 0
    for code, _, operand, _, number in operations:
        if code == ADD or code == REMOVE:  # noqa: SIM109
            weight += number * STEP_BYTES + (len(operand[0]) if number == 1 else sum(map(len, operand)))
        else:
            weight += STEP_BYTES + len(operand)
    return weight


def _fail(futures: Iterable[asyncio.Future[Outcome]], reason: str) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(UnavailableError(reason))
