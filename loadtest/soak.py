"""Runs traffic whose groups, arms and features keep changing, and checks that memory levels off and no key is left."""

import json
import time
from contextlib import closing
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import click
import psutil

from denband.serving.state.keys import AGENDAS
from loadtest.chaos.traffic import Caller
from loadtest.servers.processes import RedisServer, Replica, eventually

SETTINGS = {"reward_window_seconds": 5, "retention_megabytes": 0.1}
LIVE_GROUPS = 40
PAIRS_PER_NEW_GROUP = 100
SAMPLES = 40
# The last quarter's memory may be this much above the third's.
TOLERANCE = 1.05
# One of each, however long the service runs.
FIXED_KEYS = {b"registry", b"registry-stamp", b"workers", b"metrics-roster", b"metrics-reports"}


def pair(caller: Caller, number: int) -> None:
    rng, newest = caller.rng, number // PAIRS_PER_NEW_GROUP
    if number % PAIRS_PER_NEW_GROUP == 0:
        caller.call("DELETE", f"/groups/passing-{newest - LIVE_GROUPS}")
    arms = [number // 20 + step for step in rng.sample(range(30), 6)]
    request: dict[str, Any] = {
        "group": "lasting"
        if rng.random() < 0.3
        else f"passing-{rng.randint(max(newest - LIVE_GROUPS + 1, 0), newest)}",
        "candidates": [
            {"id": f"arm-{arm}", "features": {"brand": f"brand-{arm // 5}", f"trait-{arm // 50}": arm % 7}}
            for arm in arms
        ],
        "context": {"campaign": f"campaign-{number // 500}"},
        "deferred": rng.random() < 0.05,
    }
    if rng.random() < 0.2:
        request["decision_id"] = f"own-{number}"
    if rng.random() < 0.1:
        request["logged"] = {"arm": f"arm-{arms[0]}", "probability": 1 / len(arms)}
    status, decision = caller.call("POST", "/recommend", request)
    if status != 200:
        raise click.ClickException(f"/recommend answered {decision}")
    if rng.random() < 0.7:
        # Some rewards are for decisions that never come.
        decision_id = decision["decision_id"] if rng.random() < 0.98 else f"never-{number}"
        caller.call("POST", "/feedback", {"decision_id": decision_id, "reward": int(rng.random() < 0.3)})


def keys_left(caller: Caller, redis: RedisServer) -> list[str]:
    """The keys that neither expire nor are fixed in number, once every group has been forgotten."""
    for group in caller.call("GET", "/groups")[1]["groups"]:
        caller.call("DELETE", f"/groups/{group['group']}")
    with redis.client() as client:
        eventually(lambda: not client.exists(*AGENDAS), 60)
        lasting = [key for key in client.scan_iter() if client.pttl(key) == -1]
    return [key.decode() for key in lasting if key.rpartition(b":")[2] not in FIXED_KEYS]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(0.1), default=20.0)
@click.option("--rate", type=click.IntRange(1), default=80, help="Decisions a second.")
def main(minutes: float, rate: int) -> None:
    megabytes: dict[str, list[float]] = {"worker": [], "redis": []}
    with (
        TemporaryDirectory() as directory,
        RedisServer(Path(directory)) as redis,
        Replica(Path(directory), redis.url) as replica,
        closing(Caller([replica], seed=0)) as caller,
    ):
        caller.call("PATCH", "/placements/default", SETTINGS)
        began, number = time.monotonic(), 0
        for sample in range(1, SAMPLES + 1):
            while time.monotonic() - began < 60 * minutes * sample / SAMPLES:
                pair(caller, number)
                number += 1
                time.sleep(max(began + number / rate - time.monotonic(), 0))
            megabytes["worker"].append(psutil.Process(replica.process.pid).memory_info().rss / 2**20)
            megabytes["redis"].append(redis.call("INFO")["used_memory"] / 2**20)
        left = keys_left(caller, redis)
    size = SAMPLES // 4
    quarters = {
        name: [round(mean(values[start : start + size]), 1) for start in range(0, SAMPLES, size)]
        for name, values in megabytes.items()
    }
    groups = number // PAIRS_PER_NEW_GROUP
    click.echo(json.dumps({"decisions": number, "groups": groups, "megabytes by quarter": quarters, "keys left": left}))
    if left or any(last > TOLERANCE * third for *_, third, last in quarters.values()):
        raise click.ClickException("something grows without a bound")


if __name__ == "__main__":
    main()
