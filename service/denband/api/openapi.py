"""The OpenAPI document, made from the very structs that decode requests and encode answers."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from msgspec.json import schema_components

from denband.answers import Problem
from denband.api import problems
from denband.api.access import role_for

_schemas: dict[str, Any] = {}


def described(
    answer: Any = None,
    *,
    body: Any = None,
    status: int = 200,
    examples: Mapping[str, object] | None = None,
    other: Mapping[Any, object] | None = None,
) -> dict[str, Any]:
    """A route decorator's keywords for a body and an answer that FastAPI does not handle itself."""
    responses: dict[int | str, Any] = {
        "4XX": _content("The request was refused, and nothing changed.", Problem, problems.MEDIA_TYPE),
        503: _content("The store is unavailable, or the worker overloaded. Try again.", Problem, problems.MEDIA_TYPE),
        **(other or {}),
    }
    if answer is not None:
        responses[status] = _content("The answer.", answer, "application/json")
    extra = {}
    if body is not None:
        named = {name: {"summary": name, "value": value} for name, value in (examples or {}).items()}
        extra["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": _schema(body), "examples": named}},
        }
    return {"status_code": status, "responses": responses, "openapi_extra": extra, "response_model": None}


def document(app: FastAPI) -> dict[str, Any]:
    schema = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    key = {"type": "http", "scheme": "bearer", "description": "Needed only when the service has keys."}
    schema["components"] = {"schemas": _schemas, "securitySchemes": {"key": key}}
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            if role_for(method.upper(), path):
                operation["security"] = [{"key": []}, {}]
    return schema


def _content(description: str, kind: Any, media_type: str) -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": _schema(kind)}}}


def _schema(kind: Any) -> dict[str, Any]:
    (schema,), components = schema_components([kind], ref_template="#/components/schemas/{name}")
    _schemas.update(components)
    return schema
