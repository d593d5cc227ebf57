"""Compares what callers were told with what the store holds."""

from collections import Counter

from denband.models.registry import new_model
from denband.serving.admin import exporting
from denband.serving.service import Service
from denband.serving.state import log
from denband.serving.state.keys import keys_named
from denband.serving.state.records import VERSION_BYTES
from denband.serving.train.ensemble import teach
from denband.store import codec
from denband.store import operations as op
from denband.store.opening import with_store
from loadtest.chaos.traffic import PLACEMENT
from loadtest.servers.processes import eventually

FAULTLESS = {"lost": 0, "learned twice or unasked": 0, "unequal ensembles": 0, "unexpected answers": 0}


def audit(traffic, redis_url, directory):
    """Ends the waiting decisions, lets the service finish, and counts."""
    with traffic.replicas[0].http() as http:
        http.patch(f"/placements/{PLACEMENT}", json={"reward_window_seconds": 0.001}).raise_for_status()

        def finished():
            groups = http.get("/groups", params={"placement": PLACEMENT}).json().get("groups")
            return groups and not any(group["waiting"] for group in groups) and groups

        groups = eventually(finished, 120)
    logged, unequal = with_store(redis_url, directory, _examine)
    accepted = Counter((decision_id, *rest) for decision_id, rest in traffic.accepted.items())
    return {
        "accepted": accepted.total(),
        "learned": sum(group["learned"] for group in groups),
        "change points": sum(len(group["change_points"]) for group in groups),
        "lost": (accepted - logged).total(),
        "learned twice or unasked": (logged - accepted).total(),
        "unequal ensembles": unequal,
        "unexpected answers": len(traffic.surprises),
    }


def is_faultless(result):
    return result["accepted"] == result["learned"] and FAULTLESS.items() <= result.items()


async def _examine(store):
    service = Service(store)
    await service.placements.sync()
    logged, unequal = Counter(), 0
    for summary in await service.inspector.summaries(PLACEMENT):
        async for rows in exporting.rows(store, service.placements.salt, summary, 0):
            logged.update((row["decision_id"], row["group"], row["reward"]) for row in rows)
        unequal += not await equals_undisturbed(service, PLACEMENT, summary.group)
    return logged, unequal


async def equals_undisturbed(service, placement, group):
    """Whether the stored state, and the published serving copy, are bit for bit those of one pass over the log."""
    keys, settings = keys_named(placement, group), await service.settings(placement)
    undisturbed = new_model(settings.policy, settings.parameters)
    async for _, _, entry in log.entries(service.store, keys, 0, 2**62):
        teach(undisturbed, entry)
    stored = (await Service(service.store).learner.ensemble(keys)).model
    ((published,),) = await service.store.read(op.members(keys.scorer))
    expected = codec.encode(undisturbed.state()), codec.encode(undisturbed.scorer().state())
    return (codec.encode(stored.state()), published[VERSION_BYTES:]) == expected
