"""CSV and JSON as people save them."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_client import FileStore
from fl_client.stores.formats import json_rows
from fl_client.stores.formats import text as text_files
from tests.support.tables import read, refusal, spec

FEATURES = (spec("x"), spec("y", "int64"), spec("note", "string"))
ROWS = [[1.125, 3, "café €"], [-1234.5, 4, 'two\nlines, a ; and a "quote"'], [0.5, 5, "007"]]
EXPECTED = [{"x": [x], "y": [y], "note": [note.encode()]} for x, y, note in ROWS]


@given(
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    rename=st.sampled_from([str, str.upper, str.title, " {} ".format]),
    titles=st.sampled_from([[], [["Export"]], [["x", "against y"], [], ["sep=;", "", ""]], [[]]]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
    order=st.permutations(range(3)),
    padding=st.sampled_from([[], [""], ["", ""]]),
)
def test_any_mix_of_habits_gives_the_same_examples(
    tmp_path_factory, delimiter, decimal, encoding, line_end, quoting, rename, titles, gap, order, padding
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows(titles)
    for row in [map(rename, ["x", "y", "note"]), *([str(x).replace(".", decimal), y, note] for x, y, note in ROWS)]:
        cells = list(row)
        writer.writerows([[cells[at] for at in order] + padding, *gap])
    path = tmp_path_factory.mktemp("saved") / "a.csv"
    path.write_bytes(text.getvalue().replace("\n", line_end).encode(encoding))
    assert read(path, *FEATURES) == EXPECTED
    assert [{name.lower(): value for name, value in row.items()} for row in read(path)] == EXPECTED


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x;y\n1,250;1\n0,5;1\n", [1.25, 0.5]),
        ("x;y\n1.250;1\n0,5;1\n", [1250, 0.5]),
        ("x;y\n1.250;1\n0.5;1\n", [1.25, 0.5]),
        ("x;y\n1.250,5;1\n1 250,5;1\n", [1250.5, 1250.5]),
        ("x,y\n1.250,1\n", [1.25]),
        ('x,y\n"1,250",1\n0.5,1\n', [1250, 0.5]),
        ("x\n1,5\n\n2\n", [1.5, 2]),
        ("x, y\n1.5, 1\n", [1.5]),
        ("# x,y\n1.5,1", [1.5]),
        ("x,y\n1,1\nx,y\n2,1\n", [1, 2]),
        ("x,y\n", []),
    ],
)
def test_numbers_and_layouts(saved, content, values):
    assert [row["x"][0] for row in read(saved(content), spec("x"))] == values


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("x;y\n4,321;1\n", "row 2, column 1: the plan reads 'x' as float32, but its '.' or ',' could mark"),
        ("x;y\n4.321;1\n", "?decimal="),
        ('x,y\n"4,321",1\n', "?decimal="),
        ("x;y\n0,5;1\n4321.5;1\n", "row 3, column 1"),
        ("Title\n\nx,y\n1,1\n\n4321a,1\n", "row 6, column 1"),
        ("x,y\n4321,5,1\n", "row 2 has 3 cells, but the header in row 1 has 2"),
        ('x,y\n1,1\n"4321,1\n2,1\n', "row 3 is truncated or corrupt"),
        ("x,x\n1,4321\n", "could each be"),
        ("Title\na;b\n1,5;4321\n2,5;1\n", "Rename one of its 2 column(s)"),
        ("4321,1\n2,1\n", "no header row"),
        ("secret,4321\nother,1\n", "no header row"),
        ("secret,more\nother,words\n", "no header row"),
        ("id,x\n1,4321\nTotal,4321\n", "row 3 looks like a row of totals"),
        ("", "is empty"),
        (b"x,y\n1,\xc3\xa9\n4321,\xff\n", "is damaged, or is not utf-8"),
        ("x,y\n1,1\n".encode("utf-16")[:-1], "is damaged, or is not utf-16"),
        (b"x,y\n1,1\n" + bytes(100), "row 3 has 1 cells"),
    ],
)
def test_what_cannot_be_read_is_named_but_not_quoted(saved, content, problem):
    path = saved(content)
    message = refusal(path, spec("x"))
    assert str(path) in message
    assert problem in message
    assert not any(private in message.replace(str(path), "") for private in ("321", "secret"))


def test_options_settle_what_the_file_does_not(saved):
    path = saved("x:note\n1,250:привет\n".encode("cp1251"))
    for source in (
        f"{path}?decimal=,&encoding=cp1251&delimiter=:",
        FileStore(path, decimal=",", encoding="cp1251", delimiter=":"),
    ):
        assert read(source, spec("x"), spec("note", "string")) == [{"x": [1.25], "note": ["привет".encode()]}]


def test_the_encoding_is_worked_out_once_until_the_file_changes(saved):
    path, scans = saved("x,note\n1,é\n".encode("cp1252")), text_files._encoding_of.cache_info().misses
    assert read(path) == read(path) == [{"x": [1], "note": ["é".encode()]}]
    assert text_files._encoding_of.cache_info().misses == scans + 1
    assert read(saved("x,note\n1,é\n")) == [{"x": [1], "note": ["é".encode()]}]


PRICES = "item,count,price\n{}tea,3,1.5\nmilk,4,2.5\nrice,5,0.25\n{}"


@pytest.mark.parametrize(
    ("first", "last", "problem"),
    [
        ("", "Total,12,4.25", "row 5 looks like a row of totals"),
        ("", "Total,,", "row 5 looks like a row of totals"),
        ("", "Yhteensä,12,4.25", "row 5 looks like a row of totals"),
        ("", ",12,4.25", "row 5 looks like a row of totals"),
        ("", "Total,12,4.25\nAverage,4,1.42", "row 5 looks like a row of totals"),
        ("", "Total,12,4.25\nPrices of May,,", "row 5 looks like a row of totals"),
        ("", "Subtotal,12,4.25\nsalt,1,1", "row 5 looks like a row of totals"),
        ("", "Average,4,1.42", "row 5 looks like a row of totals"),
        ("Total,12,4.25\n", "", "row 2 looks like a row of totals"),
        (",pieces,EUR\n", "", "row 2, column 2 is not a number"),
        ("", "salt,1,#DIV/0!", "row 5, column 3 is not a number"),
        ("", "salt,about 1,1", "row 5, column 2 is not a number"),
        ("", "salt,1,01.02.2024", "row 5, column 3 is not a number"),
        ("", "salt,-,1\n" * 9, "row 5, column 2 is not a number"),
        ("", "salt,1,(1.5)", "row 5, column 3 is read as float32"),
        ("", "salt,1,$2", "row 5, column 3 is read as float32"),
    ],
)
def test_without_a_plan_an_odd_row_or_cell_is_named(saved, first, last, problem):
    assert problem in refusal(saved(PRICES.format(first, last)))


def test_a_last_row_that_says_total_is_judged_by_its_numbers_if_the_plan_reads_that_word(saved):
    features = spec("item", "string"), spec("count", "int64")
    assert read(saved(PRICES.format("", "total,1,1")), *features)[-1] == {"item": [b"total"], "count": [1]}
    assert "row of totals" in refusal(saved(PRICES.format("", "total,12,4.25")), *features)


def test_a_row_of_totals_in_json(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"name": "tea", "a": 15}, {"name": "Total", "a": 15}]))
    assert "row 2 looks like a row of totals" in refusal(path)


def test_a_programs_own_rows_may_say_total():
    assert read([{"word": "total", "uses": 3}]) == [{"word": [b"total"], "uses": [3]}]


def test_a_total_of_rounded_numbers(saved):
    assert "row 7 looks like a row of totals" in refusal(saved("item,a\n" + "tea,1.33\n" * 5 + ",6.67"))


def test_rounding_does_not_make_a_sum_of_any_number(saved):
    assert len(read(saved("item,a\n" + "tea,1.5\ntea,-1.5\n" * 50 + ",0.5"))) == 101


def test_a_column_that_is_declared_text_may_say_total(saved):
    path = saved(PRICES.format("mean,1,1\n", "total,1,1"))
    assert len(read(f"{path}?text=item")) == 5


def test_a_short_series_is_no_sum(saved):
    assert len(read(saved("a,b\n1,2\n2,4\n3,6\n"))) == 3


def test_text_columns_may_hold_numbers(saved):
    path = saved("house,word\n12,tea\n12a,milk\n14,42\n")
    assert read(f"{path}?text=house")[2] == {"house": [b"14"], "word": [b"42"]}
    assert "no column 'home'" in refusal(FileStore(path, text=["home"]))


def test_a_long_cell_leaves_the_hosts_csv_limit_alone(saved):
    limit = csv.field_size_limit()
    assert read(saved(f'x,y\n"{[0.5] * 50_000}",1\n'), spec("x", shape=(50_000,))) == [{"x": [0.5] * 50_000}]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_in_any_encoding_and_across_buffers(saved, monkeypatch, chunk, encoding):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    rows = [{"Note": note, " Y": y, "x": x, "other": [-float("inf"), {}]} for x, y, note in ROWS]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for name, text in (("a.jsonl", lines), ("b.json", lines), ("c.json", json.dumps(rows, indent=2))):
        assert read(saved(text.encode(encoding), name), *FEATURES) == EXPECTED


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"x": 1}\n\n{"x": "4321a"}\n', "row 3, column 1"),
        ('{"x": 1}\n{"x": 4321,}\n{"x": 1}\n', "line 2 is not valid JSON"),
        ('[{"x": 1} {"x": 4321}]', "line 1 is not valid JSON"),
        ("[4321]", "row 1 is a int"),
        ("[" * 100_000, "not valid JSON"),
        ('{"train": [{"x": 4321}], "test": [{"x": 1}]}', "?table=NAME"),
    ],
    ids=range(6),
)
def test_bad_json(saved, content, problem):
    message = refusal(path := saved(content, "a.json"), spec("x"))
    assert problem in message
    assert "321" not in message.replace(str(path), "")
