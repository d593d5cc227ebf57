import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from benchmarks.environments.logs import linear_rows, write_lines
from denband.errors import InvalidInputError
from denband.logs import values
from denband.logs.columns import ROLES
from denband.logs.log import Log, Options
from denband.logs.times import Times
from loadtest.log_formats import FORMATS, shop_rows
from tests.logs.support import read

TABLE = "time,arm,probability,reward\n2026-01-31T09:30:00Z,a,0.25,1\n2026-01-31T09:31:00Z,b,0.75,0\n"
MORNING = datetime(2026, 1, 31, 9, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", "),
        "sep=;\n" + TABLE.replace(",", ";").replace("0.", "0,"),
        "Clicks, January\n\n" + TABLE + ",,,\n\n",
        TABLE.replace("0.25,1", "25%,TRUE").replace("0.75,0", "75%,no"),
        TABLE.replace("time,arm,probability,reward", "Timestamp,Item ID,Propensity,Click"),
        TABLE.replace("2026-01-31T", "31/01/2026 ").replace("Z", ""),
        TABLE.replace("2026-01-31T", "1/31/26 ").replace(":00Z", " AM"),
        TABLE.replace("2026-01-31T09:30:00Z", "46053.395833333336").replace("2026-01-31T09:31:00Z", "46053.39652778"),
        TABLE.replace(",1\n", ",1\n,a Total,,1\n"),
        "[Clicks]\n" + TABLE + "Grand Total,,,1\n",
        TABLE + ",Total,1,1\n,Average:,0.5,0.5\n",
        TABLE.replace(",1\n", ",1\nSubtotal,,,1\n"),
        TABLE.replace("reward", "cost").replace(",1\n", ",-1\n"),
        TABLE.replace(",1\n", ",1\ntime,arm,probability,reward\n"),
        gzip.compress(TABLE.encode(), mtime=0),
        '{"time": 1769851800000, "arm": "a", "probability": "0.25", "reward": true}\n\n'
        '{"time": 1769851860, "logged": {"arm": "b", "probability": 0.75}, "reward": 0}',
    ],
)
def test_files_as_people_save_them(saved, content):
    assert read(saved(content)) == [
        (MORNING, ["a", "b"], ("a", None, None), 0.25, [1]),
        (MORNING + 60, ["a", "b"], ("b", None, None), 0.75, [0]),
    ]


def test_json_lines_parquet_and_csv_agree(tmp_path):
    rows = [row | {"context": {"device": "phone"}} for row in linear_rows(5, arms=3, width=2)]
    table = pa.Table.from_pylist(rows)
    table = table.set_column(0, "time", table["time"].cast(pa.timestamp("ns", "UTC")))
    parquet.write_table(table, tmp_path / "log.parquet")
    lines = ["time,candidates,logged.arm,logged.probability,context.device,reward"]
    for row in rows:
        candidates = json.dumps(row["candidates"]).replace('"', '""')
        lines.append(f'{row["time"]},"{candidates}",{row["logged"]["arm"]},{1 / 3},phone,{row["reward"]}')
    (tmp_path / "log.csv").write_text("\n".join(lines))
    expected = read(write_lines(tmp_path / "log.jsonl", rows))
    assert [rewards for *_, rewards in expected] == [[row["reward"]] for row in rows]
    assert read(tmp_path / "log.parquet") == expected == read(tmp_path / "log.csv")


def test_columns_and_items_of_other_names(saved):
    items = saved("id,price,kind\n007,2.5,hat\nb,4,shoe\n", "items.csv")
    log = saved("sku,candidates,sale,ua,zip,notes\n007,007|b|c,9.5,phone,01234,x\n")
    columns = {"arm": "sku", "reward": "Sale", "context.device": "ua", "context.zip": "zip"}
    shown = ("007", {"price": 2.5, "kind": "hat"}, {"device": "phone", "zip": "01234"})
    assert read(log, columns=columns, items=items) == [(None, ["007", "b", "c"], shown, None, [9.5])]


def test_an_exported_slate(saved):
    row = {"candidates": ["a", "b", "c"], "logged": {"arms": ["c", "a"], "probabilities": [0.5, None]}}
    (event,) = Log(saved(json.dumps(row | {"rewards": [None, 1], "partial": True, "group": "g", "mode": "live"})))
    assert (event.shown, event.rewards, event.partial, event.group) == ([2, 0], [None, 1], True, "g")


def test_the_open_bandit_layout(saved):
    saved(",item_id,item_feature_0\n0,0,-0.5\n1,1,0.5\n", "item_context.csv")
    header = (
        ",timestamp,item_id,position,click,propensity_score,user_feature_0,user-item_affinity_0,user-item_affinity_1"
    )
    path = saved(f"{header}\n0,2026-01-31 09:30:00+00:00,1,2,1,0.5,12e4,0.0,3.0\n")
    shown = ("1", {"item_feature_0": 0.5, "affinity": 3}, {"user_feature_0": "12e4"})
    assert read(path) == [(MORNING, ["0", "1"], shown, 0.5, [1])]
    assert next(iter(Log(path))).first_slot == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("0.75", "75"), "line 3, column probability: 75 is not a probability"),
        (TABLE.replace(",0\n", ",maybe\n"), "line 3, column reward: 'maybe' is not a plain number"),
        (TABLE.replace(",0\n", ",inf\n"), "line 3, column reward"),
        (TABLE.replace(",0\n", ",\n"), "line 3, column reward: is empty.*--missing-reward"),
        (TABLE.replace(",0\n", ',"1,234"\n'), "line 3, column reward: .*thousands or decimals"),
        (TABLE.replace(",b,", ",,"), "line 3, column arm: is empty"),
        (TABLE.replace(",0\n", ",0,0\n"), "line 3: has 5 cells"),
        (TABLE.replace("2026-01-31T", "01/02/2026 "), "line 2, column time: .*--dates"),
        ('Title\nnote,item,click\n"two\nlines",a,1\n,b,x', "line 5, column click"),
        ("sku,reward\na,1", "line 1: no column holds the arm.*--column arm=NAME from: sku, reward"),
        ("arm,reward,reward\na,1,0", "line 1, column reward: is in the header twice"),
        ("item,candidates,reward\nz,a|b,1", "line 2, column item: 'z' is not among the candidates"),
        ("arm,position,reward\na,0,1", "line 2, column position"),
        ("arm,placement,reward\na,home,1\na,cart,1", "'home' and 'cart'.*--placement"),
        ('{"arm": "a", "reward": 1}\n{"arm": "a", "rew', "line 2: must be one whole JSON object"),
        ('{"arms": ["a", "b"], "rewards": [1]}', "line 1, column rewards: has 1 rewards for 2 arms"),
        ('{"arm": 1, "reward": 1, "candidates": [{"id": 1, "features": [1e99]}]}', r"column candidates\[0\].features"),
        ('{"_label_cost": 0, "_labelIndex": 3, "c": {"_multi": [{}]}}', "line 1, column _labelIndex"),
        ('[{"arm": "a", "reward": 1}]', "one JSON array"),
        ('{"arm": "a", "reward": Infinity}', "line 1: .*Infinity is not a number"),
        ("arm,price\na,1", "--column reward=NAME, or cost=NAME if less is better"),
        ("arm,reward,pdrop\na,0,1", "line 2, column pdrop: 1 is not a chance"),
        ("arm,reward,time\na,1,09:30", "line 2, column time: .*lacks a year"),
        ("arm,reward,time\na,1,31/01/2026\na,1,01/31/2026", "line 3, column time: .*day-first"),
        ("arm,reward,time\na,1,46053\na,1,99000", "line 3, column time: 99000 is not a spreadsheet's day"),
        (TABLE.encode("utf-16"), "CSV UTF-8"),
        (b"PAR1 and nothing more", "cannot be read as Parquet"),
        (gzip.compress(TABLE.encode(), mtime=0)[:-12], "cannot be read"),
        ("", "holds no decisions"),
    ],
)
def test_a_fault_is_named(saved, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(saved(content))


@pytest.mark.parametrize(("missing", "reward"), [(0.0, 0.0), ("drop", None)])
def test_an_empty_reward_means_what_the_user_says(saved, missing, reward):
    assert read(saved("arm,reward\na,\n"), missing_reward=missing)[0][-1] == [reward]


@pytest.mark.parametrize(
    "text", ["01/02/2026 10:00", "1-2-26T10:00:00.0", "10:00 01.02.2026", "Sun, 1 2 2026, 11:00 am +01:00"]
)
def test_an_ambiguous_date_is_read_as_the_user_says(text):
    assert Times("day-first").read(text) == datetime(2026, 2, 1, 10, tzinfo=UTC).timestamp()
    assert Times("month-first").read(text) == datetime(2026, 1, 2, 10, tzinfo=UTC).timestamp()
    with pytest.raises(ValueError, match="--dates"):
        Times(None).read(text)


@pytest.mark.parametrize(
    "text",
    ["2026/1/31 9:30", "31 Jan 2026 09:30", "Sat Jan 31 09:30:00 UTC 2026", "31-Jan-26 9:30 AM", "20260131T0930"],
)
def test_dates_in_other_spellings(text):
    assert Times(None).read(text) == MORNING


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\xa0234,5", "1.2345E+03"])
def test_numbers_in_other_spellings(text):
    assert values.number(text) == 1234.5


def test_ids_that_look_alike_are_pointed_out(saved):
    log = Log(saved("arm,reward\nhat,1\nHat,0\n"))
    assert [event.offer.ids for event in log] == [["Hat", "hat"]] * 2
    assert "each spelling of 'hat'" in log.notes()[-1]


@pytest.mark.parametrize("other", ["KÖLN", "Ko\u0308ln", "Köln.", "\uff2böln"])
def test_so_are_groups_and_categories(saved, other):
    log = Log(saved(f"arm,reward,group,context.city\na,1,Köln,Köln\na,1,{other},{other}\n"))
    assert len({event.group for event in log}) == 2
    assert "each spelling of 'köln' counts as another group" in log.notes()[-2]
    assert "another value of context.city" in log.notes()[-1]


def test_cells_become_the_features_that_a_request_would_send(saved):
    ((*_, shown, _, _),) = read(saved("arm,reward,context.member,context.country,context.age\na,1,TRUE,NO,34\n"))
    assert shown[2] == {"member": True, "country": "NO", "age": 34}
    assert shown[2]["member"] is True


def test_a_number_in_quotes_is_pointed_out(saved):
    log = Log(saved('{"arm": "a", "reward": 1, "context": {"age": "34"}}'))
    assert len(list(log)) == 1
    assert log.notes()[-1] == "The value of context.age '34' is in quotes, so it is a category, not a number."


def test_a_context_may_be_a_list_of_objects_as_in_a_request(saved):
    row = {"arm": "a", "reward": 1, "context": [{"hour": 9}, {"device": "phone"}]}
    assert read(saved(json.dumps(row)))[0][2] == ("a", None, {"hour": 9, "device": "phone"})


def test_pythons_nan_is_an_empty_cell(saved):
    row = {"arm": "NaN", "probability": float("nan"), "reward": float("nan")}
    assert read(saved(json.dumps(row)), missing_reward=0) == [(None, ["NaN"], ("NaN", None, None), None, [0])]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_decisions(tmp_path, kind):
    rows = list(shop_rows(20))
    FORMATS[kind](tmp_path / "log", rows)
    assert [(shown, probability, rewards) for *_, shown, probability, rewards in read(tmp_path / "log")] == [
        ((row["arm"], candidate["features"], row["context"]), 0.1, [row["reward"]])
        for row in rows
        for candidate in row["candidates"]
        if candidate["id"] == row["arm"]
    ]


def test_what_was_left_out_is_counted(saved):
    path = saved("placement,arm,reward,colour\nhome,a,1,red\ncart,z,1,red\nhome,a,x,red\n")
    log = Log(path, Options(placement="home", skip_bad_rows=True))
    assert [event.offer.ids for event in log] == [["a"]]
    notes = " ".join(log.notes())
    for expected in ("other placements, left out: 1", "skipped as bad: 1", "line 4, column reward", "not used: colour"):
        assert expected in notes


@pytest.mark.parametrize("other", ["x", '""', '"x"', 'x"', '"x'])
@pytest.mark.parametrize("stray", ['b,0,"x', '"b,0,x'])
def test_a_stray_quote_swallows_no_rows(saved, stray, other):
    path = saved("\n".join(["arm,reward,note", "a,1,x", stray, *["a,1,x"] * 5, f"a,1,{other}"]))
    with pytest.raises(InvalidInputError, match=r"line 3: has a quote \(\"\) that is not closed"):
        read(path)
    assert [event.line for event in Log(path, Options(skip_bad_rows=True))] == [2, 4, 5, 6, 7, 8, 9]


def test_totals_are_named_and_an_arm_may_be_called_total(saved):
    log = Log(saved("arm,reward\nShell,1\nEsso,0\nTotal,1\n"))
    assert [event.offer.ids for event in log] == [["Esso", "Shell"]] * 2
    assert "Rows of totals, left out: 1, from line 4." in log.notes()
    log = Log(saved("arm,reward\nTotal,1\nEsso,0\nTotal,1\n"))
    assert [event.logged.arm for event in log] == ["Total", "Esso", "Total"]
    assert "'Total' was taken for an arm" in log.notes()[-1]


def test_a_date_that_reads_one_way_settles_those_below(saved):
    first, second = Log(saved("arm,reward,date\na,1,31.01.2026\na,1,01.02.2026\n"))
    assert second.time - first.time == 86_400


def test_steps_give_no_dates_even_where_they_pass_those_of_spreadsheets(saved):
    assert [time for time, *_ in read(saved("arm,reward,time\na,1,1\na,1,46053\n"))] == [None, None]
    assert read(saved("arm,reward,time\na,1,46053\n"), dates="ignore")[0][0] is None


@pytest.mark.parametrize(
    ("content", "columns", "rewards", "note"),
    [
        ("arm,Cost\na,3", {}, [-3], "less is better"),
        ("arms,costs\na|b,3|0", {}, [-3, 0], "less is better"),
        ("arm,click,seconds\na,1,3", {"cost": "seconds"}, [-3], "not used: click"),
        ("arm,click,cost\na,1,3", {}, [1], "not used: cost"),
        ("arm,cost\na,3", {"reward": "cost"}, [3], "the highest wins"),
    ],
)
def test_a_cost_is_minus_a_reward(saved, content, columns, rewards, note):
    log = Log(saved(content), Options(columns))
    assert [event.rewards for event in log] == [rewards]
    assert note in " ".join(log.notes())


def test_rows_are_learned_in_proportion_to_their_weights(saved):
    def repeats(rows, times):
        """The mean for each of the rows."""
        found = [event.repeats for event in Log(saved("\n".join(["arm,reward,pdrop", *rows * times])))]
        return [sum(found[place :: len(rows)]) / times for place in range(len(rows))]

    assert repeats(["a,1,0.9", "a,0,0.899999976"], 5) == [1, 1]
    # Rare clicks are all used. Common ones are thinned too, so that the zeros come in shorter runs.
    assert repeats(["a,1,", *["a,0,0.9"] * 5], 100) == pytest.approx([1, *[10] * 5], rel=0.02)
    click, zero = repeats(["a,1,", "a,0,0.75"], 1_000)
    assert (zero / click, zero) == pytest.approx((4, 8 / 3), rel=0.1)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("a")
CELLS = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "arm"]), inner))


@settings(max_examples=100, deadline=None)
@given(st.dictionaries(st.sampled_from(list(ROLES)), CELLS, max_size=2))
def test_any_row_is_read_or_refused_by_its_line(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text(json.dumps({"arm": "a", "reward": 1} | cells))
    try:
        assert len(read(path)) == 1
    except InvalidInputError as error:
        assert "line 1" in error.field
