"""Callers that send only clicks. Rates are steady and one arm is clearly best, so no change should be announced."""

import time
from collections import deque
from contextlib import closing
from queue import Empty, SimpleQueue
from random import Random
from threading import Event
from typing import NamedTuple

from loadtest.chaos.callers import Balancer, Record, beats

PLACEMENT = "clicks"
WINDOW_SECONDS = 3
SETTINGS = {"reward_window_seconds": WINDOW_SECONDS, "retention_megabytes": 10_000}
RATES = {"first": 0.1, "best": 0.6, "last": 0.1}
PAGES_A_SECOND = 30
CLICK_SECONDS = 1.0
# A click that meets a paused replica must still reach the other within the window.
TIMEOUT_SECONDS = 0.75
LAST_PAGES = 100


class Habits(NamedTuple):
    retries: bool
    own_ids: bool


GROUPS = {
    "retries": Habits(retries=True, own_ids=False),
    "retries-own-ids": Habits(retries=True, own_ids=True),
    "never-retries": Habits(retries=False, own_ids=False),
    "never-retries-own-ids": Habits(retries=False, own_ids=True),
}


class Click(NamedTuple):
    due: float
    decision_id: str
    recorded: bool


class ClickCaller:
    """One group's front end. `show_pages` and `send_clicks` run side by side."""

    def __init__(self, urls: list[str], record: Record, group: str) -> None:
        self.group = group
        self._urls, self._record, self._habits = urls, record, GROUPS[group]
        self._last_arms: deque[str] = deque(maxlen=LAST_PAGES)
        self._clicks: SimpleQueue[Click] = SimpleQueue()

    def best_share(self) -> float:
        return self._last_arms.count("best") / len(self._last_arms)

    def show_pages(self, stopping: Event) -> None:
        rng = Random(self.group)
        with closing(Balancer(self._urls, TIMEOUT_SECONDS, Random(0))) as balancer:
            for number, _ in enumerate(beats(PAGES_A_SECOND, stopping)):
                request = {"placement": PLACEMENT, "group": self.group, "candidates": list(RATES)}
                if self._habits.own_ids:
                    request["decision_id"] = f"{self.group}-{number}"
                response = balancer.attempt("/recommend", request)
                if response is None:
                    continue
                if response.status != 200:
                    raise RuntimeError(f"/recommend answered {response}")
                answer = response.json()
                self._last_arms.append(answer["arm"])
                self._record.shown.add(answer["decision_id"])
                if rng.random() < RATES[answer["arm"]]:
                    self._record.clicked.add(answer["decision_id"])
                    self._clicks.put(Click(time.monotonic() + CLICK_SECONDS, answer["decision_id"], answer["recorded"]))

    def send_clicks(self, stopping: Event) -> None:
        failed_at = 0.0
        with closing(Balancer(self._urls, TIMEOUT_SECONDS, Random(1))) as balancer:
            while click := self._next_click(stopping):
                time.sleep(max(click.due - time.monotonic(), 0))
                if click.due < failed_at:
                    # A browser would have sent it during the failure, and not afterwards.
                    self._record.counts["clicks given up"] += 1
                elif not self._send(balancer, click):
                    failed_at = time.monotonic()

    def _next_click(self, stopping: Event) -> Click | None:
        while True:
            try:
                return self._clicks.get(timeout=CLICK_SECONDS)
            except Empty:
                if stopping.is_set():
                    return None

    def _send(self, balancer: Balancer, click: Click) -> bool:
        """Whether the service answered."""
        decision_id = click.decision_id
        send = balancer.insist if self._habits.retries else balancer.attempt
        is_overdue = time.monotonic() > click.due - CLICK_SECONDS + WINDOW_SECONDS
        response = send("/feedback", {"decision_id": decision_id, "reward": 1})
        status = response.json()["status"] if response else None
        # After any other answer, an earlier attempt or a late decision may still make it count.
        # An unrecorded own id's click is held, and a second attempt is a duplicate of that, with no decision to join.
        may_be_held = self._habits.own_ids and not click.recorded
        taken = status == "accepted" or (status == "duplicate" and not may_be_held)
        (self._record.accepted if taken else self._record.unconfirmed).add((decision_id, self.group, 1.0))
        if status is None:
            self._record.counts["clicks given up"] += 1
        elif status == 410:
            self._record.counts["clicks refused as late"] += 1
            if is_overdue:
                # This caller fell behind, so the service is right to learn a zero.
                self._record.clicked.remove(decision_id)
        elif not taken and status not in (404, "held", "duplicate"):
            self._record.surprises.append(f"the click on {decision_id} was answered {response}")
        return response is not None
