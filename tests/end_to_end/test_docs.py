"""The manual's `sh` and `python` examples run as written, each page's in order, against a new service."""

import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi.responses import HTMLResponse
from playwright.sync_api import sync_playwright

from tests.support.processes import Replica, eventually, free_port

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language, url="http://127.0.0.1:8000"):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block.replace("http://127.0.0.1:8000", url) for block in blocks]


RUNNABLE = [page for page in PAGES if examples(page, "(?:sh|python)") and page.name != "rollout.md"]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    with Replica(tmp_path) as replica:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "DENBAND_URL": replica.url}
        for language, command in (("sh", ["bash", "-eo", "pipefail", "-c"]), ("python", [sys.executable, "-c"])):
            script = "\n".join(examples(page, language, replica.url))
            run = subprocess.run([*command, script], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert run.returncode == 0, run.stdout + run.stderr
            assert not re.search(r'"status": ?[45]\d\d|Falling back', run.stdout + run.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_click_in_the_browser_example_is_learned(replica, http):
    page, back_end = ROOT / "docs/client.md", {}
    exec(examples(page, "python", replica.url)[-1], back_end)
    html = f'<button id="featured"></button><script type="module">{examples(page, "js")[0]}</script>'
    back_end["app"].get("/")(lambda: HTMLResponse(html))
    back_end["app"].router.on_shutdown.append(back_end["denband"].aclose)
    server = uvicorn.Server(uvicorn.Config(back_end["app"], port=free_port(), ws="none", log_level="error"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            tab.goto(f"http://127.0.0.1:{server.config.port}")
            tab.get_by_text(re.compile("boots|cap|scarf")).click()
            eventually(lambda: http.get("/groups/default?placement=featured").json()["mean_reward"] == 1)
    finally:
        server.should_exit = True
        thread.join()
