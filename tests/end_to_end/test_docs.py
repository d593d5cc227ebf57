"""The manual's examples run as written, and its links lead somewhere."""

import re
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi.responses import HTMLResponse

from loadtest.servers.processes import eventually, free_port
from tests.support.pages import LANGUAGES, examples, run_examples
from tests.support.programs import chromium

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [page for page in PAGES if any(examples(page, language) for language in LANGUAGES)]
# These two are run by tests of their own, which check more.
ROLLOUT, POLICIES = ROOT / "docs/rollout.md", ROOT / "docs/policies.md"


@pytest.mark.parametrize(
    "page", [page for page in RUNNABLE if page not in (ROLLOUT, POLICIES)], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_the_rollout_page_takes_a_team_from_logs_to_full_rollout(tmp_path):
    assert run_examples(ROLLOUT, tmp_path) >= 5
    assert "<img" in (tmp_path / "last-month.html").read_text(encoding="utf-8")


def test_the_policies_pages_example_finds_its_change():
    assert not examples(POLICIES, "sh")
    (code,) = examples(POLICIES, "python")
    exec(code, names := {})
    (change,) = names["bandit"].change_points
    assert 500 < change < 520


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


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
        with chromium() as browser:
            tab = browser.new_page()
            tab.goto(f"http://127.0.0.1:{server.config.port}")
            tab.get_by_text(re.compile("boots|cap|scarf")).click()
            eventually(lambda: http.get("/groups/default?placement=featured").json()["mean_reward"] == 1)
    finally:
        server.should_exit = True
        thread.join()
