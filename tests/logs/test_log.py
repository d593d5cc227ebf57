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
from tests.features.support import sent_again

TABLE = "time,arm,probability,reward\n2026-01-31T09:30:00Z,a,0.25,1\n2026-01-31T09:31:00Z,b,0.75,0\n"
MORNING = datetime(2026, 1, 31, 9, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def read(path, **options):
    """Each decision's time, candidates, shown arm with its features and context, probability and rewards."""
    return [
        (event.time, event.offer.ids, sent_again(event.offer, event.shown[0]), event.logged.probability, event.rewards)
        for event in Log(path, Options(**options))
    ]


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
        TABLE.replace(",1\n", ",1\ntime,arm,probability,reward\n"),
        gzip.compress(TABLE.encode()),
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


def test_dsjson(saved):
    actions = [{"_tag": "news", "i": {"id": "n"}}, {"_tag": "sport", "j": [{"length": 3}, {"_text": "cup final"}]}]
    line = {"_label_cost": -1, "_label_probability": 0.2, "_labelIndex": 1, "a": [2, 1], "p": [0.2, 0.8]}
    line |= {"Timestamp": "2026-01-31T09:30:00.0000000Z", "c": {"User": {"_id": 7, "tier": "pro"}, "_multi": actions}}
    lines = [line, line | {"_skipLearn": True}, {"RewardValue": 1, "EventId": "late"}]
    shown = ("sport", {"j": {"length": 3, "text": ["cup", "final"]}}, {"User": {"tier": "pro"}})
    assert read(saved("\n".join(map(json.dumps, lines)))) == [(MORNING, ["news", "sport"], shown, 0.2, [1])]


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
        (TABLE.encode("utf-16"), "CSV UTF-8"),
        (b"PAR1 and nothing more", "cannot be read as Parquet"),
        (gzip.compress(TABLE.encode())[:-12], "cannot be read"),
        ("", "holds no decisions"),
    ],
)
def test_a_fault_is_named(saved, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(saved(content))


@pytest.mark.parametrize(("missing", "reward"), [(0.0, 0.0), ("drop", None)])
def test_an_empty_reward_means_what_the_user_says(saved, missing, reward):
    assert read(saved("arm,reward\na,\n"), missing_reward=missing)[0][-1] == [reward]


@pytest.mark.parametrize(("order", "month"), [("day-first", 2), ("month-first", 1)])
def test_an_ambiguous_date_is_read_as_the_user_says(order, month):
    assert datetime.fromtimestamp(values.timestamp("01/02/2026 10:00", order), UTC).month == month


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\xa0234,5", "1.2345E+03"])
def test_numbers_in_other_spellings(text):
    assert values.number(text) == 1234.5


def test_ids_that_look_alike_are_pointed_out(saved):
    log = Log(saved("arm,reward\nhat,1\nHat,0\n"))
    assert [event.offer.ids for event in log] == [["Hat", "hat"]] * 2
    assert "each spelling of 'hat'" in log.notes()[-1]


def test_what_was_left_out_is_counted(saved):
    path = saved("placement,arm,reward,colour\nhome,a,1,red\ncart,z,1,red\nhome,a,x,red\n")
    log = Log(path, Options(placement="home", skip_bad_rows=True))
    assert [event.offer.ids for event in log] == [["a"]]
    notes = " ".join(log.notes())
    for expected in ("other placements, left out: 1", "skipped as bad: 1", "line 4, column reward", "not used: colour"):
        assert expected in notes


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
