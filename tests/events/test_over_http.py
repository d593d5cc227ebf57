import time
from collections import deque
from itertools import islice
from random import Random

from denband import Client
from loadtest.throughput.probes import schedule
from tests.monitoring.tools import Scrape
from tests.support.shop import Shop

EVENTS = {"click": {"weight": 1, "window_seconds": 1}, "order": {"weight": 0.5, "window_seconds": 86_400}}
CLICK_RATES, ORDER_RATES, REVENUE = {"clicked": 0.5, "bought": 0.25}, {"clicked": 0.02, "bought": 0.4}, 20
PAGES, JUDGED, PAGES_A_SECOND, ORDER_SECONDS = 1_000, 500, 120, 1.3
# The arms take turns on these pages. Otherwise the machine's speed would decide how much each is tried at first.
OPENING_PAGES = 300


def test_an_arm_with_fewer_clicks_and_more_revenue_wins_while_its_windows_are_open(replica, placement):
    """Only clicks and orders are sent, and each order comes after its decision has settled."""
    rng, arms, shown, orders = Random(0), list(CLICK_RATES), [], deque()
    with Client(replica.url, timeout=30) as client:
        assert client.configure(placement, events=EVENTS)["events"] == EVENTS
        for page, _ in enumerate(islice(schedule(PAGES_A_SECOND), PAGES)):
            answer = client.recommend([arms[page % 2]] if page < OPENING_PAGES else arms, placement=placement)
            shown.append(answer.arm)
            if rng.random() < CLICK_RATES[answer.arm]:
                # A list gets a receipt even for a click that a busy machine has made late.
                client.feedback_many([{"decision_id": answer.decision_id, "event": "click", "reward": 1}])
                if rng.random() < ORDER_RATES[answer.arm]:
                    orders.append((time.monotonic() + ORDER_SECONDS, answer.decision_id))
            while orders and orders[0][0] <= time.monotonic():
                assert client.feedback(orders.popleft()[1], REVENUE, event="order").status == "accepted"
        group = client.group(placement=placement)
    assert shown[-JUDGED:].count("bought") >= 0.8 * JUDGED
    assert (group["change_points"], group["level_shifts"]) == ([], [])


def test_metrics_and_errors_name_each_event(http, placement):
    shop, order = Shop(http, placement), 'a "large"\norder'
    shop.configure(events={"click": {"weight": 1}, order: {"weight": 0, "window_seconds": 86_400}})
    for _ in range(2):
        page = shop.recommend(logged={"arm": "a", "probability": 0.5})
        assert shop.reward(page, 1, wait=True, event="click") == "learned"
    assert shop.reward(page, 30, wait=True, event=order) == "learned"
    refusal = shop.tell(page, 1, event="basket")
    assert (refusal.status_code, refusal.json()["field"]) == (422, "event")
    assert "'click'" in refusal.json()["detail"]

    scraped = Scrape(http.get("/metrics").text)
    names = ("events_total", "event_reward_count", "event_reward_sum")
    assert [scraped.total(name, placement=placement, event=order) for name in names] == [1, 2, 30]
    assert len(scraped.matching("event_lift", placement=placement, event="click")) == 3
