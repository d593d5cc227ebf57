"""The log of decisions, as JSON Lines."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from denband.api.openapi import described
from denband.api.routes.common import (
    OptionalName,
    Serving,
    resource_router,
)
from denband.serving.admin import exporting

router = resource_router("placements")


_LINES = {200: {"description": "One decision a line.", "content": {"application/x-ndjson": {}}}}


@router.get("/export", response_class=StreamingResponse, **described(other=_LINES))
async def export(
    service: Serving,
    placement: OptionalName = None,
    group: OptionalName = None,
    since: Annotated[datetime | None, Query(description="Only decisions settled from then on; UTC if no zone.")] = None,
) -> Response:
    """The settled decisions that are still kept, group by group, as `denband replay` reads them. Admin only."""
    summaries = [each for each in await service.inspector.summaries(placement) if group in (None, each.group)]
    start = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else 0
    encoder = msgspec.json.Encoder()

    async def lines() -> AsyncIterator[bytes]:
        for summary in sorted(summaries, key=lambda each: (each.placement, each.group)):
            async for rows in exporting.rows(service.store, service.placements.salt, summary, start):
                yield encoder.encode_lines(rows)

    return StreamingResponse(lines(), media_type="application/x-ndjson")
