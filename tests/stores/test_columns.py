"""From columns to features, and from cells to values."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from fl_client import run_plan
from tests.support.plans import plan_of, succeeded, total
from tests.support.tables import read, refusal, serialized, spec, values_of

FLOAT, INTEGER, TEXT = spec("v"), spec("v", "int64"), spec("v", "string")


@pytest.mark.parametrize("count", [1, 20], ids=["one", "many at once"])
@pytest.mark.parametrize(
    ("dtype", "cell", "value"),
    [
        *(("float32", cell, 3.0) for cell in (3, "3", " 3.0 ", "3e0", "+3", np.uint8(3), decimal.Decimal(3))),
        *(("int64", cell, 3) for cell in (3.0, "3.0", "03", "0.3e1", np.float16(3), decimal.Decimal("3.00"))),
        *(("int64", cell, 2**53 + 1) for cell in (2**53 + 1, "9007199254740993", "9007199254740993.0")),
        *(("int64", cell, 1) for cell in (True, "TRUE", np.True_)),
        ("float32", "-inf", -np.inf),
        ("float32", "\u22122.5", -2.5),
        ("string", "007", b"007"),
        ("string", "NA", b"NA"),
        ("string", 7, b"7"),
        ("string", "é", "é".encode()),
        ("string", b"\xff\0", b"\xff\0"),
        ("string", datetime.date(2024, 1, 2), b"2024-01-02"),
    ],
)
def test_values_take_the_dtype_that_the_plan_parses(dtype, cell, value, count):
    assert read([{"v": [cell] * count}], spec("v", dtype, (count,))) == [{"v": [value] * count}]


@pytest.mark.parametrize("count", [1, 20], ids=["one", "many at once"])
@pytest.mark.parametrize(
    ("dtype", "cell", "problem"),
    [
        *(("int64", cell, "not whole") for cell in (4321.5, "4321.5")),
        *(("int64", cell, "out of range") for cell in (2**63, "4321e99999999", np.uint64(2**63), np.inf)),
        *(("float32", cell, "too large") for cell in (4321e40, "4321e400", 10**400)),
        *(("float32", cell, "not a number") for cell in ("4321 kg", "4_321", "0x4321", "4321%", "٤٣٢١")),
        *(("float32", cell, "no default") for cell in (None, "", "NA", np.nan, "nan")),
        pytest.param("float32", pd.NA, "no default", marks=pytest.mark.needs("pandas")),
        ("float32", "4,321", "decimals or thousands"),
        ("float32", b"4321", "type bytes"),
        ("int64", datetime.time(1, 2), "type time"),
        ("string", 4321.0, "type float"),
    ],
)
def test_an_error_says_where_and_what_was_expected_but_not_the_value(dtype, cell, problem, count):
    message = refusal([{"v": [1] * count}, {"v": [cell] * count}], spec("v", dtype, (count,)))
    assert f"row 2, column 1: the plan reads 'v' as {dtype}[{count}]" in message
    assert problem in message
    assert "321" not in message


@pytest.mark.parametrize(
    "row",
    [
        {"x": list(range(12))},
        {"x": np.arange(12).reshape(2, 3, 2)},
        {"x": np.arange(12).reshape(3, 4).tolist()},
        {"x": str(list(range(12)))},
        {"x": str(np.arange(12.0).reshape(3, 4))},
        {"x": " ".join(map(str, range(12)))},
        {"x": ",".join(map(str, range(12)))},
        {f"x_{i}": i for i in sorted(range(12), key=str)},
        {f" X_{i + 1:02}": i for i in range(12)},
    ],
)
def test_the_forms_of_a_vector(row):
    assert read([row], spec("x", shape=(4, 3))) == [{"x": list(range(12))}]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"x": [1, 2]}, "has 2 value(s)"),
        ({"x": 1}, "has 1 value(s)"),
        ({"x_0": 1, "x_2": 1, "x_3": 1}, "lack number 1"),
        ({"x_1": 1, "x_2": 1}, "lack number 0"),
        ({"x_0": 1, "x_1": 1}, "2 numbered columns"),
        ({"x_0": 1, "x_1": "?", "x_2": 1}, "column 2"),
        ({"x": [1, 2, 3], "x_0": 1, "x_1": 1, "x_2": 1}, "could each be"),
        ({"X": [1, 2, 3], " X": [1, 2, 3]}, "could each be"),
        ({"a": 1, **{f"b_{i}": 1 for i in range(500)}}, "Rename one of its 501 column(s)"),
    ],
)
def test_columns_that_do_not_fit(row, problem):
    assert problem in refusal([row], spec("x", shape=(3,)))


def test_an_exact_name_wins_and_other_columns_stay_out():
    assert read([{"V": 1, "v": 2, "v_1": 3, "secret": object()}], FLOAT) == [{"v": [2]}]
    assert "no column for 'V'" in refusal([{"v": 1}], FLOAT, spec("V"))


def test_missing_values():
    optional = spec("v", default=[9.0])
    assert read([{"v": 1}, {"v": None}, {"v": "n/a"}, {}], optional) == [{"v": [1]}, {}, {}, {}]
    assert read({"v": np.ma.array([1, 2], mask=[0, 1])}, optional) == [{"v": [1]}, {}]
    assert read([{"v_0": 1, "v_1": ""}], spec("v", shape=(2,), default=[8.0, 9.0])) == [{"v": [1, 9]}]
    assert read([{"v_0": 1, "v_1": 2, "v_2": ""}], spec("v", shape=(-1,))) == [{"v": [1, 2]}]
    assert read([{"v": ""}], TEXT) == [{"v": [b""]}]
    assert "row 2 has no column for 'v'" in refusal([{"v": 1}, {"w": 1}], INTEGER)
    # All defaults would be training on nothing.
    assert all("no column for 'v'" in refusal(source, optional) for source in ([{"w": 1}], {"w": [1]}))


def test_an_absent_optional_column_is_mentioned(caplog):
    assert read({"v": [1]}, FLOAT, spec("w", default=[0.0])) == [{"v": [1]}]
    assert "no column 'w', so the plan's default is used" in caplog.text


@plan_of
def with_default(feeds):
    features = {"n": tf.io.FixedLenFeature([2], tf.int64, [100, 1000])}
    return {"sum": total(feeds.examples().map(lambda x: tf.reduce_sum(tf.io.parse_single_example(x, features)["n"])))}


def test_the_plans_own_default_is_used(tmp_path, engine):
    (path := tmp_path / "a.csv").write_text("id,n_0,n_1\na,1,2\nb,,3\nc,,\n")
    assert succeeded(run_plan(with_default(), examples=path, engine=engine)).update == {"sum": 1206}


@pytest.mark.parametrize("cell", [["a", "b"], '["a", "b"]', "['a', 'b']", "['a' 'b']", np.array(["a", "b"])])
def test_lists_of_text(cell):
    assert read([{"v": cell}], spec("v", "string", (-1,))) == [{"v": [b"a", b"b"]}]


def test_sequence_features():
    features = [spec("a", shape=(-1, 2), layout="sequence"), spec("b", "int64", (-1, -1), layout="sequence"), INTEGER]
    (example,) = map(
        tf.train.SequenceExample.FromString,
        serialized([{"a": [[1, 2], [3, 4]], "b": "[[1], [], [2, 3]]", "v": 5}], *features),
    )
    lists = {name: list(map(values_of, steps.feature)) for name, steps in example.feature_lists.feature_list.items()}
    assert lists == {"a": [[1, 2], [3, 4]], "b": [[1], [], [2, 3]]}
    assert values_of(example.context.feature["v"]) == [5]


def test_without_a_plan_every_row_has_a_say_in_a_columns_type(tmp_path):
    (path := tmp_path / "a.csv").write_text(',i,f,code,w,x_0,x_1,l\n0,1,1,12,a,1,2,"[1, 2]"\n1,,2.5,007,3,3,4.5,[]\n')
    first, second = read(f"{path}?text=w")
    assert first == {"i": [1], "f": [1], "code": [b"12"], "w": [b"a"], "x": [1, 2], "l": [1, 2]}
    assert second == {"f": [2.5], "code": [b"007"], "w": [b"3"], "x": [3, 4.5], "l": []}
    assert [type(first[name][0]) for name in "ifx"] == [int, float, float]
