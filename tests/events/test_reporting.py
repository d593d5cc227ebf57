"""The report, the export and the arms' counts are as if each late event had come with its decision."""

import json
from random import Random

import pytest
from msgspec import convert, to_builtins

from denband.errors import InvalidInputError
from denband.evaluation import warm_start
from denband.evaluation.replay import replay
from denband.logs.log import Log
from denband.policies.registry import DEFAULT_POLICY
from denband.serving.requests import History
from tests.support.events import EVENTS
from tests.support.inprocess import KEYS, PLACEMENT

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def flattened(value, path=""):
    if not isinstance(value, dict):
        return {path: value}
    return {name: leaf for key, inner in value.items() for name, leaf in flattened(inner, f"{path}.{key}").items()}


async def test_late_events_give_the_report_that_early_ones_do(worker):
    await worker.configure(events=EVENTS | {"refund": {"weight": 0, "window_seconds": 86_400}}, sharing=False)
    for group in ("early", "late"):
        rng, outcomes = Random(0), []
        worker.decider._rng.seed(0)
        for _ in range(60):
            arms = rng.sample("abc", 2)
            logged = {"arms": arms, "probabilities": [1 / 3, 1 / 3]}
            page = await worker.recommend(list("abc"), group=group, logged=logged)
            outcomes += [
                (page, event, rng.random(), arm) for arm in arms for event in ("order", "refund") if rng.random() < 0.3
            ]
        if group == "late":
            await worker.settle(group)
        for number, outcome in enumerate(outcomes):
            await worker.send(*outcome)
            if group == "late" and number % 7 == 0:
                await worker.learn(group)
        await worker.settle(group)

    report = await worker.inspector.report(await worker.inspector.summaries(PLACEMENT), by_group=True)
    assert report.events.keys() == {"click", "order", "refund"}
    assert report.events["refund"].decisions == 120
    early, late = (flattened(to_builtins(report.groups[group])) for group in ("early", "late"))
    assert late[".events.refund.logged.value"] > 0
    assert late[".logged.value"] == pytest.approx(0.5 * late[".events.order.logged.value"])
    assert late == pytest.approx(early)


async def test_an_export_has_each_decision_once_with_all_its_events(worker):
    await worker.configure(keep_candidates=True)
    page, slate = await worker.recommend(["a", "b"]), await worker.recommend(["a", "b"], count=2)
    await worker.send(page, "click")
    await worker.settle()
    settled_by = (await worker.ensembles.current(KEYS)).summary.updated + 1e-6
    for arm, reward in zip(slate.arms, (30, 10), strict=True):
        await worker.send(slate, "order", reward, arm)
        await worker.learn()

    first, second = await worker.exported()
    assert (first["reward"], first["events"]) == (1, {"click": 1, "order": 0})
    assert (second["rewards"], second["events"]) == ([15, 5], {"click": [0, 0], "order": [30, 10]})
    assert "partial" not in second
    (revision,) = await worker.exported(since=settled_by)
    assert revision == second | {"revised": True, "partial": True}
    arms = (await worker.ensembles.current(KEYS)).arms
    assert (arms.shown, arms.reward_sum, arms.square_sum) == (3, 21, 251)


async def test_replay_reads_exports_back_and_joins_revisions_to_their_rows(worker, tmp_path):
    await worker.configure(keep_candidates=True, epsilon=1)
    pages = [await worker.recommend(["a", "b"]) for _ in range(40)]
    await worker.settle()
    before = await worker.exported()
    settled_by = (await worker.ensembles.current(KEYS)).summary.updated + 1e-6
    for page in pages[:10]:
        await worker.send(page, "order", 8)
    await worker.learn()

    reports = []
    for rows in (await worker.exported(), before + await worker.exported(since=settled_by)):
        (path := tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, rows)))
        replayed = replay(Log(path), {"auto": (DEFAULT_POLICY, {})})
        assert replayed.decisions == 40
        assert not any("not used" in note for note in replayed.notes)
        reports.append(replayed.policies["auto"])
    assert reports[0] == reports[1]
    assert (reports[0].logged.value, reports[0].events["order"].logged.value) == pytest.approx((1, 2))
    ((first, *_),) = warm_start.history(Log(path))
    assert first["events"] == {"click": [0], "order": [8]}


async def test_history_teaches_each_event(worker):
    def history(*decisions):
        return convert({"decisions": decisions}, History)

    with pytest.raises(InvalidInputError, match=r"decisions\[0\].events: 'basket'.*'click', 'order'"):
        await worker.importer.add(PLACEMENT, history({"candidates": ["a"], "events": {"basket": [1]}}))
    with pytest.raises(InvalidInputError, match="rewards: is required"):
        await worker.importer.add(PLACEMENT, history({"candidates": ["a"]}))
    clicked = {"candidates": ["a"], "events": {"click": [1], "order": [0]}}
    ordered = {"candidates": ["b"], "events": {"click": [0], "order": [40]}}
    await worker.importer.add(PLACEMENT, history(*[clicked, ordered] * 50))
    assert (await worker.learn()).events["order"].mean_reward == 20
    assert await worker.means(candidates=["a", "b"]) == pytest.approx({"a": 1, "b": 20}, abs=2.5)
