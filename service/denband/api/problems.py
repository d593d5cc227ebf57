"""Errors as RFC 9457 problems."""

import logging
from http import HTTPStatus

from denband.answers import Problem
from denband.errors import (
    ConflictError,
    DenbandError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    UnreadableStateError,
    WindowClosedError,
)

MEDIA_TYPE = "application/problem+json"
LONGEST_DETAIL = 1_000

_STATUSES = {
    InvalidInputError: 422,
    NotFoundError: 404,
    ConflictError: 409,
    WindowClosedError: 410,
    UnavailableError: 503,
    UnreadableStateError: 409,
}
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}

log = logging.getLogger("denband")


class RefusedError(DenbandError):
    """A refusal that belongs to HTTP, not to a use case."""

    def __init__(self, status: int, detail: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {detail}" if field else detail)
        self.status, self.field = status, field


def problem_of(error: Exception) -> Problem:
    status = error.status if isinstance(error, RefusedError) else _status_of(error)
    if status is None:
        log.error("A request failed", exc_info=error)
        return Problem(HTTPStatus(500).phrase, 500, "the service failed; its log says why")
    field = "decision_id" if isinstance(error, WindowClosedError) else getattr(error, "field", None)
    return Problem(HTTPStatus(status).phrase, status, _printable(str(error)), field and _printable(field))


def headers_of(problem: Problem) -> list[tuple[bytes, bytes]]:
    return _HEADERS.get(problem.status, [])


def _status_of(error: Exception) -> int | None:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)


def _printable(text: str) -> str:
    return text[:LONGEST_DETAIL].encode(errors="replace").decode()
