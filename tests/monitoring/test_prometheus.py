"""A real Prometheus, with the shipped configuration, scrapes two replicas under the demo's traffic."""

import json
import math
import re
import time
from contextlib import suppress
from itertools import cycle

import httpx
import yaml

from denband.client import Client
from denband.demo.story import PLACEMENT, Story
from loadtest.servers.processes import Process, Replica, eventually, free_port
from tests.monitoring.tools import ALL, KEYS, MONITORING, interpolated
from tests.support.programs import program

DASHBOARD = json.loads((MONITORING / "grafana/dashboards/denband.json").read_text())
TARGETS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {
    "__rate_interval": "5m",
    "__interval": "1s",
    "__range": "10m",
    "__from": "0",
    "placement": ALL,
    "group": ALL,
}


class Prometheus(Process):
    def __init__(self, directory, replicas):
        config = yaml.safe_load((MONITORING / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(MONITORING / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{replica.port}" for replica in replicas]}]
        job["authorization"]["credentials_file"] = str(directory / "key")
        (directory / "key").write_text(KEYS["DENBAND_READ_KEY"])
        (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address, self.began = f"127.0.0.1:{free_port()}", math.floor(time.time())
        command = [
            program("prometheus"),
            f"--config.file={directory}/prometheus.yml",
            f"--storage.tsdb.path={directory}/series",
            f"--web.listen-address={self.address}",
        ]
        super().__init__(command, directory / "prometheus.log")

    def get(self, path, **query):
        return httpx.get(f"http://{self.address}{path}", params=query, trust_env=False, verify=False, timeout=30)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.get("/-/ready").is_success

    def api(self, route, **query):
        answer = self.get(f"/api/v1/{route}", **query).json()
        assert answer["status"] == "success", (query, answer)
        return answer["data"]

    def now(self, expression):
        return [float(series["value"][1]) for series in self.api("query", query=expression)["result"]]

    def drawn(self, expression, **chosen):
        """Every number that Grafana would get for this expression."""
        filled = interpolated(expression, VARIABLES | chosen)
        found = self.api("query_range", query=filled, start=self.began, end=math.ceil(time.time()), step=1)
        return [float(value) for series in found["result"] for _, value in series["values"] if value != "NaN"]


class Alternating(httpx.HTTPTransport):
    def __init__(self, replicas):
        super().__init__()
        self._ports = cycle(replica.port for replica in replicas)

    def handle_request(self, request):
        request.url = request.url.copy_with(port=next(self._ports))
        return super().handle_request(request)


def test_every_panel_has_data_and_each_change_is_counted_once(tmp_path, own_redis):
    replicas = [Replica(tmp_path, own_redis.url, **KEYS) for _ in range(2)]
    client = Client(replicas[0].url, key=KEYS["DENBAND_ADMIN_KEY"], timeout=30, transport=Alternating(replicas))
    with Prometheus(tmp_path, replicas) as prometheus, replicas[0], replicas[1], client:
        story = Story(client, seed=0)
        list(story.run(rate=15, seconds=story.seconds + 0.5))
        eventually(lambda: prometheus.now("count(denband_change_points_total offset 2s == 0)") == [6], 60)
        for city in ("london", "sydney"):
            turning = [(arm, float(arm == wanted)) for wanted in "ab" for arm in "ab" * 150]
            client.add_history(PLACEMENT, [{"group": city, "candidates": [a], "rewards": [r]} for a, r in turning])
        changed = set()
        for event in story.run(rate=1_000, seconds=200):
            if event.kind == "change":
                changed.add(event.group)
            if len(changed) == 2:
                break
        # Enough for both lifts.
        while story.decisions < 400:
            list(story.run(rate=1_000, seconds=story.seconds + 0.5))

        def changes():
            return {group["group"]: len(group["change_points"]) for group in client.groups(PLACEMENT)["groups"]}

        def drawn_changes(title, **chosen):
            return sum(prometheus.drawn(TARGETS[title][0]["expr"], **chosen))

        def each_is_counted_once():
            by_group = {group: drawn_changes("Change points by group", group=group) for group in changes()}
            return by_group == changes() and drawn_changes("Change points") == sum(by_group.values()) >= 2

        def both_replicas_report_all():
            return prometheus.now("sum(denband_change_points_total)") == [2 * sum(changes().values())]

        eventually(both_replicas_report_all, 60)
        eventually(each_is_counted_once, 60)
        first = min(changed)
        assert min(prometheus.now(f'increase(denband_change_points_total{{group="{first}"}}[10m])')) >= 1
        eventually(lambda: prometheus.now("sum(denband_decisions_total)") == [story.decisions], 60)

        for title, targets in TARGETS.items():
            for target in targets:
                # Bars of zero are left out, and the story has no level shift.
                expression = target["expr"].removesuffix(" > 0") if title.startswith("Level") else target["expr"]
                assert prometheus.drawn(expression), title
        markers, level_markers = DASHBOARD["annotations"]["list"]
        assert prometheus.drawn(level_markers["expr"].replace("> $__from", "== 0"), group=first)
        moments = prometheus.drawn(markers["expr"], group=first)
        assert prometheus.began < min(moments) / 1000 <= max(moments) / 1000 < time.time()

        offered = {}
        for variable in DASHBOARD["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            offered[label] = prometheus.api(f"label/{label}/values", **{"match[]": interpolated(selector, VARIABLES)})
        assert offered == {"placement": [PLACEMENT], "group": sorted(changes())}

        (group,) = prometheus.api("rules")["groups"]
        assert not [rule["name"] for rule in group["rules"] if rule["health"] == "err"]
        read = set(re.findall(r"denband_\w+", " ".join(rule["query"] for rule in group["rules"])))
        assert read <= set(prometheus.api("label/__name__/values"))
