"""Forgetting a placement, and importing its history."""

from tests.support.shop import Shop

CLICK = {"candidates": ["a"], "rewards": [1]}


def import_history(shop, decisions, **fields):
    body = {"decisions": decisions, **fields}
    return shop.http.post(f"/placements/{shop.placement}/history", json=body).raise_for_status().json()


def test_a_forgotten_placement_leaves_nothing_and_its_neighbour_everything(shop):
    http, path = shop.http, f"/placements/{shop.placement}"
    neighbour = Shop(http, shop.placement + "-neighbour")
    neighbour.reward(neighbour.recommend(), 1, wait=True)
    shop.configure(epsilon=0.5)
    http.put(f"{path}/items", json={"boots": [1, 2]}).raise_for_status()
    issued = shop.recommend(["boots"], group="one")
    shop.recommend(["boots"], group="two", decision_id=shop.placement)
    assert f'"{shop.placement}"' in http.get("/metrics").text

    assert http.delete(path).status_code == 204
    assert shop.placement not in http.get("/placements").json()
    assert http.get("/groups", params={"placement": shop.placement}).json()["total"] == 0
    assert http.get(f"{path}/items/boots").status_code == 404
    assert shop.tell(issued, 1).status_code == 404
    assert f'"{shop.placement}"' not in http.get("/metrics").text
    assert http.delete(path).status_code == 404
    assert neighbour.group()["learned"] == 1

    # The name, the item's id and the decision's id are all free again.
    http.put(f"{path}/items", json={"boots": [1, 2, 3]}).raise_for_status()
    assert shop.recommend(["boots", {"id": "cap", "features": [3, 2, 1]}], decision_id=shop.placement)["recorded"]
    assert http.get(path).json()["epsilon"] == 0


def test_a_slip_in_the_path_of_an_item_forgets_no_placement(shop):
    shop.recommend()
    for rest in ("/", "/items", "/items/", "/items/unknown"):
        assert shop.http.delete(f"/placements/{shop.placement}{rest}").status_code in (404, 422)
    assert shop.group()["decisions"] == 1


def test_history_that_is_sent_twice_is_learned_once(shop):
    past = [CLICK] * 300 + [CLICK | {"group": "thin"}]
    assert import_history(shop, past) == {"stored": 301}
    assert import_history(shop, past) == {"stored": 0, "repeated": 301}
    assert [shop.settled(group)["learned"] for group in ("default", "thin")] == [300, 1]


def test_calls_that_differ_anywhere_are_all_learned(shop):
    thin = CLICK | {"group": "thin"}
    assert import_history(shop, [thin, CLICK]) == {"stored": 2}
    assert import_history(shop, [thin, CLICK | {"rewards": [0]}]) == {"stored": 2}
    assert import_history(shop, [thin, CLICK], batch_id="the next day") == {"stored": 2}


def test_a_forgotten_group_can_be_given_its_history_again(shop):
    import_history(shop, [CLICK])
    shop.http.delete("/groups/default", params={"placement": shop.placement}).raise_for_status()
    assert import_history(shop, [CLICK]) == {"stored": 1}


def test_a_batch_that_has_grown_teaches_only_its_new_end(shop):
    past = [CLICK | {"group": f"g{number % 3}", "rewards": [number]} for number in range(250)]
    assert import_history(shop, past[:100], batch_id="log") == {"stored": 100}
    assert import_history(shop, past, batch_id="log") == {"stored": 150, "repeated": 100}
    assert import_history(shop, past[:130], batch_id="log") == {"stored": 0, "repeated": 130}
    groups = [shop.settled(f"g{number}") for number in range(3)]
    assert round(sum(group["learned"] * group["mean_reward"] for group in groups)) == sum(range(250))
