"""Callers that retry as the API tells them to, and remember every reward that the service took."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from random import Random

PLACEMENT = "traffic"
# Unrecorded decisions get no reward and are dropped, and the whole log is kept for the audit.
SETTINGS = {"missing_reward": None, "reward_window_seconds": 86_400, "retention_megabytes": 10_000}
PATIENCE_SECONDS = 180


class Caller:
    """Sends each call to any of the replicas."""

    def __init__(self, replicas, seed):
        self.rng = Random(seed)
        self.failures = 0
        self._connections = [HTTPConnection("127.0.0.1", replica.port, timeout=15) for replica in replicas]

    def call(self, method, path, body=None):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            connection = self.rng.choice(self._connections)
            with suppress(OSError, HTTPException):
                connection.request(method, path, json.dumps(body).encode(), {"content-type": "application/json"})
                response = connection.getresponse()
                answer = json.loads(response.read() or "null")
                if response.status != 503:
                    return response.status, answer
            connection.close()
            self.failures += 1
            time.sleep(0.02)
        raise TimeoutError(f"no replica answered {path}")

    def close(self):
        for connection in self._connections:
            connection.close()


class Traffic:
    """A fifth of the pairs use the caller's own id, and a quarter of those send the reward first."""

    def __init__(self, replicas, pairs, *, groups=8, callers=8):
        self.replicas, self.pairs, self.groups, self._callers = replicas, pairs, groups, callers
        # By decision id, its group and reward.
        self.accepted = {}
        self.counts = Counter()
        self.surprises = []
        self._numbers = count()

    def __enter__(self):
        with self.replicas[0].http() as http:
            http.patch(f"/placements/{PLACEMENT}", json=SETTINGS).raise_for_status()
        self._pool = ThreadPoolExecutor(self._callers)
        self._running = [self._pool.submit(self._run, seed) for seed in range(self._callers)]
        return self

    def __exit__(self, *_):
        self.pairs = 0
        self._pool.shutdown()
        for each in self._running:
            each.result()

    def reach(self, pairs):
        """Wait until this many rewards have been accepted."""
        while len(self.accepted) < pairs:
            for each in self._running:
                if each.done():
                    each.result()
            if all(each.done() for each in self._running):
                return
            time.sleep(0.01)

    def advance(self, pairs):
        self.reach(len(self.accepted) + pairs)

    def _run(self, seed):
        with closing(Caller(self.replicas, seed)) as caller:
            while (number := next(self._numbers)) < self.pairs:
                self._pair(caller, number)
            self.counts["retried calls"] += caller.failures

    def _pair(self, caller, number):
        rng = Random(number)
        features = {arm: [round(rng.random(), 3) for _ in range(4)] for arm in "abc"}
        request = {
            "placement": PLACEMENT,
            "group": f"g{rng.randrange(self.groups)}",
            "candidates": [{"id": arm, "features": values} for arm, values in features.items()],
        }
        reward, kind = None, rng.random()
        if kind < 0.2:
            request["decision_id"] = f"own-{number}"
        if kind < 0.05:
            self._reward(caller, request["decision_id"], reward := rng.random(), "held")
        while True:
            status, decision = caller.call("POST", "/recommend", request)
            assert status == 200, decision
            if decision["recorded"]:
                break
            self.counts["unrecorded answers"] += 1
            time.sleep(0.02)
        decision_id = decision["decision_id"]
        if reward is None:
            # Tastes change now and then, so that ensembles have experts and change points to get wrong.
            reward = features[decision["arm"]][number // 20_000 % 4] + rng.gauss(0, 0.1)
            self._reward(caller, decision_id, reward, "accepted", wait=rng.random() < 0.01)
        if rng.random() < 0.03:
            self._reward(caller, decision_id, reward + 1, "duplicate")
        self.accepted[decision_id] = request["group"], reward

    def _reward(self, caller, decision_id, reward, expected, wait=False):
        failures = caller.failures
        path = "/feedback?wait=true" if wait else "/feedback"
        _, receipt = caller.call("POST", path, {"decision_id": decision_id, "reward": reward})
        # A call that failed may have been stored.
        allowed = {expected, "learned" if wait else expected, "duplicate" if caller.failures > failures else expected}
        if receipt["status"] not in allowed:
            self.surprises.append((decision_id, expected, receipt))
