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
DOCUMENTS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# A test of its own runs this one, and checks more.
ROLLOUT = ROOT / "docs/rollout.md"
RUNNABLE = [path for path in DOCUMENTS if path != ROLLOUT and any(examples(path, language) for language in LANGUAGES)]


def anchors(document):
    """The names by which GitHub lets a link lead to each heading."""
    headings = re.findall(r"^#+ (.*)", document.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("document", RUNNABLE, ids=lambda path: path.name)
def test_examples_run(document, empty_replica, tmp_path):
    run_examples(document, empty_replica, tmp_path)


def test_the_rollout_guide_takes_a_team_from_logs_to_full_rollout(empty_replica, tmp_path):
    assert run_examples(ROLLOUT, empty_replica, tmp_path) >= 5
    assert "<svg" in (tmp_path / "last-month.html").read_text(encoding="utf-8")


def test_the_bandit_example_finds_its_change():
    exec(examples(ROOT / "docs/library.md", "python")[-1], names := {})
    (change,) = names["bandit"].change_points
    assert 500 < change < 520


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(document):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", document.read_text(encoding="utf-8")):
        target = document.parent / name if name else document
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_a_click_in_the_browser_example_is_learned(replica, http):
    document, back_end = ROOT / "docs/client.md", {}
    exec(examples(document, "python", replica.url)[-1], back_end)
    html = f'<button id="featured"></button><script type="module">{examples(document, "js")[0]}</script>'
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
