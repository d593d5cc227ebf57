"""Runs docs/rollout.md. Each line of a `text` block must appear in the output of the `sh` block before it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.processes import Replica

PAGE = Path(__file__).parents[2] / "docs" / "rollout.md"


def test_the_page_takes_a_team_from_logs_to_full_rollout(tmp_path):
    blocks = re.findall(r"```(sh|text)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert sum(kind == "text" for kind, _ in blocks) >= 5
    with Replica(tmp_path) as service:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "DENBAND_URL": service.url, "COLUMNS": "200"}
        for kind, block in blocks:
            if kind == "sh":
                script = block.replace("http://127.0.0.1:8000", service.url)
                ran = subprocess.run(
                    ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
                )
                assert ran.returncode == 0, f"{block}\n{ran.stderr}"
            else:
                for line in block.splitlines():
                    assert line.removesuffix(" …") in " ".join(ran.stdout.split())
    assert "<img" in (tmp_path / "last-month.html").read_text(encoding="utf-8")
