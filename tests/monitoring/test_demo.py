import json
import os
import socket
import subprocess
import sys

import psutil

from denband.client import Client
from denband.demo.story import Story

DEMO = [sys.executable, "-m", "denband", "demo"]
# What half the usual pace gets through in 30 seconds.
PROMISED_DECISIONS = 3_000


def test_a_change_a_reused_expert_and_the_lift_come_early(replica):
    seen = set()
    with Client(replica.url, timeout=30) as client:
        story = Story(client, seed=0)
        for event in story.run(rate=1_000, seconds=200):
            seen.add(event.kind)
            if seen >= {"change", "reuse", "verdict"} or story.decisions > PROMISED_DECISIONS:
                break
    assert seen == {"shift", "change", "reuse", "verdict"}
    assert story.report["verdict"] == "better"


def test_it_stops_on_time_and_prints_json(replica):
    printed = subprocess.check_output([*DEMO, "--url", replica.url, "--seconds", "0.5", "--rate", "1", "--json"])
    assert json.loads(printed)["decisions"] == 15


def test_its_own_service_avoids_real_state_and_a_taken_port_and_leaves_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "DENBAND_API_KEY": "real", "DENBAND_DATA_DIR": "real"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with subprocess.Popen(
            [*DEMO, "--port", port], env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True
        ) as demo:
            try:
                assert f":{port}/" not in next(line for line in demo.stdout if "http://" in line)
                next(line for line in demo.stdout if " s  " in line)
                (service,) = psutil.Process(demo.pid).children()
            finally:
                demo.terminate()
            assert " decisions. " in demo.stdout.read()
    assert demo.returncode == 0
    assert not service.is_running()
    assert not list(tmp_path.iterdir())
