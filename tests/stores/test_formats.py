"""Every store gives a plan the same examples, and none passes damage off as a shorter dataset."""

import functools
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from fl_client import ExampleSelector, FileStore, InvalidArgumentError, Outcome, run_plan
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.extras import install_command
from fl_client.stores.formats import npz
from fl_client.stores.formats.tfrecord import read_records, write_records
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories
from tests.support.cli import in_process
from tests.support.paths import DIGITS, assert_update_matches, files_of, shared_case
from tests.support.plans import URI, numbers, plan_of, succeeded, summing, total
from tests.support.tables import OBJECTS, WRITERS, decoded, read, refusal, runner_data, source_of, spec, write_csv

X, Y = spec("x", shape=(10,)), spec("y", "int64")


@functools.cache
def columns_of(folder):
    rows = [decoded(record) for record in list(read_records(folder / "examples.tfrecord"))[:100]]
    return {"x": np.float32([row["x"] for row in rows]), "y": np.int64([row["y"][0] for row in rows])}


def made_up(count):
    random = np.random.default_rng(0)
    return {"x": random.integers(0, 64, (count, 10)).astype(np.float32) / 64, "y": random.integers(0, 9, count)}


@pytest.mark.parametrize("kind", [*WRITERS, *OBJECTS])
def test_each_store_gives_the_same_update(kind, tmp_path):
    arguments = files_of(DIGITS) | {"examples": list(read_records(DIGITS / "examples.tfrecord"))[:100]}
    source = source_of(kind, tmp_path, {"unused": np.array(["secret"] * 100), **columns_of(DIGITS)})
    result = succeeded(run_plan(**arguments | {"examples": source}))
    assert result.example_count == 100
    assert_update_matches(result.update, succeeded(run_plan(**arguments)).update)


@pytest.mark.parametrize("kind", [*WRITERS, *OBJECTS])
def test_each_store_gives_androids_expected_update(kind, tmp_path):
    case = shared_case("android-mlp-train")
    source = source_of(kind, tmp_path, columns_of(case))
    result = succeeded(run_plan(**files_of(case) | {"examples": source}))
    assert_update_matches(result.update, np.load(case / "expected.npz"))


@pytest.mark.parametrize("kind", WRITERS)
def test_the_format_shows_without_a_telling_name(kind, tmp_path):
    path = source_of(kind, tmp_path, made_up(3))
    for name in ("data", kind.upper()):
        assert read(shutil.copy(path, tmp_path / name), X, Y) == read(path, X, Y)


@pytest.mark.parametrize("kind", ["a.csv.gz", "a.json", "wrapped.json", "a.npz", "a.parquet", "a.db"])
def test_a_truncated_file_is_an_error(kind, tmp_path):
    path = source_of(kind, tmp_path, made_up(200))
    content = path.read_bytes()
    for size in range(0, len(content) - 1, len(content) // 23):
        path.write_bytes(content[:size])
        assert str(path) in refusal(path, X, Y)


@pytest.mark.parametrize("kind", ["a.csv", "a.jsonl"])
def test_text_cut_inside_a_row_is_an_error(kind, tmp_path):
    path = source_of(kind, tmp_path, made_up(20))
    path.write_bytes(path.read_bytes()[:-25])
    assert "truncated" in refusal(path, X, Y)


@pytest.mark.parametrize("kind", ["a.npz", "fortran.npz", "a.csv.gz"])
def test_a_flipped_bit_fails_the_checksum(kind, tmp_path):
    path = source_of(kind, tmp_path, made_up(3000))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "corrupt" in refusal(path, X, Y)


@pytest.mark.parametrize("kind", ["a.tfrecord", "a.csv", "a.jsonl", "a.json", "a.npz", "a.parquet", "a.db"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("fl_client.stores.formats.text._CHUNK", 1 << 14)

    def peak(count):
        (folder := tmp_path / str(count)).mkdir()
        (factory,) = as_factories(source_of(kind, folder, made_up(count)), Needs(features=[X]))
        tracemalloc.start()
        try:
            assert sum(1 for _ in factory.create_iterator(ExampleSelector())) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) + 100_000 > peak(8000)


def test_fortran_order_across_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "_TRANSPOSED_SLICE_BYTES", 200)
    x = np.arange(130.0).reshape(13, 2, 5)
    np.savez(tmp_path / "a.npz", x=np.asfortranarray(x))
    assert [row["x"] for row in read(tmp_path / "a.npz", X)] == x.reshape(13, 10).tolist()


def test_npz_refuses_pickles_and_uneven_columns_only_if_they_are_read(tmp_path):
    np.savez(path := tmp_path / "a.npz", y=[1, 2], x=np.array([{}, {}]), z=[1, 2, 3], version=1)
    assert read(path, Y) == [{"y": [1]}, {"y": [2]}]
    assert "pickle" in refusal(path, X)
    assert "column 1 has 2 rows, column 3 has 3 rows" in refusal(path, Y, spec("z"))


def test_folders_globs_and_lists_read_in_natural_order(tmp_path):
    (folder := tmp_path / "shards [1]" / "day").mkdir(parents=True)
    for number in (10, 2, 1):
        write_records(folder / f"part-{number}", numbers(number))
    for other in ("_SUCCESS", ".part-1.crc", "README.md"):
        (folder / other).write_text("not data")
    n = spec("n", "int64")
    for source in (folder.parent, f"{tmp_path}/*/day/part-*", [folder / f"part-{number}" for number in (1, 2, 10)]):
        assert read(source, n) == [{"n": [1]}, {"n": [2]}, {"n": [10]}]
    assert "no such file" in refusal(f"{tmp_path}/*.csv", n)
    (folder / "notes.csv").write_text("n\n1\n")
    assert "mixes formats" in refusal(folder, n)


def test_client_runner_example_data(tmp_path, engine):
    content = runner_data(other=numbers(100), numbers=numbers(1, 2, 3))
    for name in ("examples.pb", "examples"):
        (path := tmp_path / name).write_bytes(content)
        assert succeeded(run_plan(summing(), examples=path, engine=engine)).update == {"sum": 6}
    path.write_bytes(runner_data(other=numbers(100)))
    assert f"1 collection(s), but none is {URI!r}" in run_plan(summing(), examples=path, engine=engine).message
    for size in range(len(content)):
        (path := tmp_path / "cut.pb").write_bytes(content[:size])
        with pytest.raises(ExampleIteratorError):
            list(FileStore(path).create_iterator(ExampleSelector(collection_uri=URI)))


@plan_of
def two_schemas(feeds):
    words = feeds.examples("app:/words").batch(2)
    words = words.apply(tf.data.experimental.parse_example_dataset({"n": tf.io.FixedLenFeature([], tf.string)}))
    lengths = words.map(lambda batch: tf.cast(tf.reduce_sum(tf.strings.length(batch["n"])), tf.int64))
    return {"sum": total(feeds.numbers()), "letters": total(lengths)}


def test_each_collection_is_typed_for_its_own_parser(tmp_path, engine):
    (path := tmp_path / "a.csv").write_text("n\n007\n01\n3\n")
    for examples in (path, {URI: {"n": [7.0, 1, "3"]}, "app:/words": path}):
        assert succeeded(run_plan(two_schemas(), examples=examples, engine=engine)).update == {"sum": 11, "letters": 6}


def test_a_missing_extra_prints_its_install_command(tmp_path, monkeypatch):
    path = source_of("a.parquet", tmp_path, {"n": np.arange(3)})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    result = run_plan(summing(), examples=path)
    assert (result.outcome, install_command("parquet") in result.message) == (Outcome.INVALID_ARGUMENT, True)


def test_an_iterable_of_dicts_is_read_lazily_and_closed_once(engine):
    class Cursor:
        reads = closes = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.reads += 1
            return {"n": self.reads}

        def close(self):
            self.closes += 1

    plan, cursor = plan_of(lambda feeds: {"sum": total(feeds.numbers().take(3))}), Cursor()
    assert succeeded(run_plan(plan(), examples=lambda: cursor, engine=engine)).update == {"sum": 6}
    assert (cursor.reads, cursor.closes) == (3, 1)


def test_options_are_checked(tmp_path):
    for options in ({"decimal": "x"}, {"delimiter": "ab"}, {"encoding": "none"}, {"table": "a", "query": "b"}):
        with pytest.raises(InvalidArgumentError):
            FileStore("a.csv", **options)
    write_csv(tmp_path / "a.csv", made_up(1))
    assert "has no option 'table'" in refusal(f"{tmp_path}/a.csv?table=t", Y)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("flags", [[], ["--plan", DIGITS / "plan.pb"]], ids=["inferred", "for a plan"])
def test_convert(kind, flags, tmp_path, capsys):
    columns = columns_of(DIGITS)
    source, output = source_of(kind, tmp_path, columns), tmp_path / "out.tfrecord"
    assert in_process(capsys, "convert", source, "--output", output, "--json", *flags).json["example_count"] == 100
    written = read(output)
    np.testing.assert_equal([row["x"] for row in written], columns["x"])
    assert [row["y"] for row in written] == columns["y"][:, None].tolist()
    assert {type(value) for row in written for value in row["x"]} == {float}


@pytest.mark.parametrize("name", ["a.csv", "export?query=a.csv"])
def test_convert_loses_nothing_when_it_fails(tmp_path, capsys, name):
    (source := tmp_path / name).write_text("x,y\n1,2\n3")
    (output := tmp_path / "out").write_text("older")
    assert in_process(capsys, "convert", source, "--output", output).code == 4
    assert in_process(capsys, "convert", source, "--output", source).code == 3
    assert (output.read_text(), source.read_text(), len(list(tmp_path.iterdir()))) == ("older", "x,y\n1,2\n3", 2)
