"""Truth values, times, nested objects and partitions, as apps keep them."""

import datetime
import json
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from fl_client import run_plan
from tests.support.plans import succeeded
from tests.support.tables import WRITERS, database, read, refusal, spec, sql_plan

WHEN = 1709285400  # 2024-03-01 09:30 UTC
T = spec("t", "int64")


@pytest.fixture
def far_from_greenwich(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_truth_values(dtype):
    cells = ["yes", " No ", "YES", "t", "F", "True", "f", "T"]
    assert read([{"v": cells}], spec("v", dtype, (8,))) == [{"v": [1, 0, 1, 1, 0, 1, 0, 1]}]


def test_words_and_times_stay_text_unless_a_number_is_asked_for(tmp_path):
    (path := tmp_path / "a.csv").write_text("country,sex,day\nNO,F,2024-03-01\nNO,M,2024-03-01\n")
    assert read(path)[0] == {"country": [b"NO"], "sex": [b"F"], "day": [b"2024-03-01"]}


@pytest.mark.usefixtures("far_from_greenwich")
@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *((text, WHEN) for text in ("2024-03-01T09:30:00Z", "2024-03-01 09:30", "2024/3/1 9:30", "2024-03-01t09:30z")),
        *((f"2024-03-01 10:30:00{zone}", WHEN) for zone in ("+01:00", "+01", " +0100", ".999999999+01:00")),
        ("2024-03-01 09:30:00 UTC", WHEN),
        ("2024-03-01", WHEN - 34200),
        ("1969-12-31 23:59:59.5", -1),
        (datetime.date(1970, 1, 2), 86400),
        (datetime.datetime(2024, 3, 1, 9, 30), WHEN),
        (np.datetime64(WHEN * 10**9, "ns"), WHEN),
        (np.array([WHEN * 10**9], "M8[ns]"), WHEN),
    ],
    ids=str,
)
def test_times(cell, seconds):
    assert read([{"t": cell}], T) == [{"t": [seconds]}]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("01/03/2024", "month"),
        ("1.3.2024 10:00", "month"),
        ("2024-13-01", "no valid"),
        ("2024-03-01 9:30 PM", "no valid"),
    ],
)
def test_a_time_in_doubt_is_refused(cell, problem):
    assert problem in refusal([{"t": cell}], T)


@pytest.mark.parametrize(
    "kind",
    [pa.timestamp("s"), pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns"), pa.timestamp("ns", "+01:00")],
    ids=str,
)
def test_times_in_parquet(kind, tmp_path):
    times = pa.array([WHEN, None], pa.timestamp("s", kind.tz)).cast(kind)
    table = pa.table({"t": times, "list": pa.ListArray.from_arrays([0, 1, 1], times[:1])})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    features = spec("t", "int64", default=[0]), spec("list", "int64", (-1,))
    assert read(path, *features) == [{"t": [WHEN], "list": [WHEN]}, {"list": []}]


def test_times_in_numpy_and_pandas(tmp_path):
    np.savez(path := tmp_path / "a.npz", t=(times := np.array([WHEN * 10**9, "NaT"], "M8[ns]")))
    for source in (path, pd.DataFrame({"t": times}), [{"t": each} for each in times]):
        assert read(source, spec("t", "int64", default=[0])) == [{"t": [WHEN]}, {}]


@pytest.mark.parametrize("stored", [f"datetime({WHEN}, 'unixepoch')", WHEN])
def test_float32_warns_once_where_it_rounds_a_time(stored, tmp_path, caplog):
    path = database(tmp_path / "a.db", f"CREATE TABLE e (t); INSERT INTO e VALUES ({stored}), ({stored})")
    assert read(path, T) == [{"t": [WHEN]}] * 2
    assert read([{"t": "1970-01-02"}], spec("t")) == [{"t": [86400]}]
    assert not caplog.text
    assert read(path, spec("t")) == [{"t": [np.float32(WHEN)]}] * 2
    assert caplog.text.count("128 seconds") == 1


NESTED = [{"user": {"age": 30, "home": {"at": [1, 2]}}, "y": 1}, {"user": None, "y": 0}]
DOTTED = (
    spec("user.age", "int64", default=[0]),
    spec("User.home.at", shape=(2,), default=[0.0, 0.0]),
    spec("y", "int64"),
)


def nested_sources(folder):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in NESTED))
    (folder / "a.json").write_text(json.dumps({"rows": NESTED}))
    pd.DataFrame(NESTED).to_json(folder / "columns.json")
    pyarrow.parquet.write_table(pa.Table.from_pylist(NESTED), folder / "a.parquet")
    return [*folder.iterdir(), NESTED, pd.DataFrame(NESTED), pl.DataFrame(NESTED), pa.Table.from_pylist(NESTED)]


def test_nested_objects(tmp_path):
    for source in nested_sources(tmp_path):
        assert read(source, *DOTTED) == [{"user.age": [30], "User.home.at": [1, 2], "y": [1]}, {"y": [0]}]
        assert read(source) == [{"user.age": [30], "user.home.at": [1, 2], "y": [1]}, {"y": [0]}]
        assert "no column for 'user.name'" in refusal(source, spec("user.name"))


def test_a_file_of_one_nested_row(tmp_path):
    (path := tmp_path / "a.json").write_text('{"user": {"age": 30}}')
    assert read(path, DOTTED[0]) == [{"user.age": [30]}]


def test_a_dotted_key_and_a_nested_one_are_rivals():
    assert "could each be" in refusal([{"a.b": 1, "a": {"b": 2}}], spec("a.b"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_sql_still_gets_an_object_whole(name, tmp_path):
    nested_sources(tmp_path)
    plan = sql_plan("SELECT sum(json_extract(user, '$.age')) AS n FROM t", vectors={"n": "INT32"})
    assert succeeded(run_plan(plan, examples=f"{tmp_path / name}?expose=t")).update["n"] == 30


def partitioned(folder, kind):
    for number, part in enumerate(["year=2023/country=de", "year=2024/country=a%2Fb"]):
        (folder / part).mkdir(parents=True)
        WRITERS[kind](folder / part / kind, {"n": np.array([number, number])})
    return folder


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if "tfrecord" not in kind and kind != "lists.csv"])
def test_partitions(kind, tmp_path):
    folder = partitioned(tmp_path / "seed=1" / "events", kind)
    features = spec("n", "int64"), spec("year", "int64"), spec("Country", "string")
    first, second = {"n": [0], "year": [2023], "Country": [b"de"]}, {"n": [1], "year": [2024], "Country": [b"a/b"]}
    assert read(folder, *features) == read(f"{folder}/*/*/*", *features) == [first, first, second, second]
    assert read(folder / "year=2023" / "country=de" / kind, *features) == [first, first]
    assert read(folder)[0] == {"n": [0], "year": [2023], "country": [b"de"]}


def test_partitions_as_arrow_writes_them(tmp_path):
    table = pa.table({"n": [1, 2, 3], "city": ["São Paulo", "007", None]})
    pyarrow.parquet.write_to_dataset(table, tmp_path, ["city"])
    rows = read(tmp_path, spec("n", "int64"), city := spec("city", "string", default=[b""]))
    assert sorted(rows, key=lambda row: row["n"]) == [
        {"n": [1], "city": ["São Paulo".encode()]},
        {"n": [2], "city": [b"007"]},
        {"n": [3]},
    ]
    assert len(read(tmp_path, city)) == 3


def test_a_files_own_column_wins(tmp_path):
    (tmp_path / "n=1").mkdir()
    (tmp_path / "n=1" / "a.csv").write_text("N\n2\n")
    assert read(tmp_path, spec("n", "int64")) == [{"n": [2]}]


@pytest.mark.parametrize("kind", ["a.csv", "a.parquet"])
def test_sql_compares_a_partitions_numbers_as_numbers(kind, tmp_path):
    plan = sql_plan("SELECT count(*) AS c FROM t WHERE year = 2023 AND country = 'de'", vectors={"c": "INT32"})
    assert succeeded(run_plan(plan, examples=f"{partitioned(tmp_path, kind)}?expose=t")).update["c"] == 2
