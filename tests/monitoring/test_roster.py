from random import Random

from msgspec import structs

from denband.api.metrics.roster import OTHERS, advanced
from denband.serving.state.records import Summary

ROOM = 5


def test_totals_never_fall_and_count_each_change_once_as_groups_come_and_go():
    rng, groups, roster = Random(0), {}, {}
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
            groups[name].changes += change
            groups[name].learned += 10
            groups[name].reward_sum += rng.uniform(-1, 1)

        before, roster = roster.get("home"), advanced(roster, {"home": list(groups.values())}, ROOM)
        page = roster["home"]
        assert len(page.labelled) <= ROOM
        assert OTHERS not in page.labelled
        if before:
            assert before.labelled & groups.keys() <= page.labelled
        if before and before.reported:
            assert page.reported.learned >= before.reported.learned

        # As increase() counts: nothing for a series' first sample, and all of a value that has fallen.
        last, series = series, {name: groups[name].changes for name in page.labelled} | {OTHERS: page.other_changes}
        counted += sum(now - last[name] if now >= last[name] else now for name, now in series.items() if name in last)
        assert counted == page.changes == announced
    assert 100 < page.other_changes < announced


def test_the_busiest_groups_get_the_places_whatever_the_order():
    groups = [Summary("home", f"g{number}", "linucb", learned=number, changes=1) for number in range(20)]
    roster = advanced({}, {"home": groups}, ROOM)
    assert roster == advanced({}, {"home": groups[::-1]}, ROOM)
    assert roster["home"].labelled == {"g15", "g16", "g17", "g18", "g19"}
    assert (roster["home"].other_changes, roster["home"].reported.learned) == (15, sum(range(15)))


def test_a_group_that_began_again_between_scrapes_adds_only_its_new_changes():
    old = Summary("home", "a", "linucb", changes=7)
    roster = advanced(advanced({}, {"home": [old]}), {"home": [structs.replace(old, changes=2)]})
    assert roster["home"].changes == 9
