"""A placement at a glance."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import Request, Response
from msgspec import Meta, Struct

from denband.api.metrics.traffic import Activity
from denband.api.openapi import described
from denband.api.routes.common import (
    NameInPath,
    OptionalName,
    Serving,
    answer,
    resource_router,
)
from denband.evaluation.arms.standings import Standings
from denband.evaluation.report import Report
from denband.serving.admin.views import GroupChange, GroupLevelShift, GroupView

LISTED = 5

router = resource_router("placements")


class Overview(Struct):
    groups: int
    damaged_groups: int
    groups_with_level_off: Annotated[int, Meta(description="Groups whose last level shift has not been undone.")]
    learned: int
    mean_reward: float | None
    last_learned: datetime | None
    store: Literal["ok", "degraded"]
    activity: Activity
    report: Annotated[Report | None, Meta(description="Null while many groups are first being added up.")]
    report_as_of: datetime
    standings: Standings
    busiest: list[GroupView]
    changes: list[GroupChange | GroupLevelShift]


@router.get("/placements/{name:text}/arms", **described(Standings))
async def get_arms(service: Serving, name: NameInPath, group: OptionalName = None) -> Response:
    """Who wins, for whom and why: in the whole placement, or in one of its groups."""
    inspector = service.inspector
    groups = await inspector.summaries(name) if group is None else [await inspector.summary(name, group)]
    return answer(await service.standings.read(name, groups))


@router.get("/placements/{name:text}/overview", **described(Overview))
async def get_overview(request: Request, service: Serving, name: NameInPath) -> Response:
    """A placement's totals, health, verdict and winners, and a few of its groups and changes, from one reading."""
    groups = await service.inspector.summaries(name)
    # These first, since the others may begin to add up in the background.
    busiest = await service.inspector.groups(groups, 0, LISTED)
    changes = await service.inspector.changes(groups, 0, LISTED)
    standings, report = await asyncio.gather(
        service.standings.read(name, groups),
        service.inspector.reports.for_reader(name, [group for group in groups if group.in_shadow]),
    )
    learned = sum([group.learned for group in groups])
    overview = Overview(
        groups=len(groups),
        damaged_groups=sum([bool(group.damage) for group in groups]),
        groups_with_level_off=sum([group.level_is_off for group in groups]),
        learned=learned,
        mean_reward=sum([group.reward_sum for group in groups]) / learned if learned else None,
        last_learned=datetime.fromtimestamp(max([group.updated for group in groups]), UTC) if learned else None,
        store="degraded" if service.heartbeat.trouble else "ok",
        activity=request.app.traffic.activity(service, name),
        report=None if report.is_partial else report.value,
        report_as_of=datetime.fromtimestamp(report.time, UTC),
        standings=standings,
        busiest=busiest.groups,
        changes=changes.changes,
    )
    return answer(overview)
