"""Sends calls. The rules for retries and errors are written once, in `_Attempts`; the clients add only the I/O."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import httpx
import msgspec

from denband.answers import PROBLEM_TYPES, Problem
from denband.client import calls
from denband.client.calls import Call
from denband.errors import (
    AccessDeniedError,
    DenbandError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    WindowClosedError,
)

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
FIRST_PAUSE_SECONDS = 0.025
# The second pause of feedback that cannot reach the service. The first is short, for a connection that went stale.
RESTART_PAUSE_SECONDS = 1.5


_ERRORS = {401: AccessDeniedError, 403: AccessDeniedError, 404: NotFoundError, 410: WindowClosedError}

log = logging.getLogger("denband.client")


class _Attempts(Generic[T]):
    """One call's tries, within one deadline."""

    def __init__(self, call: Call[T], seconds: float, retries: int) -> None:
        self._call = call
        self._deadline = time.monotonic() + seconds
        self._retries = retries if call.repeatable else 0
        self._pause = FIRST_PAUSE_SECONDS
        self._content = None if call.body is None else call.content()

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        call = self._call
        query = call.query or None
        return http.build_request(
            call.method, call.path, params=query, content=self._content, timeout=self.seconds_left
        )

    def pause_after(self, outcome: httpx.Response | Exception) -> float | None:
        """How long to wait before the next try; None if this outcome is the last."""
        if isinstance(outcome, httpx.Response):
            if not _is_transient(outcome):
                return None
            asked = outcome.headers.get("retry-after", "")
            self._pause = max(self._pause, int(asked) if asked.isdecimal() else 0)
        pause = self._pause * random.uniform(1, 1.5)
        self._pause *= 4
        if self._call.is_feedback and isinstance(outcome, Exception):
            self._pause = max(self._pause, RESTART_PAUSE_SECONDS)
        self._retries -= 1
        return pause if self._retries >= 0 and pause < self.seconds_left else None

    def result(self, outcome: httpx.Response | Exception) -> T:
        call = self._call
        if isinstance(outcome, Exception):
            cause = f"{type(outcome).__name__} {outcome}".strip()
        elif _is_transient(outcome):
            cause = _problem(outcome).detail
        elif outcome.is_success:
            try:
                return msgspec.json.decode(outcome.content or b"null", type=call.answer)
            except msgspec.DecodeError:
                cause = "the answer is not denband's"
        else:
            raise _error_of(outcome)
        if call.fallback is None:
            raise UnavailableError(f"the service did not answer: {cause}")
        log.warning("Falling back, since the service did not answer: %s", cause)
        return call.fallback()


def _error_of(response: httpx.Response) -> DenbandError:
    problem = _problem(response)
    if _is_transient(response):
        return UnavailableError(f"the service did not answer: {problem.detail}")
    if problem.type in PROBLEM_TYPES:
        return PROBLEM_TYPES[problem.type](problem.detail)
    if problem.status in _ERRORS:
        return _ERRORS[problem.status](problem.detail)
    if problem.field:
        return InvalidInputError(problem.field, problem.detail.removeprefix(f"{problem.field}: "))
    return DenbandError(problem.detail)


def _is_transient(response: httpx.Response) -> bool:
    return response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS


def _problem(response: httpx.Response) -> Problem:
    try:
        return msgspec.json.decode(response.content, type=Problem)
    except msgspec.DecodeError:
        return Problem(response.reason_phrase, response.status_code, f"HTTP {response.status_code}")


@contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise UnavailableError(f"the service did not answer: {type(error).__name__} {error}") from error


class _Base:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        key: str | None = None,
        timeout: float = 0.5,
        other_timeout: float = 30.0,
        retries: int = 3,
        transport: Any = None,
    ) -> None:
        """`timeout` is the seconds that `recommend` may take, retries included; `other_timeout` is for other calls."""
        if not url.lower().startswith(("http://", "https://")):
            # Or every page would quietly get the fallback.
            raise InvalidInputError("url", "must start with http:// or https://")
        self._timeout, self._other_timeout, self._retries = timeout, other_timeout, retries
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._open(base_url=url, headers=headers, transport=transport)

    def _open(self, **options: Any) -> None:
        raise NotImplementedError

    def _attempts(self, call: Call[T]) -> _Attempts[T]:
        return _Attempts(call, self._other_timeout if call.fallback is None else self._timeout, self._retries)


def _blocking(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(build)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.send(build(*args, **kwargs))

    return method


def _awaited(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(build)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client.send(build(*args, **kwargs))

    return method


class Client(_Base):
    """Safe to share between threads."""

    recommend = _blocking(calls.recommend)
    feedback = _blocking(calls.feedback)
    feedback_many = _blocking(calls.feedback_many)
    shown = _blocking(calls.shown)
    groups = _blocking(calls.groups)
    group = _blocking(calls.group)
    forget = _blocking(calls.forget)
    placements = _blocking(calls.placements)
    settings = _blocking(calls.settings)
    configure = _blocking(calls.configure)
    forget_placement = _blocking(calls.forget_placement)
    register_items = _blocking(calls.register_items)
    delete_item = _blocking(calls.delete_item)
    report = _blocking(calls.report)
    arms = _blocking(calls.arms)
    overview = _blocking(calls.overview)
    changes = _blocking(calls.changes)
    add_history = _blocking(calls.add_history)
    retract = _blocking(calls.retract)
    retraction = _blocking(calls.retraction)

    def _open(self, **options: Any) -> None:
        self.http = httpx.Client(**options)

    def send(self, call: Call[T]) -> T:
        if call.foregone is not None:
            return call.foregone
        attempts = self._attempts(call)
        while True:
            outcome: httpx.Response | Exception
            try:
                outcome = self.http.send(attempts.request(self.http))
            except httpx.TransportError as error:
                outcome = error
            if (pause := attempts.pause_after(outcome)) is None:
                return attempts.result(outcome)
            time.sleep(pause)

    def export(
        self,
        placement: str | None = None,
        *,
        group: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[bytes]:
        """The settled decisions that are still kept, as pieces of a JSON Lines file."""
        query = calls.export_query(placement, group, since, until)
        with _answering(), self.http.stream("GET", "/export", params=query, timeout=self._other_timeout) as response:
            if not response.is_success:
                response.read()
                raise _error_of(response)
            yield from response.iter_bytes()

    def close(self) -> None:
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """`Client` for asyncio."""

    recommend = _awaited(calls.recommend)
    feedback = _awaited(calls.feedback)
    feedback_many = _awaited(calls.feedback_many)
    shown = _awaited(calls.shown)
    groups = _awaited(calls.groups)
    group = _awaited(calls.group)
    forget = _awaited(calls.forget)
    placements = _awaited(calls.placements)
    settings = _awaited(calls.settings)
    configure = _awaited(calls.configure)
    forget_placement = _awaited(calls.forget_placement)
    register_items = _awaited(calls.register_items)
    delete_item = _awaited(calls.delete_item)
    report = _awaited(calls.report)
    arms = _awaited(calls.arms)
    overview = _awaited(calls.overview)
    changes = _awaited(calls.changes)
    add_history = _awaited(calls.add_history)
    retract = _awaited(calls.retract)
    retraction = _awaited(calls.retraction)

    def _open(self, **options: Any) -> None:
        self.http = httpx.AsyncClient(**options)

    async def send(self, call: Call[T]) -> T:
        if call.foregone is not None:
            return call.foregone
        attempts = self._attempts(call)
        while True:
            outcome: httpx.Response | Exception
            try:
                async with asyncio.timeout(attempts.seconds_left):
                    outcome = await self.http.send(attempts.request(self.http))
            except (httpx.TransportError, TimeoutError) as error:
                outcome = error
            if (pause := attempts.pause_after(outcome)) is None:
                return attempts.result(outcome)
            await asyncio.sleep(pause)

    async def export(
        self,
        placement: str | None = None,
        *,
        group: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncIterator[bytes]:
        """The settled decisions that are still kept, as pieces of a JSON Lines file."""
        query = calls.export_query(placement, group, since, until)
        with _answering():
            async with self.http.stream("GET", "/export", params=query, timeout=self._other_timeout) as response:
                if not response.is_success:
                    await response.aread()
                    raise _error_of(response)
                async for lines in response.aiter_bytes():
                    yield lines

    async def aclose(self) -> None:
        await self.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
