import time

from loadtest.servers.processes import eventually


def test_the_first_reward_stands_before_and_after_it_is_learned(shop):
    blocker, decision = shop.recommend(), shop.recommend()
    assert [shop.reward(decision, 3), shop.reward(decision, 5)] == ["accepted", "duplicate"]
    assert shop.reward(blocker, 1) == "accepted"
    group = shop.settled()
    assert shop.reward(decision, 7) == "duplicate"
    assert (group["decisions"], group["learned"], group["mean_reward"]) == (2, 2, 2)


def test_an_id_that_was_never_issued_is_not_found(shop):
    issued = shop.recommend()["decision_id"]
    for position in (5, 25, len(issued) - 1):
        forged = issued[:position] + ("A" if issued[position] != "A" else "B") + issued[position + 1 :]
        assert shop.tell(forged, 1).status_code == 404


def test_after_the_window_a_reward_is_gone_and_silence_is_learned(shop):
    shop.configure(reward_window_seconds=0.2, missing_reward=-1)
    decisions = [shop.recommend(), shop.recommend(decision_id=shop.placement)]
    assert shop.settled()["mean_reward"] == -1
    assert [shop.tell(decision, 1).status_code for decision in decisions] == [410, 410]
    shop.configure(reward_window_seconds=600)
    assert [shop.tell(decision, 1).status_code for decision in decisions] == [410, 410]


def test_a_null_missing_reward_drops_silence(shop):
    shop.configure(reward_window_seconds=0.1, missing_reward=None)
    shop.recommend()
    group = shop.settled()
    assert (group["decisions"], group["learned"], group["dropped"]) == (1, 0, 1)


def test_a_reward_before_its_decision_is_held_and_joined(shop):
    assert [shop.reward(shop.placement, 4), shop.reward(shop.placement, 9)] == ["held", "duplicate"]
    shop.recommend(decision_id=shop.placement)
    assert shop.reward(shop.placement, 9) == "duplicate"
    assert shop.settled()["mean_reward"] == 4


def test_a_held_reward_is_not_joined_after_the_window(shop):
    shop.configure(reward_window_seconds=0.1)
    shop.reward(shop.placement, 4)
    time.sleep(0.15)
    shop.recommend(decision_id=shop.placement)
    assert shop.settled()["mean_reward"] == 0


def test_repeating_a_callers_id_gives_the_first_answer_and_records_nothing(shop):
    first = shop.recommend(list("abcdefgh"), decision_id=shop.placement)
    assert shop.reward(first, 1, wait=True) == "learned"
    assert all(shop.recommend(list("abcdefgh"), decision_id=shop.placement) == first for _ in range(5))
    assert shop.settled()["decisions"] == 1


def test_a_list_is_answered_item_by_item(shop):
    first, second = (shop.recommend()["decision_id"] for _ in range(2))
    items = [
        {"decision_id": second, "reward": 1},
        {"decision_id": second, "reward": 9},
        {"decision_id": first, "reward": "x"},
        {"decision_id": "dnb_unknown", "reward": 1},
        {"decision_id": shop.placement, "reward": 1},
        {"decision_id": first, "reward": True},
    ]
    receipts = shop.http.post("/feedback?wait=true", json=items).json()
    assert [each["status"] for each in receipts] == ["learned", "duplicate", "rejected", "rejected", "held", "learned"]
    assert [receipts[2]["code"], receipts[3]["code"]] == [422, 404]
    assert shop.group()["mean_reward"] == 1


def test_waiting_makes_the_next_answer_reflect_the_reward(shop):
    for turn in range(1, 30):
        decision = shop.recommend()
        assert shop.reward(decision, turn % 3 + 1, wait=True) == "learned"
        assert shop.group()["learned"] == turn
    assert shop.recommend()["ranking"] != decision["ranking"]


def test_waiting_says_at_once_why_a_reward_must_wait(shop):
    shop.recommend()
    receipt = shop.tell(shop.recommend(), 1, wait=True).json()
    assert receipt["status"] == "accepted"
    assert "earlier decisions" in receipt["reason"]
    assert shop.group()["learned"] == 0


def test_strays_hold_nothing_up_for_a_caller_that_reports_everything(shop):
    strays = [shop.recommend() for _ in range(150)]
    for turn in range(200):
        shop.reward(shop.recommend(), turn % 2)
    eventually(lambda: shop.group()["learned"] == 200)
    shop.recommend()
    assert shop.reward(shop.recommend(), 1, wait=True) == "learned"
    assert shop.reward(strays[100], 1, wait=True) == "learned"
    shop.configure(reward_window_seconds=0.1)
    assert shop.settled()["learned"] == 352


def test_each_slot_of_a_slate_has_its_own_reward(shop):
    for own_id in (None, shop.placement):
        slate = shop.recommend(list("abcde"), count=3, decision_id=own_id)
        unshown = min(set("abcde") - set(slate["arms"]))
        assert [shop.tell(slate, 1).status_code, shop.tell(slate, 1, arm=unshown).status_code] == [422, 422]
        statuses = [shop.reward(slate, 2, wait=True, arm=arm) for arm in [slate["arm"], *slate["arms"]]]
        assert statuses == ["accepted", "duplicate", "accepted", "learned"]
    assert shop.group()["learned"] == 6


def test_a_deferred_decision_counts_only_once_confirmed(shop):
    _, seen, rewarded = (shop.recommend(deferred=True) for _ in range(3))
    assert shop.reward(rewarded, 4, wait=True) == "learned"
    confirmations = [shop.http.post("/shown", json={"decision_id": seen["decision_id"]}).json() for _ in range(2)]
    assert [each["status"] for each in confirmations] == ["accepted", "duplicate"]
    shop.configure(reward_window_seconds=0.1)
    group = shop.settled()
    assert (group["learned"], group["dropped"], group["mean_reward"]) == (2, 1, 2)


def test_a_forgotten_group_starts_anew_and_takes_no_old_rewards(shop):
    old = shop.recommend()
    assert shop.http.delete("/groups/default", params={"placement": shop.placement}).status_code == 204
    assert shop.tell(old, 1).status_code == 404
    shop.recommend([{"id": "a", "features": [1, 2, 3]}])
    assert shop.tell(old, 1).status_code == 404
    assert shop.group()["decisions"] == 1


def test_one_id_for_two_widgets_is_a_conflict(shop):
    first = shop.recommend(["a", "b"], decision_id=shop.placement)
    others = [
        {"candidates": ["c", "d"]},
        {"candidates": ["a", "b", "c"]},
        {"group": "g"},
        {"placement": shop.placement + "2"},
    ]
    for other in others:
        refusal = shop.ask(**{"candidates": ["a", "b"], "decision_id": shop.placement} | other)
        assert (refusal.status_code, refusal.json()["field"]) == (409, "decision_id")
    assert shop.recommend(["b", "a"], decision_id=shop.placement) == first
    assert shop.group()["decisions"] == 1
