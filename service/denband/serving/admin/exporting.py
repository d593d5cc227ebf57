"""Settled decisions as the rows that `denband replay` reads."""

import logging
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from denband.errors import UnreadableStateError
from denband.features.stored import to_json_values
from denband.serving import decision_ids
from denband.serving.state import log
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import keys_named
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.summaries import Summary
from denband.serving.state.waiting import key_time
from denband.store.interface import Store


async def rows(store: Store, salt: bytes, summary: Summary, since: float) -> AsyncIterator[list[dict[str, Any]]]:
    """A group's kept decisions that settled at or after `since`, in the order in which they were learned."""
    keys = keys_named(summary.placement, summary.group)
    try:
        progress = await PROGRESS.read(store, keys)
        if progress is None or summary.updated < since:
            return
        async for record in log.records(store, keys, 0, progress.log_end):
            entry = record.entry
            if isinstance(entry, Outcomes) and entry.time >= since:
                yield [_row(summary, settled, _decision_id(salt, keys.id, settled)) for settled in entry.settled]
    except UnreadableStateError as error:
        names = summary.group, summary.placement
        logging.getLogger("denband").error("An export lacks part of group %r of placement %r: %s", *names, error)


def _decision_id(salt: bytes, group: bytes, settled: Settled) -> str:
    flags = decision_ids.flags_of(settled.decision)
    return settled.decision.own_id or decision_ids.issue(salt, group, settled.key, flags)


def _row(summary: Summary, settled: Settled, decision_id: str) -> dict[str, Any]:
    decision = settled.decision
    candidates = [*zip(decision.arms, decision.features, strict=True), *(decision.others or [])]
    row: dict[str, Any] = {
        "time": datetime.fromtimestamp(key_time(settled.key), UTC),
        "placement": summary.placement,
        "group": summary.group,
        "decision_id": decision_id,
        "mode": decision.mode,
        "candidates": [{"id": arm, "features": to_json_values(features)} for arm, features in candidates],
        "context": to_json_values(decision.context),
    }
    if len(decision.arms) == 1:
        row["logged"] = {"arm": decision.arms[0], "probability": decision.probabilities[0]}
        row["reward"] = settled.rewards[0]
    else:
        row["logged"] = {"arms": decision.arms, "probabilities": decision.probabilities}
        row["rewards"] = settled.rewards
    if decision.others is None:
        row["partial"] = True
    return row
