import pytest

from denband import limits
from tests.support.shop import Shop

JSON = {"content-type": "application/json"}

RECOMMEND = [
    ('"candidates": [', 400, "body", "not valid JSON"),
    ('"candidates": ["a"], "grop": "x"', 422, "grop", "unknown field"),
    ('"candidates": [{"id": "a", "feature": [1]}]', 422, "candidates[0].feature", "unknown field"),
    ('"group": "g"', 422, "candidates", "required"),
    ('"candidates": []', 422, "candidates", "length"),
    ('"candidates": ["a", "b", "a"]', 422, "candidates[2].id", "repeats"),
    ('"candidates": [{"id": "a", "features": [1, NaN]}]', 422, "candidates[0].features[1]", "finite"),
    ('"candidates": ["a"], "context": {"age": -Infinity}', 422, "context.age", "finite"),
    ('"candidates": [{"id": "a", "features": [1e300]}]', 422, "candidates[0].features[0]", ""),
    ('"candidates": [{"id": "a", "features": [1e999]}]', 422, "candidates[0].features", ""),
    ('"candidates": [{"id": "a", "features": "tall"}]', 422, "candidates[0].features", ""),
    (
        '"candidates": [{"id": "a", "features": [1]}, {"id": "b", "features": [1, 2]}]',
        422,
        "candidates[1].features",
        "2",
    ),
    ('"candidates": ["a"], "count": 0', 422, "count", ">= 1"),
    ('"candidates": ["a"], "group": ""', 422, "group", "length"),
    ('"candidates": ["a"], "group": "%s"' % ("g" * 257), 422, "group", "256"),
    ('"candidates": ["a"], "group": "\\ud800"', 400, "body", "not valid JSON"),
    ('"candidates": ["a"], "decision_id": "dnb_mine"', 422, "decision_id", "own"),
    ('"candidates": ["a"], "logged": {"arm": "z"}', 422, "logged.arm", "not among"),
    ('"candidates": ["a"], "logged": {"arm": "a", "probability": 0}', 422, "logged.probability", "> 0"),
    ('"candidates": ["a"], "context": %s' % ('{"a":' * 20 + "1" + "}" * 20), 422, "context", ""),
    ('"candidates": ["a"], "context": {"a": %s}' % ("[" * 100_000 + "]" * 100_000), 422, "body", "nested"),
]


def assert_problem(response, status, field, cause=""):
    problem = response.json()
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), problem
    assert problem["status"] == status
    assert problem.get("field", "").startswith(field)
    assert cause in problem["detail"]


@pytest.mark.parametrize(("fields", "status", "field", "cause"), RECOMMEND, ids=lambda value: str(value)[:60])
def test_a_bad_request_is_named_and_changes_nothing(http, placement, fields, status, field, cause):
    response = http.post("/recommend", content=f'{{"placement": "{placement}", {fields}}}', headers=JSON)
    assert_problem(response, status, field, cause)
    assert placement not in http.get("/placements").json()


@pytest.mark.parametrize("reward", ["NaN", "Infinity", "1e99", "null", '"1"'])
def test_a_bad_reward_leaves_the_decision_open(http, placement, reward):
    shop = Shop(http, placement)
    decision = shop.recommend()
    body = f'{{"decision_id": "{decision["decision_id"]}", "reward": {reward}}}'
    assert_problem(http.post("/feedback", content=body, headers=JSON), 422, "reward")
    assert shop.reward(decision, 1) == "accepted"


def test_another_length_of_list_names_both_and_the_way_out(http, placement):
    shop = Shop(http, placement)
    shop.recommend(["no list yet"])
    shop.recommend()
    response = shop.ask([{"id": "a", "features": [1, 2, 3, 4, 5]}])
    assert_problem(response, 422, "candidates", "has 5 numbers, but this group has learned from lists of 2")
    assert "DELETE /groups/" in response.json()["detail"]
    assert shop.group()["decisions"] == 2


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"rolout": 1}, "rolout"),
        ({"epsilon": 0.1, "rollout": 2}, "rollout"),
        ({"policy": "best"}, "policy"),
        ({"policy": "denband-lcb", "parameters": {"noise": -1}}, ""),
        ({"parameters": {"width": 1}}, "parameters"),
        ({"reward_window_seconds": 0}, "reward_window_seconds"),
    ],
)
def test_bad_settings_change_nothing(http, placement, changes, field):
    before = http.get(f"/placements/{placement}").json()
    assert_problem(http.patch(f"/placements/{placement}", json=changes), 422, field)
    assert http.get(f"/placements/{placement}").json() == before


def test_other_mistakes_are_problems_too(http):
    assert_problem(http.get("/nowhere"), 404, "")
    assert_problem(http.get("/recommend"), 405, "")
    assert_problem(http.get("/groups/nobody"), 404, "", "nobody")
    assert_problem(http.patch("/placements/home/", json={"rollout": 0}), 404, "", "%2F")
    mixed = {"a": [1, 2], "b": [1, 2, 3]}
    assert_problem(http.put("/placements/mixed/items", json=mixed), 422, "items[1].features", "2 and of 3")
    assert_problem(
        http.put("/placements/mixed/items", content='{"a": [1e999]}', headers=JSON), 422, "items[0].features"
    )
    assert http.get("/healthz?cache=1").status_code == 200
    assert_problem(http.get("/groups?limit=many"), 422, "limit")
    assert_problem(http.delete("/groups/default?placment=home"), 422, "placment", "unknown")
    assert_problem(http.post("/recommend?group=x", json={"candidates": ["a"]}), 422, "group", "unknown")
    assert_problem(http.post("/feedback?wait=soon", json={"decision_id": "a", "reward": 1}), 422, "wait")


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_is_refused(http, declared):
    body = b" " * (limits.BODY_BYTES + 1)
    assert_problem(http.post("/recommend", content=body if declared else iter([body]), headers=JSON), 413, "body")


def test_every_example_in_the_api_docs_works(http):
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            for content in operation.get("requestBody", {}).get("content", {}).values():
                assert content["examples"]
                for example in content["examples"].values():
                    assert http.request(method, path.format(name="docs"), json=example["value"]).is_success
