import asyncio
import time

import pytest

from denband.api.metrics.cardinality import MOST_LABELLED, OTHERS
from denband.api.metrics.scrape import Scraper
from denband.api.metrics.traffic import Traffic
from denband.evaluation.tally import Tally
from denband.policies.policy import Expert
from denband.selection.evidence import Evidence, Slot
from denband.serving.admin.totals import GROUPS_AT_ONCE
from denband.serving.service import Service
from denband.serving.state.keys import keys_named, placement_id, total_key
from denband.serving.state.summaries import Summary
from denband.store import codec
from denband.store.operations import add, lifetime, put
from loadtest.servers.processes import eventually_async
from tests.monitoring.tools import Scrape

EXPERTS = [Expert(number, "retired", 0.0, 0, 100) for number in range(3)]


async def fill(store, count):
    """Groups in shadow with one change each, as learners would have published them."""
    tally = Tally()
    for turn in range(20):
        agrees = turn % 2
        tally.add(time.time(), Evidence("logged", 0, 0, 0, 2, agrees, [Slot(agrees, 0.5, True, 1, agrees)]), [agrees])
    sums, writes = codec.encode(tally.state()), []
    for number in range(count):
        summary = Summary(
            "home", f"group-{number}", "linucb", learned=number, changes=1, experts=EXPERTS, in_shadow=True
        )
        keys = keys_named("home", summary.group)
        writes.append(store.run([add(keys.summaries, [keys.id + codec.encode(summary)]), put(keys.tally, sums)]))
    await asyncio.gather(*writes)


@pytest.fixture
async def scraper(store):
    """Makes the scraper of a new worker."""
    services = []

    def new():
        services.append(Service(store))
        return Scraper(services[-1], Traffic(None))

    yield new
    for service in services:
        await service.inspector.reports.aclose()
        await service.standings.totals.aclose()


async def read(worker):
    return Scrape((await worker.text()).decode())


async def test_ten_thousand_groups_are_all_counted_in_a_bounded_number_of_series(store, scraper):
    await fill(store, 10_000)
    worker = scraper()
    scraped = await read(worker)
    assert len(scraped.matching("change_points_total")) == MOST_LABELLED + 1
    assert scraped.total("change_points_total") == scraped.total("groups") == 10_000


async def test_workers_agree_and_forgetting_a_group_lowers_no_total(store, scraper):
    await fill(store, MOST_LABELLED + 50)
    workers = [scraper(), scraper()]
    first, second = await asyncio.gather(*map(read, workers))
    assert first.matching("change_points_total") == second.matching("change_points_total")
    for group in ("group-3", "group-900"):
        await Service(store).manager.forget_group("home", group)
    after = await read(workers[1])
    assert after.total("change_points_total", group=OTHERS) == 50
    assert after.total("reward_count", group=OTHERS) == first.total("reward_count", group=OTHERS)
    assert after.total("placement_change_points_total") == MOST_LABELLED + 50
    assert len(after.matching("experts")) == len(first.matching("experts")) - 1


@pytest.mark.parametrize("count", [GROUPS_AT_ONCE, 2 * GROUPS_AT_ONCE + 1])
async def test_the_lift_is_the_reports_however_many_groups_there_are(store, scraper, count):
    await fill(store, count)
    worker = scraper()

    async def lift_is_reported():
        return (await read(worker)).matching("shadow_lift")

    await eventually_async(lift_is_reported, 60)
    other, inspector = await read(scraper()), Service(store).inspector
    report = await inspector.report(await inspector.summaries("home"), by_group=False)
    assert other.total("shadow_lift", period="all", bound="low") == pytest.approx(report.lift.low)
    assert other.total("shadow_verdict", period="recent", verdict="better") == 1
    if count > GROUPS_AT_ONCE:
        # A deleted placement's report must not stay for ever.
        (left,) = await store.read(lifetime(total_key("report", placement_id("home"))))
        assert left > 0
