"""The status page and /docs in headless Chromium: with keys, under a proxy's prefix, and with other hosts blocked."""

import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from benchmarks.environments.logs import linear_rows, write_lines
from denband.client import Client
from denband.evaluation.html_report import html_report
from denband.evaluation.replay import replay
from denband.logs.log import Log
from loadtest.servers.processes import Replica
from tests.monitoring.proxy import proxied
from tests.monitoring.tools import KEYS, Scrape
from tests.support.history import seasons, teach
from tests.support.programs import chromium, program

MARKUP = '<img src=x onerror="document.title=1">/#?&'
LONG_NAME = "東京" * 128
ADMIN_KEY = KEYS["DENBAND_ADMIN_KEY"]
THREE_WEEKS_AGO = datetime.now(UTC) - timedelta(days=21, hours=12)
PHONE = {"width": 360, "height": 740}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Replica(tmp_path_factory.mktemp("status"), **KEYS) as replica:
        yield replica


@pytest.fixture(scope="module")
def proxy(service):
    with proxied(service) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def client(service):
    with Client(service.url, key=ADMIN_KEY, timeout=30) as opened:
        yield opened


@pytest.fixture
def page(browser, proxy):
    faults = []

    def block(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.route(re.compile(f"^https?://(?!127.0.0.1:{proxy.server_port}/)"), block)
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        # Refused requests are logged too, and are part of these tests.
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        yield page
    assert not faults


@pytest.fixture
def visit(page, proxy):
    """Opens the view with this address, and gives the read key."""

    def opened(**address):
        response = page.goto(f"{proxy.url}/#{urlencode(address)}")
        enter_key(page, KEYS["DENBAND_READ_KEY"])
        return response

    return opened


def enter_key(page, key):
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_losing_rollout_is_worse_in_the_page_the_json_the_command_and_the_metrics(
    page, visit, client, service, placement
):
    rng = Random(0)

    def shop(pages):
        """`a` is the better arm, but users who are shown the bandit's choice never click."""
        for _ in range(pages // 20):
            logged = [{"arm": rng.choice("ab"), "probability": 0.5} for _ in range(20)]
            answers = [client.recommend(["a", "b"], placement=placement, logged=each) for each in logged]
            rewards = [(each.decision_id, each.arm == "a" and each.mode == "shadow") for each in answers]
            client.feedback_many([{"decision_id": each, "reward": reward} for each, reward in rewards], wait=True)

    client.configure(placement, rollout=0.004)
    shop(400)
    visit(placement=placement)
    expect(page.locator("#verdict h2")).to_contain_text("The bandit does better")
    expect(page.locator("#verdict .figures")).to_contain_text("Rollout0.4%")

    client.configure(placement, rollout=0.3)
    shop(600)
    expect(page.locator("#verdict h2.bad")).to_have_text("The bandit does worse−100%")
    expect(page.locator("#verdict")).to_contain_text("measured in the rollout")
    expect(page.locator("#vitals")).to_contain_text("Pages recorded100%")
    report = client.report(placement)
    assert (report["verdict"], report["basis"]) == ("worse", "rollout")
    command = [sys.executable, "-m", "denband", "report", placement, "--url", service.url, "--key", ADMIN_KEY]
    assert subprocess.check_output(command, text=True).startswith(f"{placement}: worse. Users on the bandit earn less")
    scraped = Scrape(client.http.get("/metrics").text)
    assert scraped.total("shadow_verdict", placement=placement, period="all", verdict="worse") == 1
    assert fits_a_phone(page)


def test_a_group_shows_its_winner_and_when_its_changes_began_with_names_as_text(page, visit, client, placement):
    placement = f"<b>{placement}"
    arms = [MARKUP, "plain"]
    teach(client, placement, seasons(LONG_NAME, [*arms, MARKUP], arms, THREE_WEEKS_AGO, favoured=True))
    response = visit(placement=placement, group=LONG_NAME)

    expect(page.locator("#group h2")).to_have_text(LONG_NAME)
    expect(page.locator("#winners th[scope=row]")).to_have_text([MARKUP, "plain"])
    expect(page.locator("#group .marker")).to_have_count(2)
    expect(page.locator("#group .marker.reused")).to_have_count(1)
    expect(page.locator("#changes li").first).to_contain_text(f"{MARKUP} rose")
    expect(page.locator("#changes time")).to_have_text(["began 21 d ago"] * 2)
    assert page.locator("main img").count() == 0
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert fits_a_phone(page)

    client.configure(placement, policy="linucb")
    expect(page.locator("#changes")).to_contain_text("linucb detects no changes")
    client.forget(LONG_NAME, placement)
    expect(page.locator(".welcome h2:visible")).to_contain_text("has no group")


def test_a_changed_group_is_found_among_a_thousand_by_part_of_its_name(page, visit, client, placement):
    client.configure(placement, sharing=False)
    others = [{"group": f"shop-{number}", "candidates": ["cap"], "rewards": [0]} for number in range(999)]
    arms = ["boots", "cap"]
    teach(client, placement, [*others, *seasons("Zürich-Oerlikon", arms, arms, THREE_WEEKS_AGO, favoured=True)])
    visit(view="groups", placement=placement, order="name")
    expect(page.locator("#groups h2")).to_have_text("1,000 groups")
    expect(page.locator("#groups")).not_to_contain_text("Oerlikon")
    page.get_by_role("link", name="Latest change").click()
    expect(page.locator("#groups li").first).to_contain_text("Oerlikon")

    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.locator("#changes li")).to_contain_text(["A new taste in Zürich-Oerlikon"])
    page.get_by_label("Find a group").press_sequentially("RICH-oer")
    expect(page.locator("#groups li")).to_contain_text(["Zürich-Oerlikon"])
    expect(page.locator("#groups li")).to_have_count(1)
    expect(page.locator("#groups li")).to_contain_text("changed 21 d ago")
    page.locator("#groups li a").click()
    expect(page.locator("#winners th[scope=row]").first).to_have_text("cap")
    page.go_back()
    expect(page.get_by_label("Find a group")).to_have_value("RICH-oer")
    page.go_back()
    expect(page.locator("#changes h2")).to_contain_text("Changes of taste")
    # The tests that follow would have to draw them all.
    client.forget_placement(placement)


def test_the_name_the_address_and_the_data_agree_after_back_and_in_shared_links(page, visit, proxy, client, placement):
    def shows(name):
        expect(page.locator("#winners th[scope=row]")).to_have_text([f"arm of {name}"])
        expect(page.get_by_label("Placement")).to_have_value(name)
        assert page.url.endswith(urlencode({"placement": name}))

    first, second = f"{placement}/1", f"{placement}/2"
    for name in (first, second):
        teach(client, name, [{"candidates": [f"arm of {name}"], "rewards": [1]}])
    visit()
    page.wait_for_url(re.compile("#placement="))
    for name in (first, second):
        page.get_by_label("Placement").select_option(name)
        shows(name)
    page.get_by_label("Placement").focus()
    page.go_back()
    shows(first)
    page.reload()
    shows(first)

    page.goto(f"{proxy.url}/#placement=misspelt")
    expect(page.locator(".welcome h2:visible")).to_have_text("There is no placement “misspelt”")
    expect(page.get_by_label("Placement")).to_have_value("misspelt")


def test_in_an_outage_it_shows_the_last_data_with_its_age(page, visit, proxy, client, placement):
    teach(client, placement, [{"candidates": ["boots"], "rewards": [1]}])
    visit(placement=placement)
    expect(page.locator("#health")).to_have_text("Live")
    try:
        proxy.is_failing = True
        expect(page.locator("#trouble")).to_contain_text(
            re.compile(r"cannot be reached. What you see is from \d+ s ago")
        )
        expect(page.locator("#health")).to_have_text("Offline")
        expect(page.locator("#verdict")).to_contain_text("No verdict yet")
        expect(page.locator("#winners")).to_contain_text("boots")
        assert not re.search("nginx|JSON|token", page.locator("body").inner_text())

        proxy.answering.clear()
        # Well before a request would time out.
        expect(page.locator("#health")).to_have_text("No answer", timeout=12_000)
    finally:
        proxy.is_failing = False
        proxy.answering.set()
    expect(page.locator("#health")).to_have_text("Live")
    expect(page.locator("#trouble")).to_be_hidden()


def test_it_asks_for_a_key_and_the_empty_pages_commands_work_twice(page, proxy, client, placement):
    placement = f"it's {placement}"
    client.configure(placement, reward_window_seconds=1)
    page.goto(f"{proxy.url}/#{urlencode({'placement': placement})}")
    enter_key(page, "wrong")
    expect(page.locator("#refusal")).to_contain_text("refused")
    enter_key(page, KEYS["DENBAND_API_KEY"])
    expect(page.locator("#refusal")).to_contain_text("cannot read")
    enter_key(page, KEYS["DENBAND_READ_KEY"])
    commands = ["/bin/sh", "-ec", page.locator("#first-calls").inner_text()]
    environment = KEYS | {"PATH": f"{Path(program('curl')).parent}:/bin"}
    for impressions in ("1 impression", "2 impressions"):
        assert b'"accepted"' in subprocess.check_output(commands, env=environment, stderr=subprocess.DEVNULL)
        expect(page.locator("#winners")).to_contain_text(impressions)


def test_every_example_in_the_docs_can_be_pressed(page, proxy, client):
    placements = client.placements().keys()
    page.goto(f"{proxy.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.get_by_label("auth-bearer-value").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Close").click()

    pressed = []
    # The id of a retraction comes from an earlier answer, so it has no example.
    for operation in page.locator(".opblock:not([id*=get_retraction])").all():
        operation.locator(".opblock-summary-control").dispatch_event("click")
        execute = operation.locator("button.execute")
        execute.wait_for()
        examples = operation.locator(".opblock-section-request-body select.examples-select-element")
        for index in range(examples.locator("option").count() or 1):
            if index:
                examples.select_option(index=index)
            with page.expect_response(re.compile(f"^{proxy.url}/")) as awaited:
                execute.click()
            request = awaited.value.request
            assert awaited.value.ok, (request.method, request.url, awaited.value.text())
            pressed.append(request.post_data)
        operation.locator(".opblock-summary-control").dispatch_event("click")
    described = [each for path in client.http.get("/openapi.json").json()["paths"].values() for each in path.values()]
    bodies = [each["requestBody"]["content"]["application/json"] for each in described if "requestBody" in each]
    assert len(pressed) == len(described) - 1 + sum(len(body["examples"]) - 1 for body in bodies)
    # The examples keep to a placement of their own.
    assert client.placements().keys() - {"example"} == placements


def test_replays_page_names_the_winner_on_a_phone_and_in_the_dark(page, tmp_path):
    policies = {name: (name, {}) for name in ("budgeted-exploration", "linucb")}
    page.set_content(html_report(replay(Log(write_lines(tmp_path / "log", linear_rows(1_500, 4, 3))), policies)))
    expect(page.locator("#verdict h2")).to_contain_text("linucb")
    expect(page.locator(".legend").first).to_contain_text("budgeted-exploration")
    page.get_by_text("The statistics").first.click()
    assert fits_a_phone(page)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")


@pytest.mark.parametrize("name", ["missing.js", "..%2F__init__.py", "%00"])
def test_only_its_own_files_are_served(client, name):
    assert client.http.get(f"/static/{name}").status_code == 404
