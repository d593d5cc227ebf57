"""What a team would build instead: FastAPI around Vowpal Wabbit, with one model for each group.

With PEER_REDIS_URL set, decisions wait for their rewards in Redis; otherwise in a dict, and nothing is stored.
"""

import json
import os
import random
from collections.abc import Iterator
from functools import cache
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from redis.asyncio import Redis
from vowpalwabbit import Workspace

WINDOW_SECONDS = 600

app = FastAPI()
redis = Redis.from_url(url) if (url := os.environ.get("PEER_REDIS_URL")) else None
waiting: dict[str, Any] = {}


class Candidate(BaseModel):
    id: str
    features: list[float] | dict[str, Any]


class Recommend(BaseModel):
    placement: str
    group: str
    candidates: list[Candidate]
    context: dict[str, Any] | None = None


class Recommendation(BaseModel):
    decision_id: str
    arm: str
    probability: float


class Feedback(BaseModel):
    decision_id: str
    reward: float


@cache
def model(group: str, crossed: bool) -> Workspace:
    return Workspace("--cb_explore_adf --quiet" + " -q ca" * crossed)


def terms(features: dict[str, Any]) -> Iterator[str]:
    for name, value in features.items():
        if isinstance(value, list):
            yield from (f"{name}={tag}" for tag in value)
        else:
            yield f"{name}={value}" if isinstance(value, str | bool) else f"{name}:{value}"


def action(candidate: Candidate) -> str:
    if isinstance(candidate.features, list):
        return "|a " + " ".join([f"{index}:{value}" for index, value in enumerate(candidate.features)])
    return f"|a id={candidate.id} " + " ".join(terms(candidate.features))


@app.post("/recommend")
async def recommend(request: Recommend) -> Recommendation:
    shared = ["shared |c " + " ".join(terms(request.context))] if request.context else []
    actions = [action(candidate) for candidate in request.candidates]
    probabilities = model(request.group, bool(shared)).predict(shared + actions)
    (chosen,) = random.choices(range(len(actions)), probabilities)
    # The formatted text is kept, so that learning does not format it again.
    decision_id, decision = uuid4().hex, (request.group, shared, actions, chosen, probabilities[chosen])
    if redis:
        await redis.set(decision_id, json.dumps(decision), ex=WINDOW_SECONDS)
    else:
        waiting[decision_id] = decision
    return Recommendation(decision_id=decision_id, arm=request.candidates[chosen].id, probability=probabilities[chosen])


@app.post("/feedback", status_code=202)
async def feedback(outcome: Feedback) -> dict[str, str]:
    if redis:
        decision = json.loads(await redis.getdel(outcome.decision_id) or "null")
    else:
        decision = waiting.pop(outcome.decision_id, None)
    if decision is None:
        raise HTTPException(404)
    group, shared, actions, chosen, probability = decision
    actions[chosen] = f"0:{-outcome.reward}:{probability} {actions[chosen]}"
    model(group, bool(shared)).learn(shared + actions)
    return {"status": "accepted"}
