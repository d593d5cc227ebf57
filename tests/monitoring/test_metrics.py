import signal
import subprocess

from loadtest.servers.processes import Replica, eventually
from tests.monitoring.tools import Scrape, scrape
from tests.support.programs import program
from tests.support.shop import Shop


def test_events_are_counted_under_names_that_promtool_accepts(replica, http, placement):
    shop, group = Shop(http, placement), 'a "b"\\\n{c} 東京'
    for reward in (1, -3):
        decision = shop.recommend(group=group, logged={"arm": "a", "probability": 0.5})
        shop.reward(decision, reward, wait=True)
    shop.reward(decision, 1)
    shop.configure(reward_window_seconds=0.001)
    assert shop.tell(decision, 1).status_code == 410

    text = http.get("/metrics").text
    scraped = Scrape(text)
    feedback = {each.labels["status"]: each.value for each in scraped.matching("feedback_total", placement=placement)}
    assert feedback == {"accepted": 2, "duplicate": 1, "late": 1, "held": 0, "unknown": 0}
    assert scraped.total("decisions_total", placement=placement, outcome="shadow") == 2
    assert scraped.total("reward_sum", placement=placement, group=group) == -2
    assert [each.value for each in scraped.matching("change_points_total", placement=placement)] == [0]
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)


def test_counts_are_the_replicas_outlive_its_workers_and_leave_no_files(tmp_path):
    def ask(times):
        for _ in range(times):
            with replica.http() as http:
                Shop(http, "home").recommend()

    def counts():
        scraped = scrape(replica)
        return scraped.total("decisions_total"), scraped.total("request_duration_seconds_count", route="/recommend")

    def files():
        return sorted(file.name for file in tmp_path.glob("denband-metrics-*/*.counts"))

    abandoned = tmp_path / "denband-metrics-of-a-killed-replica"
    abandoned.mkdir()
    (abandoned / "0.lock").touch()
    with Replica(tmp_path, workers=2, TMPDIR=str(tmp_path)) as replica:
        eventually(lambda: len(files()) == 2, 200)
        # Each worker answers some, while the other is stopped.
        for worker in replica.workers():
            worker.suspend()
            ask(5)
            worker.resume()
        eventually(lambda: counts() == (10, 10))
        replica.workers()[0].kill()
        eventually(lambda: replica.log.read_text().count("startup complete") == 3, 200)
        ask(5)
        eventually(lambda: counts() == (15, 15))
        assert files() == ["0.counts", "1.counts"]
        replica.stop(signal.SIGTERM)
    assert not list(tmp_path.glob("denband-metrics-*"))


def test_it_answers_while_the_store_hangs_and_when_it_is_gone(tmp_path, own_redis):
    with Replica(tmp_path, own_redis.url) as replica, replica.http() as http:
        shop = Shop(http, "home")
        shop.recommend()
        own_redis.send(signal.SIGSTOP)
        hung = scrape(replica)
        assert hung.matching("store_up")[0].value == 0
        assert hung.total("decisions_total", outcome="live") == 1
        assert hung.total("learner_lag_seconds") > 0.5

        own_redis.send(signal.SIGCONT)
        eventually(lambda: scrape(replica).total("groups") == 1)
        own_redis.stop()
        assert not shop.recommend()["recorded"]
        gone = scrape(replica)
        assert gone.total("decisions_total", placement="home", outcome="unrecorded") == 1
        assert not gone.matching("change_points_total")
