"""The option bad_rows=skip: the result is that of the good rows alone, and the others are counted."""

import json

import numpy as np
import pytest

from fl_client import ExampleSelector, FileStore, InvalidArgumentError, Outcome, run_plan
from fl_client.opstats.store import OpStatsStore
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example
from tests.support.cli import in_process
from tests.support.paths import DIGITS, assert_update_matches, files_of
from tests.support.plans import URI, numbers, plan_of, succeeded, summing, total
from tests.support.tables import WRITERS, read, refusal, source_of, spec, sql_plan, write_csv

N, WORD = spec("n", "int64"), spec("word", "string")
SKIP = "?bad_rows=skip"


@plan_of
def twice(feeds):
    return {"sum": total(feeds.numbers().repeat(2))}


@plan_of
def first_three(feeds):
    return {"sum": total(feeds.numbers().take(3))}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"{tmp_path / name}"

    return save


def digits(count=40):
    random = np.random.default_rng(0)
    return {"x": random.integers(0, 16, (count, 64)) / 16, "y": random.integers(0, 10, count)}


def spoiled():
    columns = digits()
    columns["x"][[0, 7, 39], [3, 0, 63]] = np.inf, np.nan, -np.inf
    return columns


def summed(source, plan=summing):
    result = succeeded(run_plan(plan(), examples=source))
    return result.update["sum"], result.collections[URI].skipped_rows


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_trains_as_on_the_good_rows(kind, tmp_path):
    good = {name: np.delete(column, [0, 7, 39], 0) for name, column in digits().items()}
    result = succeeded(run_plan(**files_of(DIGITS) | {"examples": f"{source_of(kind, tmp_path, spoiled())}{SKIP}"}))
    assert_update_matches(result.update, run_plan(**files_of(DIGITS) | {"examples": good}).update)
    assert result.collections["app:/train"].skipped_rows == 3
    (warning,) = result.warnings
    assert "Skipped 3 row(s)" in warning


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("kind", ["a.csv", "a.jsonl", "a.parquet", "a.db", "a.npz", "a.tfrecord"])
def test_without_the_option_the_run_points_to_it(kind, value, tmp_path):
    columns = digits()
    columns["x"][5, 5] = value
    result = run_plan(**files_of(DIGITS) | {"examples": source_of(kind, tmp_path, columns)})
    assert "bad_rows=skip" in (result.message or result.warnings[0])


def test_a_python_object_is_not_told_of_an_option_that_it_lacks():
    assert "bad_rows" not in refusal([{"n": "x"}], N)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_row_counts_once_over_several_passes(saved, isolate, tmp_path):
    source = saved("n,m\n" + "1,1\n" * 20 + ",1\n")
    result = succeeded(run_plan(twice(), examples=source + SKIP, isolate=isolate, state_dir=tmp_path))
    assert (result.update["sum"], result.example_count, result.collections[URI].skipped_rows) == (40, 40, 1)
    (warning,) = result.warnings
    assert "row 22, column 1" in warning
    (recorded,) = OpStatsStore(tmp_path).read().runs
    assert recorded.collections == result.collections


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("name", "head", "line"),
    [("a.csv", "word,n\n", '"привет",{}\n'), ("a.jsonl", "", '{{"word": "привет", "n": {}}}\n')],
)
def test_a_live_log_cut_at_any_byte_gives_only_whole_rows(saved, name, head, line, encoding):
    start, whole = ((head + line.format(1) + more).encode(encoding) for more in ("", line.format(125)))
    for size in range(len(start), len(whole) + 1):
        rows = read(saved(whole[:size], name) + SKIP + "&max_bad_share=0.5", WORD, N)
        assert rows in ([{"word": ["привет".encode()], "n": [n]} for n in ns] for ns in ([1], [1, 125]))
    assert len(rows) == 2


def test_a_half_written_line_is_counted_but_is_never_too_many(saved):
    assert summed(saved("n\n1\n12") + SKIP + "&max_bad_share=0") == (1, 1)
    assert summed(saved('{"n": 1}\n{"n": 12', "a.jsonl") + SKIP) == (1, 1)
    assert summed(saved('{"n": 1}\n{"n": 12}', "a.jsonl") + SKIP) == (13, 0)


def test_the_rest_of_a_line_that_is_written_during_the_pass_is_no_row(saved):
    examples = FileStore(path := saved("n\n1\n12")).create_iterator(ExampleSelector())
    next(examples), next(examples)
    with open(path, "a") as log:  # noqa: PTH123
        log.write("5\n")
    assert list(examples) == []


@pytest.mark.parametrize(
    "line", ["1", "1,a,b", '1,"a"b', "x,a", "1.5,a", "inf,a", ",a", "1,", "1,\udcff", "\0\0\0"], ids=ascii
)
def test_bad_lines_of_csv(saved, line):
    content = f"n,word\n2,é\n{line}\n" + "2,é\n" * 10
    assert (
        read(saved(content.encode(errors="surrogateescape")) + SKIP, N, WORD)
        == [{"n": [2], "word": ["é".encode()]}] * 11
    )


@pytest.mark.parametrize(
    "line", ['{"n":', '{"n": 1, "m{"n": 1}', "{}", '{"n": null}', "7", "[INFO] up", "2024-01-01 up", '{"n": [1, 1]}']
)
def test_bad_lines_of_json(saved, line):
    assert summed(saved('{"n": 2}\n' + line + "\n" + '{"n": 2}\n' * 10, "a.jsonl") + SKIP) == (22, 1)


def test_the_lines_that_a_stray_quote_swallows_all_count(saved):
    assert "21 of the 41 rows" in refusal(saved("n\n" + "1\n" * 20 + '"1\n' + "1\n" * 20) + SKIP, N)


def test_a_cut_or_damaged_tfrecord(tmp_path):
    write_records(path := tmp_path / "a.tfrecord", numbers(*[1] * 20))
    content, size = path.read_bytes(), path.stat().st_size // 20
    for cut in range(1, size):
        path.write_bytes(content[:-cut])
        assert read(f"{path}{SKIP}", N) == [{"n": [1]}] * 19
    assert "bad_rows=skip" in refusal(path, N)
    path.write_bytes(content[: size + 14] + b"?" + content[size + 15 :])
    assert summed(f"{path}{SKIP}") == (19, 1)
    path.write_bytes(content[:size] + b"?" + content[size + 1 :])
    assert "corrupt" in refusal(f"{path}{SKIP}", N)


def test_serialized_examples_that_the_plan_could_not_parse(tmp_path):
    bad = [example(m=1), example(n=1.5), example(n=[1, 2]), b"\xff"]
    write_records(path := tmp_path / "a.tfrecord", [*bad, *[example(n=1, unread=np.nan)] * 40])
    assert summed(f"{path}{SKIP}") == (40, 4)


def test_a_default_wins_over_skipping(saved):
    features = spec("n", "int64", default=[9]), spec("word", "string", default=[b"none"])
    assert read(saved("n,word,id\n,a,1\n1,,2\n") + SKIP, *features) == [{"word": [b"a"]}, {"n": [1]}]


def test_the_share(saved):
    source = saved("n\n" + "x\n" * 2 + "1\n" * 18)
    assert summed(source + SKIP) == (18, 2)
    assert summed(FileStore(source, bad_rows="skip", max_bad_share=0.1)) == (18, 2)
    result = run_plan(summing(), examples=FileStore(source, bad_rows="skip", max_bad_share=0))
    assert result.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
    assert "2 of the 20 rows" in result.message
    assert "row 2, column 1" in result.message
    assert "3 of the 21 rows" in refusal(saved("n\n" + "1\n" * 18 + "x\n" * 3) + SKIP, N)


def test_a_plan_that_stops_early_is_judged_by_the_whole_file(saved):
    assert summed(saved("n\n" + "x\n" * 5 + "1\n" * 95) + SKIP, first_three) == (3, 5)
    assert "50 of the 100 rows" in run_plan(first_three(), examples=saved("n\n" + "x\n1\n" * 50) + SKIP).message


@pytest.mark.parametrize(
    ("content", "name", "problem"),
    [
        ("m,k\n1,1\n", "a.csv", "no column for 'n'"),
        ("n;m\n" + "1;1\n" * 20 + "1,234;1\n", "a.csv", "?decimal="),
        ("[" + '{"n": 1},\n' * 20, "a.json", "truncated"),
    ],
)
def test_what_is_no_single_rows_fault_stays_an_error(saved, content, name, problem):
    assert problem in refusal(saved(content, name) + SKIP, N)


@pytest.mark.parametrize(
    "options", ["bad_rows=drop", "max_bad_share=0.5", *(f"bad_rows=skip&max_bad_share={x}" for x in ("5", "5%"))]
)
def test_options_are_checked(options):
    with pytest.raises(InvalidArgumentError, match="bad_"):
        FileStore(f"a.csv?{options}")


def test_sql_gets_the_good_rows_with_their_nulls(saved):
    source = saved("word,n\n" + "tea,1.5\n" * 30 + "tea,\ntea,inf\ntea,oops\ntea,1") + SKIP + "&expose=t"
    plan = sql_plan("SELECT count(*) AS c, sum(n) AS s FROM t", vectors={"c": "INT32", "s": "DOUBLE"})
    result = succeeded(run_plan(plan, examples=source))
    assert (result.update["c"], result.update["s"]) == (31, 45)
    assert [stats.skipped_rows for stats in result.collections.values()] == [3]


@pytest.mark.parametrize("flags", [[], ["--plan", DIGITS / "plan.pb"]], ids=["inferred", "for a plan"])
def test_convert(flags, tmp_path, capsys):
    write_csv(path := tmp_path / "a.csv", spoiled())
    path.write_text(path.read_text() + "oops" + ",1" * 64 + "\n0.5,0.")
    output = in_process(capsys, "convert", f"{path}{SKIP}", "--output", tmp_path / "out", "--json", *flags)
    assert (output.json["example_count"], output.json["skipped_rows"]) == (37, 5)
    assert output.json["warnings"][0] in output.err
    assert [row["x"] for row in read(tmp_path / "out")] == np.delete(digits()["x"], [0, 7, 39], 0).tolist()


def test_the_commands_report_them(tmp_path, capsys, caplog):
    source = f"{source_of('a.jsonl', tmp_path, spoiled())}{SKIP}"
    flags = ["--examples", source, "--output", tmp_path / "update", "--json"]
    report = in_process(capsys, "run-plan", DIGITS / "plan.pb", *flags).json
    assert report["collections"]["app:/train"]["skipped_rows"] == 3
    flags = ["--examples", source, "--output", tmp_path / "sim", "--json", "--workers", 1, "--split", "files"]
    output = in_process(capsys, "simulate", DIGITS / "server_plan.pb", *flags, "--clients-per-round", 1, "--rounds", 2)
    assert len(list(map(json.loads, output.out.splitlines()))) == 2
    assert caplog.text.count("Skipped 3 row(s)") == 1


def test_a_misspelt_option_is_named(saved, capsys):
    output = in_process(capsys, "run-plan", DIGITS / "plan.pb", "--examples", saved("n\n1\n") + "?bad-rows=skip")
    assert "no option 'bad-rows'" in output.err
