"""The Redis adapter: each batch of transactions is one script call."""

import asyncio
from collections.abc import Awaitable, Sequence
from hashlib import sha1
from importlib.resources import files
from struct import Struct
from typing import Any, cast

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from denband.errors import DenbandError, UnavailableError
from denband.store.lane import Lane
from denband.store.operations import ADD, REMOVE, Operation, Outcome

TIMEOUT_SECONDS = 2.0
SCRIPT = files(__package__).joinpath("transactions.lua").read_bytes()
SCRIPT_DIGEST = sha1(SCRIPT, usedforsecurity=False).hexdigest()

_header = Struct(">BIqI").pack
_length = Struct(">I").pack


def connect(url: str) -> Redis | RedisCluster:
    # No retries: a transaction whose reply was lost may have run.
    return Redis.from_url(url, protocol=2, socket_timeout=None, retry=Retry(NoBackoff(), 0))


class RedisStore:
    def __init__(self, url: str, patience: float) -> None:
        self._client = connect(url)
        self._clustered = isinstance(self._client, RedisCluster)
        self._patience = patience
        self._lanes: dict[bytes, Lane] = {}

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        # On a cluster a script reaches one slot only, so each tag has its own lane.
        tag = operations[0][1].partition(b"}")[0] if self._clustered else b""
        lane = self._lanes.get(tag) or self._lanes.setdefault(tag, Lane(self._execute, self._patience))
        return lane.submit(operations, urgent, durable)

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        return cast("Awaitable[list[Any]]", self.run(operations, urgent=urgent))

    async def aclose(self) -> None:
        for lane in list(self._lanes.values()):
            await lane.drain()
        await self._client.aclose()

    async def _execute(self, transactions: list[Sequence[Operation]], durable: bool) -> list[Outcome | DenbandError]:
        arguments = _pack(transactions)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                try:
                    outcomes = await self._client.execute_command("EVALSHA", SCRIPT_DIGEST, *arguments)
                except NoScriptError:
                    outcomes = await self._client.execute_command("EVAL", SCRIPT, *arguments)
        except (RedisError, RedisClusterException, OSError) as error:
            raise UnavailableError(f"Redis is unavailable ({type(error).__name__})") from error
        return [
            UnavailableError(f"Redis refused: {outcome.decode()}") if isinstance(outcome, bytes) else outcome
            for outcome in outcomes
        ]


def _pack(transactions: list[Sequence[Operation]]) -> list[bytes | int]:
    """The script's keys and its one argument. One string is far cheaper to send than an argument per operand."""
    keys: dict[bytes, int] = {}
    packed: list[bytes] = []
    for operations in transactions:
        parts: list[bytes] = []
        for code, key, first, second, number in operations:
            if code == ADD or code == REMOVE:  # noqa: SIM109
                first = first[0] if number == 1 else b"".join([_length(len(member)) + member for member in first])
            index = keys.setdefault(key, len(keys) + 1)
            parts += (_header(code, index, number, len(first)), first, _length(len(second)), second)
        transaction = b"".join(parts)
        packed += (_length(len(transaction)), transaction)
    return [len(keys), *keys, b"".join(packed)]
