"""The status page in headless Chromium. Screenshots are left in each test's temporary directory."""

import subprocess
from pathlib import Path
from random import Random
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from loadtest.servers.processes import Replica
from tests.monitoring.tools import KEYS
from tests.support.programs import chromium, program
from tests.support.shop import Shop

MARKUP = '<img src=x onerror="document.title=1">/#?&'
LONG_NAME = "東京" * 128

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with chromium() as browser:
        page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        # Refused requests are logged too, and are part of these tests.
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        yield page
    assert not faults


def history(group):
    """Two tastes, and the first again."""
    rng, decisions = Random(0), []
    for wanted in [MARKUP] * 300 + ["plain"] * 300 + [MARKUP] * 300:
        arm = rng.choice([MARKUP, "plain"])
        decisions.append({"group": group, "candidates": [arm], "rewards": [(arm == wanted) + rng.gauss(0, 0.1)]})
    return {"decisions": decisions}


def test_it_shows_changes_experts_and_the_verdict_with_names_as_text(page, replica, http, placement, tmp_path):
    shop = Shop(http, f"<b>{placement}")
    http.post(f"/placements/{shop.placement}/history", json=history(MARKUP)).raise_for_status()
    changes = shop.settled(quote(MARKUP, safe=""))["change_points"]
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    response = page.goto(f"{replica.url}/#{urlencode({'placement': shop.placement})}")

    expect(page.locator("#group-head h2")).to_have_text(MARKUP)
    expect(page.locator("#chart .change")).to_have_count(len(changes))
    expect(page.locator("#chart .change.reused")).not_to_have_count(0)
    expect(page.locator("#chart .reign").first).to_contain_text("Expert 0")
    expect(page.locator("#changes")).to_contain_text(f"id={MARKUP}")
    expect(page.locator("#verdict")).to_contain_text("No shadow verdict yet")

    # It follows by itself.
    shop.reward(shop.recommend(group=LONG_NAME, logged={"arm": "a"}), 1, wait=True)
    expect(page.locator("#verdict h2")).to_have_text("These logs cannot tell")
    expect(page.locator("#groups a")).to_have_count(2)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=tmp_path / f"{scheme}.png", full_page=True)

    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_label("Find a group").fill("東")
    page.locator("#groups a").click()
    expect(page.locator("#group-head h2")).to_have_text(LONG_NAME)
    page.screenshot(path=tmp_path / "phone.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    http.delete(f"/groups/{LONG_NAME}", params={"placement": shop.placement}).raise_for_status()
    expect(page.locator("#group-head h2")).to_contain_text("has no group")
    assert page.locator("main img").count() == 0
    assert all(url.startswith(replica.url) for url in requested)
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_it_asks_for_a_key_helps_when_empty_and_says_when_the_service_is_gone(page, tmp_path):
    def enter(key):
        page.get_by_label("Key").fill(key)
        page.keyboard.press("Enter")

    with Replica(tmp_path, **KEYS) as replica:
        page.goto(replica.url)
        enter("wrong")
        expect(page.locator("#refusal")).to_contain_text("refused")
        page.screenshot(path=tmp_path / "locked.png")
        enter(KEYS["DENBAND_API_KEY"])
        expect(page.locator("#refusal")).to_contain_text("cannot read")
        enter(KEYS["DENBAND_READ_KEY"])
        expect(page.get_by_text("No decisions yet")).to_be_visible()
        page.screenshot(path=tmp_path / "empty.png")

        path = str(Path(program("curl")).parent)
        subprocess.run(
            ["/bin/sh", "-ec", page.locator("#first-calls").inner_text()], env=KEYS | {"PATH": path}, check=True
        )
        expect(page.locator("#chart svg")).to_be_visible()
    expect(page.locator("#health")).to_have_text("Offline")
    expect(page.locator("#group-head h2")).to_have_text("default")


@pytest.mark.parametrize("name", ["missing.js", "..%2F__init__.py", "%00"])
def test_only_its_own_files_are_served(http, name):
    assert http.get(f"/static/{name}").status_code == 404
