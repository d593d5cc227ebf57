"""Times each call through each interface that has it, on a small and a large service with Redis.

Small has 5 groups and 100 items. Its pages have 10 candidates and 3 slots, and its batches 10 entries. Large has 10,000
groups and 100,000 items, with 500 candidates, 20 slots and batches of 1,000. One group has a reward for every item.
`Recommender` has as many groups and items, but at most 1,000 rewards in that group. HTTP leaves out the caller's work
on JSON, and a command includes its start. A call that takes seconds is repeated fewer times.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from random import Random
from statistics import median
from typing import Any, NamedTuple
from urllib.parse import urlencode

import click

from denband import AsyncClient, Client, Recommender
from denband.client import calls
from denband.client.calls import Call, Json
from loadtest.options import run_program
from loadtest.servers.connection import Connection
from loadtest.servers.deployment import Deployment, deployed
from loadtest.servers.processes import Replica, eventually
from loadtest.status_page import PLACEMENT, fill

INTERFACES = ("HTTP", "Client", "AsyncClient", "Recommender", "Command")
BUSY = {"placement": PLACEMENT, "group": "busy"}
WITH_EVENTS = {"placement": "orders", "group": "busy"}
EVENTS = {"click": {"weight": 1}, "order": {"weight": 0.1, "window_seconds": 86_400}}
MOST_REWARDS_IN_PROCESS = 1_000
# No further run of a call begins after this long, its preparation included.
SECONDS_A_CALL = 1
TIMEOUT_SECONDS = 600

Caller = Client | Recommender
Action = Callable[[], object]


@dataclass(frozen=True)
class Size:
    groups: int
    items: int
    candidates: int
    slots: int
    batch: int


SIZES = {"small": Size(5, 100, 10, 3, 10), "large": Size(10_000, 100_000, 500, 20, 1_000)}


class Case(NamedTuple):
    """One of `Client`'s methods, and the command that does the same."""

    name: str
    method: str
    # Prepares one run, and gives the method's arguments.
    arguments: Callable[[Caller], Json]
    command: Callable[[Json], list[object]] | None = None


class Cases:
    def __init__(self, size: Size) -> None:
        self._size, self._rng = size, Random(0)
        self._names = (f"fresh-{number}" for number in count())
        self._ids = [f"item-{number}" for number in range(size.candidates)]
        self._candidates = [{"id": arm, "features": self._features()} for arm in self._ids]
        self._slate = {"count": size.slots, "pinned": {2: self._ids[0]}, "distinct": "brand"}

    def __iter__(self) -> Iterator[Case]:
        whole, busy = lambda _: {"placement": PLACEMENT}, lambda _: BUSY
        yield Case("recommend", "recommend", lambda _: self._page())
        yield Case("recommend, registered items", "recommend", lambda _: self._page(candidates=self._ids))
        yield Case("recommend, pinned and distinct", "recommend", lambda _: self._page(**self._slate))
        yield Case("recommend, events", "recommend", lambda _: self._page(**WITH_EVENTS))
        yield Case("recommend, explain", "recommend", lambda _: self._page(explain=True))
        yield Case("feedback", "feedback", self._reward)
        yield Case("feedback, wait", "feedback", lambda caller: self._reward(caller) | {"wait": True})
        yield Case("feedback, a late event", "feedback", self._late_order)
        yield Case("feedback_many", "feedback_many", self._rewards)
        yield Case("shown, with arms", "shown", self._seen)
        yield Case("register_items", "register_items", lambda _: {"placement": "catalogue", "items": self._items()})
        yield Case("configure", "configure", lambda _: {"placement": PLACEMENT, "epsilon": self._rng.random() / 100})
        yield Case("group", "group", lambda _: {"name": "busy", "placement": PLACEMENT})
        yield Case("groups", "groups", whole)
        yield Case("groups, a search", "groups", lambda _: {"q": "UP-1", "order": "changed", "limit": 100})
        yield Case("changes", "changes", whole)
        yield Case("arms", "arms", whole)
        yield Case("arms of a group", "arms", busy)
        yield Case("overview", "overview", whole)
        yield Case("report", "report", whole, lambda _: ["report", PLACEMENT])
        yield Case("report, without groups", "report", lambda _: {"placement": PLACEMENT, "groups": False})
        yield Case("export a group", "export", busy, lambda _: ["export", "--placement", PLACEMENT, "--group", "busy"])
        yield Case("add_history", "add_history", lambda caller: self._history(caller, "past", ["busy"]))
        yield Case("retract a group's latest", "retract", self._bug, _retract_command)
        yield Case("retract an arm from all groups", "retract", self._bot, _retract_command)
        yield Case("forget a group", "forget", self._new_group)
        yield Case("forget a placement of a batch of groups", "forget_placement", self._new_placement)

    def teach(self, caller: Caller, rewards: int, **where: str) -> None:
        event = "click" if where == WITH_EVENTS else None
        for _ in range(rewards):
            page = caller.recommend(**self._page(candidates=[self._rng.choice(self._candidates)], **where))
            caller.feedback(page.decision_id, self._rng.random() < 0.1, event=event)

    def filled_recommender(self) -> Recommender:
        recommender = Recommender(seed=0)
        for first in range(0, self._size.items, self._size.batch):
            recommender.register_items(PLACEMENT, self._items(first))
        self.teach(recommender, min(self._size.items, MOST_REWARDS_IN_PROCESS))
        for number in range(self._size.groups):
            self.teach(recommender, 1, group=f"group-{number}")
        return recommender

    def _features(self) -> Json:
        rng = self._rng
        kinds = {"brand": f"brand-{rng.randrange(20)}", "category": f"category-{rng.randrange(8)}"}
        return kinds | {"price": rng.randrange(200), "rating": round(5 * rng.random(), 1)}

    def _items(self, first: int = 0) -> Json:
        return {f"item-{first + number}": self._features() for number in range(self._size.batch)}

    def _page(self, **fields: Any) -> Json:
        """Deferred, so that those left unanswered hold nothing up."""
        context = {"device": self._rng.choice(["phone", "desktop"])}
        return BUSY | {"candidates": self._candidates, "context": context, "deferred": True} | fields

    def _reward(self, caller: Caller, **fields: Any) -> Json:
        return {"decision_id": caller.recommend(**self._page(**fields)).decision_id, "reward": 1}

    def _rewards(self, caller: Caller) -> Json:
        rewards = [self._reward(caller, candidates=self._ids[:2], group="group-0") for _ in range(self._size.batch)]
        return {"outcomes": rewards}

    def _late_order(self, caller: Caller) -> Json:
        reward = self._reward(caller, **WITH_EVENTS)
        caller.feedback(**reward, event="click", wait=True)
        return reward | {"event": "order"}

    def _seen(self, caller: Caller) -> Json:
        page = caller.recommend(**self._page(group="group-1", **self._slate))
        return {"decision_id": page.decision_id, "arms": page.arms[:-1]}

    def _history(self, client: Client, placement: str, groups: list[str]) -> Json:
        _await_learning(client, placement)
        decisions = [
            {"group": groups[turn % len(groups)], "candidates": [arm], "rewards": [int(self._rng.random() < 0.1)]}
            for turn, arm in enumerate(self._rng.choices(self._candidates, k=self._size.batch))
        ]
        return {"placement": placement, "decisions": decisions}

    def _bug(self, client: Client) -> Json:
        since = datetime.now(UTC).isoformat()
        client.feedback(**self._reward(client), wait=True)
        return {"placement": PLACEMENT, "groups": ["busy"], "since": since}

    def _bot(self, client: Client) -> Json:
        arms = [next(self._names)]
        client.feedback(**self._reward(client, candidates=arms), wait=True)
        return {"placement": PLACEMENT, "arms": arms}

    def _new_group(self, client: Client) -> Json:
        client.feedback(**self._reward(client, group=(name := next(self._names))), wait=True)
        return {"name": name, "placement": PLACEMENT}

    def _new_placement(self, client: Client) -> Json:
        placement = next(self._names)
        client.register_items(placement, self._items())
        client.add_history(**self._history(client, placement, list(map(str, range(self._size.batch)))))
        _await_learning(client, placement)
        return {"placement": placement}


def _retract_command(arguments: Json) -> list[object]:
    if "arms" in arguments:
        return ["retract", PLACEMENT, "--arm", *arguments["arms"]]
    return ["retract", PLACEMENT, "--group", *arguments["groups"], "--since", arguments["since"]]


def _await_learning(client: Client, placement: str) -> None:
    eventually(lambda: not any(group["waiting"] for group in client.groups(placement)["groups"]), 120, 0.2)


def _run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "denband", *map(str, arguments)], check=True, capture_output=True)


def _cpu_seconds(process_ids: list[int]) -> float:
    """Of this process, of its children that have ended, and of the servers."""
    # Linux's ids for other processes' CPU clocks, which are finer than the times in /proc.
    servers = sum(time.clock_gettime(~process_id << 3 | 2) for process_id in process_ids)
    return servers + time.process_time() + os.times().children_user + os.times().children_system


class Bench:
    """A service and a `Recommender` that have been filled to a size."""

    def __init__(self, stack: ExitStack, size: Size, runs: int, cpu: bool) -> None:
        self._service: Deployment = stack.enter_context(deployed("redis"))
        self._runs, self._cases, url = runs, Cases(size), self._service.url
        self._clock = partial(_cpu_seconds, self._service.process_ids()) if cpu else time.perf_counter
        timeouts = {"timeout": TIMEOUT_SECONDS, "other_timeout": TIMEOUT_SECONDS}
        self._http = stack.enter_context(Connection(url, TIMEOUT_SECONDS))
        self._client = stack.enter_context(Client(url, **timeouts))
        self._loop, self._async_client = stack.enter_context(asyncio.Runner()), AsyncClient(url, **timeouts)
        stack.callback(lambda: self._loop.run(self._async_client.aclose()))
        self._recommender = self._cases.filled_recommender()
        for caller in self._client, self._recommender:
            caller.configure(WITH_EVENTS["placement"], events=EVENTS)
            self._cases.teach(caller, size.batch, **WITH_EVENTS)
        fill(self._service, size.groups, size.items)

    def rows(self) -> Iterator[tuple[str, dict[str, float]]]:
        """Each call's milliseconds, by interface."""
        for case in self._cases:
            yield case.name, {name: self._median(prepare) for name, prepare in self._interfaces(case)}
        for path in "/metrics", "/openapi.json":
            yield f"GET {path}", {"HTTP": self._repeated(partial(self._http.call, "GET", path))}
        folder, redis_url = self._service.directory, self._service.redis_url
        with (folder / "log").open("wb") as log:
            log.writelines(self._client.export(**BUSY))
        commands = {
            "replay that export": ["replay", folder / "log", "--json"],
            "backup": ["backup", folder / "backup", "--redis-url", redis_url],
            "restore to SQLite": ["restore", folder / "backup", "--data-dir", folder / "restored", "--replace"],
            "--help": ["--help"],
        }
        for name, arguments in commands.items():
            yield name, {"Command": self._repeated(partial(_run_command, *arguments))}
        yield "serve, until ready", {"Command": self._repeated(lambda: Replica(folder, redis_url).start().stop())}

    def _interfaces(self, case: Case) -> Iterator[tuple[str, Callable[[], Action]]]:
        """For each interface that has the call, what prepares one run of it."""
        arguments = partial(case.arguments, self._client)
        yield "HTTP", lambda: self._request(case.method, arguments())
        yield "Client", lambda: partial(self._call, self._client, case.method, arguments())
        yield "AsyncClient", lambda: partial(self._loop.run, self._awaited_call(case.method, arguments()))
        if hasattr(recommender := self._recommender, case.method):
            yield "Recommender", lambda: partial(self._call, recommender, case.method, case.arguments(recommender))
        if command := case.command:
            yield "Command", lambda: partial(_run_command, *command(arguments()), "--url", self._service.url)

    def _request(self, method: str, arguments: Json) -> Action:
        is_export = method == "export"
        call = Call("GET", "/export", bytes, query=arguments) if is_export else getattr(calls, method)(**arguments)
        body = None if call.body is None else call.content()
        return partial(self._http.call, call.method, f"{call.path}?{urlencode(call.query)}", body)

    @staticmethod
    def _call(caller: Caller, method: str, arguments: Json) -> object:
        answer = getattr(caller, method)(**arguments)
        return list(answer) if method == "export" else answer

    async def _awaited_call(self, method: str, arguments: Json) -> object:
        answer = getattr(self._async_client, method)(**arguments)
        return [piece async for piece in answer] if method == "export" else await answer

    def _repeated(self, action: Action) -> float:
        return self._median(lambda: action)

    def _median(self, prepare: Callable[[], Action]) -> float:
        seconds, deadline = [], time.monotonic() + SECONDS_A_CALL
        while not seconds or (len(seconds) < self._runs and time.monotonic() < deadline):
            action, began = prepare(), self._clock()
            action()
            seconds.append(self._clock() - began)
        return 1_000 * median(seconds)


def _shown(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.Choice(list(SIZES)))
@click.option("--runs", type=click.IntRange(1, 100), default=5, help="Each figure is the median of up to this many.")
@click.option("--cpu", is_flag=True, help="Give the CPU time of the caller, the service and Redis together.")
def main(sizes: tuple[str, ...], runs: int, cpu: bool) -> None:
    table: dict[str, list[dict[str, float]]] = {}
    for size in sizes or SIZES:
        with ExitStack() as stack:
            for name, times in Bench(stack, SIZES[size], runs, cpu).rows():
                click.echo(f"{size}, {name}: {' '.join(map(_shown, times.values()))}", err=True)
                table.setdefault(name, []).append(times)
    click.echo(f"| Milliseconds: {' / '.join(sizes or SIZES)} | {' | '.join(INTERFACES)} |")
    click.echo(f"|---|{'--:|' * len(INTERFACES)}")
    for name, by_size in table.items():
        cells = (" / ".join(_shown(times[each]) for times in by_size if each in times) for each in INTERFACES)
        click.echo(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_program(main)
