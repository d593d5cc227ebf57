from random import Random

import pytest
from msgspec import structs

from denband.api.metrics.cardinality import OTHERS, updated_series
from denband.serving.state.summaries import EventCount, Summary

MOST = 5


@pytest.mark.parametrize("kind", ["changes", "level_shifts"])
def test_totals_never_fall_and_count_each_announcement_once_as_groups_come_and_go(kind):
    rng, groups, plan = Random(0), {}, {}
    announced = counted = 0
    series = {}
    for _ in range(2_000):
        name = rng.choice([OTHERS, *"abcdefghijklmnopqrs"])
        if name not in groups:
            groups[name] = Summary("home", name, "linucb")
        elif rng.random() < 0.2:
            del groups[name]
        else:
            change = rng.random() < 0.3
            announced += change
            setattr(groups[name], kind, getattr(groups[name], kind) + change)
            groups[name].learned += 10
            groups[name].reward_sum += rng.uniform(-1, 1)

        before, plan = plan.get("home"), updated_series(plan, {"home": list(groups.values())}, MOST)
        home = plan["home"]
        assert len(home.labelled) <= MOST
        assert OTHERS not in home.labelled
        if before:
            assert before.labelled & groups.keys() <= home.labelled
        if before and before.reported:
            assert home.reported.learned >= before.reported.learned

        # As increase() counts: nothing for a series' first sample, and all of a value that has fallen.
        others = getattr(home, f"other_{kind}")
        last, series = series, {name: getattr(groups[name], kind) for name in home.labelled} | {OTHERS: others}
        counted += sum(now - last[name] if now >= last[name] else now for name, now in series.items() if name in last)
        assert counted == getattr(home, kind) == announced
    assert 100 < others < announced


def test_the_busiest_groups_get_the_places_whatever_the_order():
    groups = [Summary("home", f"g{number}", "linucb", learned=number, changes=1) for number in range(20)]
    plan = updated_series({}, {"home": groups}, MOST)
    assert plan == updated_series({}, {"home": groups[::-1]}, MOST)
    assert plan["home"].labelled == {"g15", "g16", "g17", "g18", "g19"}
    assert (plan["home"].other_changes, plan["home"].reported.learned) == (15, sum(range(15)))


def test_a_group_that_began_again_between_scrapes_adds_only_its_new_changes():
    old = Summary("home", "a", "linucb", changes=7)
    plan = updated_series(updated_series({}, {"home": [old]}), {"home": [structs.replace(old, changes=2)]})
    assert plan["home"].changes == 9


def test_an_events_totals_do_not_fall_when_a_group_is_forgotten():
    def group(name, orders):
        return Summary("home", name, "linucb", events={"order": EventCount(10 * orders, orders, 30.0 * orders)})

    plan = {}
    for groups in ([group("a", 2), group("b", 3)], [group("a", 2)], [group("a", 6)]):
        plan = updated_series(plan, {"home": groups})
    assert plan["home"].events == {"order": EventCount(90, 9, 270.0)}
