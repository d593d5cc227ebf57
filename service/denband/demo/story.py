"""Sends the shop's traffic, and tells what happens. The service is never told of a shift."""

import time
from collections.abc import Iterator
from random import Random
from typing import Any, Literal

from msgspec import Struct

from denband.client import Client
from denband.demo import shop
from denband.errors import UnavailableError

PLACEMENT = "demo-shop"
# The other shoppers stay with the existing ranker, which is what the shadow report needs.
ROLLOUT = 0.5
REWARD_WINDOW_SECONDS = 30
VISITS_A_TURN = 5
POLL_SECONDS = 0.5

Kind = Literal["shift", "change", "reuse", "verdict", "outage"]


class Announcement(Struct):
    seconds: float
    kind: Kind
    group: str | None
    text: str


class Story:
    def __init__(self, client: Client, seed: int) -> None:
        self._client, self._rng = client, Random(seed)
        self._crowds = shop.crowds()
        client.configure(PLACEMENT, rollout=ROLLOUT, reward_window_seconds=REWARD_WINDOW_SECONDS)
        # An earlier run's changes are not news.
        self._announced = {group: change["detected_at"] for group, change in self._change_points()}
        self._began = time.monotonic()
        self.decisions = 0
        # As last seen.
        self.report: dict[str, Any] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self, rate: float, seconds: float) -> Iterator[Announcement]:
        """At most `rate` decisions a second. It waits out a service that stops answering."""
        next_poll, reachable = POLL_SECONDS, True
        while self.seconds < seconds:
            began = self.seconds
            try:
                yield from self._turn()
                if began >= next_poll:
                    yield from self._poll()
                    next_poll = began + POLL_SECONDS
                reachable = True
            except UnavailableError as error:
                if reachable:
                    yield self._announce("outage", None, str(error))
                reachable = False
            due = began + VISITS_A_TURN * len(self._crowds) / rate
            time.sleep(max(min(due, seconds) - self.seconds, 0))

    def _turn(self) -> Iterator[Announcement]:
        rng, outcomes = self._rng, []
        for crowd in self._crowds * VISITS_A_TURN:
            answer = self._client.recommend(
                shop.PRODUCTS,
                placement=PLACEMENT,
                group=crowd.name,
                logged=shop.existing_ranker(rng),
                user=rng.randrange(shop.SHOPPERS),
            )
            if answer.mode == "fallback":
                raise UnavailableError("the service does not answer; the shop keeps trying")
            before = crowd.taste
            clicked = crowd.visit(answer.arm, rng)
            if answer.recorded:
                outcomes.append({"decision_id": answer.decision_id, "reward": clicked})
            self.decisions += 1
            if crowd.taste != before:
                yield self._announce("shift", crowd.name, f"shoppers turn from {before} to {crowd.taste}")
        self._client.feedback_many(outcomes)

    def _poll(self) -> Iterator[Announcement]:
        for group, change in self._change_points():
            if change["detected_at"] > self._announced.get(group, 0):
                self._announced[group] = change["detected_at"]
                yield self._announce("reuse" if change["reused"] else "change", group, _describe(change))
        before = self.report.get("verdict", "undecided")
        self.report = self._client.report(PLACEMENT)
        if self.report["verdict"] != before:
            yield self._announce("verdict", None, f"{self.report['verdict']}. {self.report['reason']}")

    def _change_points(self) -> list[tuple[str, dict[str, Any]]]:
        groups = self._client.groups(PLACEMENT)["groups"]
        return [(group["group"], change) for group in groups for change in group["change_points"]]

    def _announce(self, kind: Kind, group: str | None, text: str) -> Announcement:
        return Announcement(round(self.seconds, 1), kind, group, text)


def _describe(change: dict[str, Any]) -> str:
    expert = f"expert {change['expert']} is back" if change["reused"] else f"new expert {change['expert']} takes over"
    moved = ", ".join(f"{each['feature']} {each['shift']:+.2f}" for each in change["features"][:2])
    return f"{expert} ({moved})" if moved else expert
