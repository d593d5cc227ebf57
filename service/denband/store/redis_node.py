"""One connection to one Redis server, on which each batch of transactions is one script call."""

import asyncio
import time
from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from struct import Struct
from typing import Any

from hiredis import pack_command
from redis.asyncio import ConnectionPool
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.exceptions import NoScriptError, RedisError, ResponseError

from denband.errors import DenbandError, UnavailableError, UnreadableStateError
from denband.store.fullness import Fullness
from denband.store.operations import ADD, REMOVE, Operation, Outcome, put, tag_of
from denband.store.redis_url import RedisUrl

TIMEOUT_SECONDS = 2.0
REPLICA_MILLISECONDS = 1_000
# A connection that has been idle this long may have been closed, so it is checked before use.
IDLE_SECONDS = 0.5
SCRIPT = files(__package__).joinpath("transactions.lua").read_bytes()
SCRIPT_DIGEST = sha1(SCRIPT, usedforsecurity=False).hexdigest()

Batch = list[Sequence[Operation]]
Outcomes = list[Outcome | DenbandError]

_header = Struct(">BIqI").pack
_length = Struct(">I").pack


class Node:
    def __init__(self, url: RedisUrl, pool: ConnectionPool, replicas: int, fullness: Fullness) -> None:
        self._fullness = fullness
        self._url, self._pool, self._replicas = url, pool, replicas
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._turn = asyncio.Lock()
        self._used = 0.0

    async def call(self, *commands: tuple[Any, ...], seconds: float = TIMEOUT_SECONDS) -> list[Any]:
        """Send the commands in one write. An error that the server answers is returned in its command's place."""
        connection, replies = self._connection, []
        try:
            async with asyncio.timeout(seconds), self._turn:
                if not connection.is_connected or time.monotonic() - self._used > IDLE_SECONDS:
                    await self._pool.ensure_connection(connection)
                # redis-py would check and encode each key again, in Python.
                await connection.send_packed_command(list(map(pack_command, commands)), check_health=False)
                try:
                    for _ in commands:
                        try:
                            replies.append(await connection.read_response())
                        except ResponseError as error:
                            replies.append(error.with_traceback(None))
                except BaseException:
                    # The replies that are left must not be taken for the next call's.
                    await connection.disconnect(nowait=True)
                    raise
                self._used = time.monotonic()
        except (RedisError, OSError) as error:
            raise self.unavailable(error) from None
        return replies

    async def run(self, batches: list[Batch], *, asking: bool = False) -> list[Outcomes | ResponseError]:
        """Each batch's outcomes, or the error with which the server declined to run it."""
        # WAIT covers this connection's writes only. One more makes it cover whatever the batch has read, too.
        extra = [[[put(tag_of(each[0]) + b"}:replicated", b"1", 60)]] if self._replicas else [] for each in batches]
        packed = [_pack(batch + more) for batch, more in zip(batches, extra, strict=True)]
        replies = await self._scripts("EVALSHA", SCRIPT_DIGEST, packed, asking)
        if unknown := [index for index, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            again = await self._scripts("EVAL", SCRIPT, [packed[index] for index in unknown], asking)
            for index, reply in zip(unknown, again, strict=True):
                replies[index] = reply
        for index, reply in enumerate(replies):
            if isinstance(reply, list):
                del reply[len(batches[index]) :]
                if bytes in map(type, reply):
                    replies[index] = await self._with_refusals(reply)
        return replies

    def unavailable(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"Redis is unavailable ({self._url.scrubbed(str(error)) or 'no answer in time'})")

    async def disconnect(self) -> None:
        async with self._turn:
            await self._connection.disconnect(nowait=True)

    async def aclose(self) -> None:
        await self.disconnect()
        if isinstance(self._pool, SentinelConnectionPool):
            for sentinel in self._pool.sentinel_manager.sentinels:
                await sentinel.aclose()

    async def _scripts(self, verb: str, script: str | bytes, packed: list[list[Any]], asking: bool) -> list[Any]:
        commands: list[tuple[Any, ...]] = [("ASKING",)] if asking else []
        commands += [(verb, script, *arguments) for arguments in packed]
        if self._replicas:
            commands.append(("WAIT", self._replicas, REPLICA_MILLISECONDS))
        replies = await self.call(*commands)
        if self._replicas and not (isinstance(reached := replies.pop(), int) and reached >= self._replicas):
            raise UnavailableError(f"Redis could not confirm the write on {self._replicas} replica(s)")
        return replies[asking:]

    async def _with_refusals(self, reply: list[Any]) -> Outcomes:
        if any(isinstance(outcome, bytes) and b"READONLY" in outcome for outcome in reply):
            # It has been made a replica. Connecting again asks the sentinels, or DNS, for the new primary.
            await self.disconnect()
        return [_refusal(outcome, self._fullness) if isinstance(outcome, bytes) else outcome for outcome in reply]


def _refusal(text: bytes, fullness: Fullness) -> DenbandError:
    if b"OOM " in text:
        return fullness.refusal("Redis is out of memory (OOM): raise maxmemory, or lower retention_megabytes")
    if b"WRONGTYPE" in text:
        return UnreadableStateError("stored state is damaged: a key holds another type of value")
    return UnavailableError(f"Redis refused: {text.decode(errors='replace')}")


def _pack(transactions: Batch) -> list[bytes | int]:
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
