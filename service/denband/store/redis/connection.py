"""One connection to one Redis server."""

import asyncio
import time
from typing import Any

from hiredis import pack_command
from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError, ResponseError

from denband.errors import UnavailableError
from denband.store.redis.url import RedisUrl

TIMEOUT_SECONDS = 2.0
# For asking one of several servers. Short, so that a hung one leaves time to ask the next.
ASK_SECONDS = 0.5
# A connection that has been idle this long may have been closed, so it is checked before use.
IDLE_SECONDS = 0.1

Command = tuple[Any, ...]


class Connection:
    def __init__(self, url: RedisUrl, pool: ConnectionPool) -> None:
        self._url, self._pool = url, pool
        self._socket = pool.make_connection()  # type: ignore[no-untyped-call]
        self._turn = asyncio.Lock()
        self._used = 0.0

    async def call(self, *commands: Command, seconds: float = TIMEOUT_SECONDS) -> list[Any]:
        """Send the commands in one write. An error that the server answers is returned in its command's place."""
        try:
            async with asyncio.timeout(seconds), self._turn:
                if not self._socket.is_connected or time.monotonic() - self._used > IDLE_SECONDS:
                    await self._pool.ensure_connection(self._socket)
                # redis-py would check and encode each key again, in Python.
                await self._socket.send_packed_command(list(map(pack_command, commands)), check_health=False)
                replies = await self._read(len(commands))
                self._used = time.monotonic()
        except (RedisError, OSError) as error:
            raise self.unavailable(error) from None
        return replies

    async def info(self, *sections: str) -> dict[str, str] | None:
        """The fields of INFO, or None if this user may not ask."""
        fields: dict[str, str] = {}
        for reply in await self.call(*(("INFO", section) for section in sections)):
            if isinstance(reply, ResponseError):
                # A running script delays the answer. Any other refusal comes from an ACL or a proxy, and lasts.
                if str(reply).startswith("BUSY"):
                    raise self.unavailable(reply)
                return None
            for line in reply.decode(errors="replace").splitlines():
                name, _, value = line.partition(":")
                fields[name] = value
        return fields

    def unavailable(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"Redis is unavailable ({self._url.scrubbed(str(error)) or 'no answer in time'})")

    async def disconnect(self) -> None:
        """The next call connects again."""
        async with self._turn:
            await self._socket.disconnect(nowait=True)

    async def _read(self, count: int) -> list[Any]:
        replies = []
        try:
            for _ in range(count):
                try:
                    replies.append(await self._socket.read_response())
                except ResponseError as error:
                    replies.append(error.with_traceback(None))
        except BaseException:
            # The replies that are left must not be taken for the next call's.
            await self._socket.disconnect(nowait=True)
            raise
        return replies
