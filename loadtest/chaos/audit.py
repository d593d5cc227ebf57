"""Compares what callers were told with what the store holds."""

import asyncio
import json
from collections import defaultdict
from functools import partial
from typing import Any

from scipy.stats import binomtest

from denband.models.model import Model
from denband.models.registry import new_model, new_pool
from denband.serving.service import Service
from denband.serving.state import log, published
from denband.serving.state.events import late
from denband.serving.state.keys import GroupKeys, keys_named, placement_id, pool_keys
from denband.serving.state.log import Outcomes
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.learning import observations
from denband.store import codec
from denband.store.interface import Store
from denband.store.opening import with_store
from loadtest.chaos.callers import Record
from loadtest.chaos.orders import subject
from loadtest.servers.connection import Connection
from loadtest.servers.deployment import Deployment
from loadtest.servers.processes import eventually, eventually_async

MUST_BE_ZERO = (
    "lost",
    "learned twice or unasked",
    "learned but not logged",
    "mislearned rates",
    "unequal ensembles",
    "unexpected answers",
)
# A logged click rate is wrong if the true one would give it with less than this chance.
SIGNIFICANCE = 1e-6
# Outcomes may still be on their way to a pool while it is compared.
POOL_TRIES = 3
POOL_RETRY_SECONDS = 1.0

Row = dict[str, Any]


def audit(deployment: Deployment, record: Record) -> dict[str, Any]:
    settings, groups, exported = _finish(deployment, record.placement)
    # A decision that was dropped has no reward.
    rows = [row for row in exported if row["reward"] is not None]
    logged = [(row["decision_id"], row["group"], row["reward"]) for row in rows]
    sent = record.accepted | record.unconfirmed
    unsent = set(logged) - sent
    silences = {decision_id for decision_id, _, reward in unsent if reward == settings["missing_reward"]}
    repeats = len(logged) - len({decision_id for decision_id, *_ in logged})
    learned = sum(group["learned"] for group in groups)
    compare = partial(_unequal_ensembles, record.placement, [group["group"] for group in groups])
    return {
        "accepted": len(record.accepted),
        "silences learned": len(silences),
        "false zeros": {"never shown": len(silences - record.shown), "clicked": len(silences & record.clicked)},
        "learned": learned,
        "dropped": sum(group["dropped"] for group in groups),
        "change points": [
            f"{group['group']} from {each['began']}" for group in groups for each in group["change_points"]
        ],
        **record.counts,
        "lost": sorted(record.accepted - set(logged)),
        "learned twice or unasked": repeats + len(unsent) - len(silences),
        "learned but not logged": learned - len(logged),
        "mislearned rates": mislearned_rates(rows, record.rates),
        "unequal ensembles": with_store(deployment.redis_url, deployment.directory, compare),
        "unexpected answers": record.surprises[:10],
    }


def audit_events(deployment: Deployment, record: Record) -> dict[str, Any]:
    """The export merges a decision's events, so it is the groups' counts that would show one twice."""
    _, groups, rows = _finish(deployment, record.placement)
    logged = {
        (subject(row["decision_id"], arm, event), row["group"], reward)
        for row in rows
        for event, rewards in row["events"].items()
        for arm, reward in zip(row["logged"]["arms"], rewards, strict=True)
    }
    earned = {outcome for outcome in logged if outcome[2]}
    counted = [event for group in groups for event in group["events"].values()]
    repeats = len(rows) - len({row["decision_id"] for row in rows})
    sent = logged & (record.accepted | record.unconfirmed)
    too_many = max(sum(event["reported"] for event in counted) - len(sent), 0)
    surplus = sum(event["reward_sum"] for event in counted) - sum(reward for _, _, reward in earned)
    compare = partial(_unequal_ensembles, record.placement, [group["group"] for group in groups])
    return {
        "accepted": len(record.accepted),
        **record.counts,
        "lost": sorted(record.accepted - logged),
        "learned twice or unasked": repeats + too_many + len(earned - sent),
        "learned but not logged": round(surplus),
        "unequal ensembles": with_store(deployment.redis_url, deployment.directory, compare),
        "unexpected answers": record.surprises[:10],
    }


def mislearned_rates(rows: list[Row], rates: dict[str, float]) -> list[str]:
    """Dropping true silences misleads as much as learning false ones, so each arm's logged rate is tested too."""
    rewards: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        rewards[row["group"], row["logged"]["arm"]].append(row["reward"])
    return [
        f"{arm} in {group} has {logged.count(1)} clicks in {len(logged)} pages, at a true rate of {rates[arm]}"
        for (group, arm), logged in rewards.items()
        if arm in rates and binomtest(logged.count(1), len(logged), rates[arm]).pvalue < SIGNIFICANCE
    ]


def _finish(deployment: Deployment, placement: str) -> tuple[Row, list[Row], list[Row]]:
    """End a placement's waiting decisions, and let the service finish. Returns its settings, groups and export."""
    with Connection(deployment.url, timeout=120) as connection:
        settings = connection.call("PATCH", f"/placements/{placement}", {"reward_window_seconds": 0.001}).json()
        groups = eventually(lambda: _finished_groups(connection, placement), 120, poll_seconds=0.25)
        if settings["events"]:
            with_store(deployment.redis_url, deployment.directory, partial(_await_late_events, placement, groups))
            groups = _finished_groups(connection, placement)
        lines = connection.call("GET", f"/export?placement={placement}").content.splitlines()
    return settings, groups, list(map(json.loads, lines))


async def _await_late_events(placement: str, groups: list[Row], store: Store) -> None:
    """No count shows that one is on its way to the log, so this waits for the workers to have taken them all."""
    reads = [late.get_all_arrivals(keys_named(placement, group["group"])) for group in groups]

    async def none_is_left() -> bool:
        return not any([(await store.read(read))[0] for read in reads])

    await eventually_async(none_is_left, 120)
    await asyncio.sleep(POOL_RETRY_SECONDS)


def _finished_groups(connection: Connection, placement: str) -> list[dict[str, Any]]:
    groups = connection.call("GET", f"/groups?placement={placement}").json()["groups"]
    return [] if any(group["waiting"] for group in groups) else groups


async def _unequal_ensembles(placement: str, groups: list[str], store: Store) -> int:
    service = Service(store)
    unequal = sum([not await equals_undisturbed(service, placement, group) for group in groups])
    return unequal + (len(groups) > 1 and not await pool_equals_undisturbed(service, placement))


async def equals_undisturbed(service: Service, placement: str, group: str) -> bool:
    """Whether the stored state, and the published serving copy, are bit for bit those of one pass over the log."""
    settings = await service.manager.settings(placement)
    blank = new_model(settings.policy, settings.parameters, events=bool(settings.events))
    return await _equals_one_pass(service.store, keys_named(placement, group), blank)


async def pool_equals_undisturbed(service: Service, placement: str) -> bool:
    """The same for a placement's pool. It is visited first, since its last outcomes follow the groups'."""
    keys, settings = pool_keys(placement_id(placement)), await service.manager.settings(placement)
    for _ in range(POOL_TRIES):
        if await service.learner.visit(keys) and await _equals_one_pass(
            service.store, keys, new_pool(settings.parameters, events=bool(settings.events))
        ):
            return True
        await asyncio.sleep(POOL_RETRY_SECONDS)
    return False


async def _equals_one_pass(store: Store, keys: GroupKeys, undisturbed: Model) -> bool:
    replayed = Ensemble.blank("", "")
    async for record in log.records(store, keys, 0, 2**62):
        if isinstance(record.entry, Outcomes):
            undisturbed.learn(observations(undisturbed, record.settled))
        list(replayed.following(record))
    stored = await Service(store).ensembles.current(keys)
    ((member,),) = await store.read(published.get_scorer(keys))
    expected = version = member[: published.VERSION_BYTES]
    # A group that its pool alone ranks for may publish only a version, and a thin one always does.
    is_withheld = bool(replayed.backlog) or (member == version and replayed.trust.weight == 1 and not keys.is_pool)
    if not is_withheld:
        expected = published.scorer_member(version, undisturbed.scorer().state(), replayed.trust.weight)
    same_model = codec.encode(stored.own_model().state()) == codec.encode(undisturbed.state())
    return same_model and stored.trust == replayed.trust and member == expected
