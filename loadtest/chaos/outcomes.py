"""Callers that report every outcome, and retry until it is taken."""

import time
from collections.abc import Iterator
from contextlib import closing
from random import Random
from threading import Event
from typing import Any

from loadtest.chaos.callers import RETRY_SECONDS, Balancer, Record, beats

PLACEMENT = "outcomes"
# Unrecorded decisions get no reward and are dropped, and the whole log is kept for the audit.
SETTINGS = {"missing_reward": None, "reward_window_seconds": 86_400, "retention_megabytes": 10_000}
GROUPS = 8
FEATURES = 4
# Tastes change after this many pairs, so that ensembles have experts and change points to get wrong.
SEASON = 10_000
TIMEOUT_SECONDS = 15


class OutcomeCaller:
    """A fifth of the pairs use the caller's own id, and a quarter of those send the reward first."""

    def __init__(self, urls: list[str], record: Record, numbers: Iterator[int], rate: float, failovers: bool) -> None:
        self._balancer = Balancer(urls, TIMEOUT_SECONDS, Random(next(numbers)))
        self._record, self._numbers, self._rate, self._failovers = record, numbers, rate, failovers

    def run(self, stopping: Event) -> None:
        with closing(self._balancer):
            for _ in beats(self._rate, stopping):
                self._pair(next(self._numbers))
        self._record.counts["retried calls"] += self._balancer.failures

    def _pair(self, number: int) -> None:
        rng = Random(number)
        features = {arm: [round(rng.random(), 3) for _ in range(FEATURES)] for arm in "abc"}
        candidates = [{"id": arm, "features": values} for arm, values in features.items()]
        group, kind = f"g{rng.randrange(GROUPS)}", rng.random()
        request = {"placement": PLACEMENT, "group": group, "candidates": candidates}
        if kind < 0.2:
            request["decision_id"] = f"own-{number}"
        if kind < 0.05:
            reward = rng.random()
            self._reward(request["decision_id"], reward, {"held"})
            decision_id, taken = self._recorded(request)["decision_id"], True
        else:
            answer = self._recorded(request)
            decision_id = answer["decision_id"]
            reward = features[answer["arm"]][number // SEASON % FEATURES] + rng.gauss(0, 0.1)
            taken = self._first_reward(decision_id, reward, wait=rng.random() < 0.01)
        (self._record.accepted if taken else self._record.unconfirmed).add((decision_id, group, reward))
        if taken and rng.random() < 0.03:
            self._reward(decision_id, reward + 1, {"duplicate"})

    def _recorded(self, request: dict[str, Any]) -> dict[str, Any]:
        while True:
            response = self._balancer.insist("/recommend", request)
            if response.status != 200:
                raise RuntimeError(f"/recommend answered {response}")
            if response.json()["recorded"]:
                return response.json()
            self._record.counts["unrecorded pages"] += 1
            time.sleep(RETRY_SECONDS)

    def _first_reward(self, decision_id: str, reward: float, wait: bool) -> bool:
        """Whether it was taken. A page does not wait for replicas, so a failover may have lost its decision."""
        unknown = {404, "held"} if self._failovers else set()
        status = self._reward(decision_id, reward, {"accepted", "learned", *unknown}, wait)
        if status in unknown:
            self._record.counts["decisions lost in a failover"] += 1
        return status in ("accepted", "learned", "duplicate")

    def _reward(self, decision_id: str, reward: float, expected: set[str | int], wait: bool = False) -> str | int:
        """The receipt's status, or the HTTP status of a refusal."""
        failures = self._balancer.failures
        path = "/feedback?wait=true" if wait else "/feedback"
        receipt = self._balancer.insist(path, {"decision_id": decision_id, "reward": reward}).json()
        # A call that failed may have been stored.
        repeated = receipt["status"] == "duplicate" and self._balancer.failures > failures
        if receipt["status"] not in expected and not repeated:
            self._record.surprises.append(f"the reward for {decision_id} was answered {receipt}")
        return receipt["status"]
