"""A worker's use cases called directly, so that a test decides when each step happens."""

import asyncio

from msgspec import json

from denband.serving.admin import exporting
from denband.serving.requests import Recommend
from denband.serving.service import Service
from denband.serving.state.keys import keys_named
from tests.support.shop import TWO

PLACEMENT = "home"
KEYS = keys_named(PLACEMENT, "default")


class Worker(Service):
    async def recommend(self, candidates=TWO, **fields):
        body = json.encode({"placement": PLACEMENT, "candidates": candidates, **fields})
        return await self.decider.recommend(json.decode(body, type=Recommend))

    async def reward(self, decision, reward):
        decision_id = decision if isinstance(decision, str) else decision.decision_id
        return (await self.rewarder.attach(decision_id, None, reward)).receipt.status

    async def answer(self, rewards, **fields):
        """Make a decision for each reward and report it, without learning."""
        decisions = await asyncio.gather(*(self.recommend(**fields) for _ in rewards))
        assert set(await asyncio.gather(*map(self.reward, decisions, rewards))) == {"accepted"}

    async def learn(self, group="default", placement=PLACEMENT):
        while (await self.learner.visit(keys_named(placement, group))).due == 0:
            pass
        return await self.inspector.group(placement, group)

    async def teach(self, rewards, group="default", **fields):
        await self.answer(rewards, group=group, **fields)
        return await self.learn(group)

    async def exported(self, since=0.0):
        lines = exporting.lines(self.store, self.placements.salt, await self.inspector.summaries(), since)
        return json.Decoder().decode_lines(b"".join([part async for part in lines]))


class Intercepted:
    """A store that awaits `before(operations)` ahead of each transaction."""

    def __init__(self, store, before):
        self._store, self._before = store, before
        self.scan = store.scan

    @property
    def full(self):
        return self._store.full

    async def run(self, operations, **how):
        await self._before(operations)
        return await self._store.run(operations, **how)

    def read(self, *operations, urgent=False):
        return self.run(operations, urgent=urgent)


def once_before(store, code, key, action):
    """A store that awaits `action()` just before its first transaction with this operation."""
    pending = [action]

    async def before(operations):
        if pending and any(operation[:2] == (code, key) for operation in operations):
            await pending.pop()()

    return Intercepted(store, before)
