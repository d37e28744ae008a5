"""No message, log or stored error holds anything from a user's data: values, keys, headers or tables' names."""

import json
import zipfile

import numpy as np
import pytest

from fl_client import CancelledError, ExampleSelector, FileStore, InvalidArgumentError, Outcome, run_plan
from fl_client.common.errors import ExampleIteratorError
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories
from tests.support.paths import PLANS
from tests.support.plans import Store, summing
from tests.support.tables import OBJECTS, WRITERS, database, runner_data, source_of, spec, sql_plan

MARK = "zebra"
TABLES = {
    "other columns": {MARK: [1, 2], f"{MARK}2": [MARK, MARK]},
    "a bad cell": {"n": [MARK, MARK], MARK: [1, 2]},
    "an odd cell": {MARK: ["1", "2", MARK]},
    "an unreadable number": {MARK: ["1", "$2"]},
    "a gap": {f"{MARK}_0": [1], f"{MARK}_2": [1], "n_0": [1], "n_2": [1]},
    "lists": {MARK: [[1, 2]], "n": [[MARK, MARK]]},
}
READERS = [None, [spec("n")], [spec("n", shape=(3,))], [spec("n", default=[0.0]), spec("m", default=[0.0])]]


def assert_private(source, caplog):
    """Reads it with no plan and with several."""
    messages = []
    for features in READERS:
        (factory,) = as_factories(source(), Needs(features=features))
        try:
            list(factory.create_iterator(ExampleSelector(collection_uri="app:/train")))
        except ExampleIteratorError as error:
            messages.append(str(error))
    assert MARK not in f"{messages} {caplog.text}".lower()


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", [*WRITERS, *OBJECTS])
def test_each_store(kind, table, tmp_path_factory, caplog):
    columns = {name: np.array(cells) for name, cells in TABLES[table].items()}
    if kind == "pandas":  # its index is made from this column
        columns["y"] = next(iter(columns.values()))
    assert_private(lambda: source_of(kind, tmp_path_factory.mktemp("data"), columns), caplog)


@pytest.mark.parametrize("kind", WRITERS)
def test_each_damaged_file(kind, tmp_path, caplog):
    path = source_of(kind, tmp_path, {MARK: np.array([MARK] * 3), "n": np.arange(3)})
    content = path.read_bytes()
    places = [at + len(MARK) for at in range(len(content)) if content.startswith(MARK.encode(), at)]
    for at in [*places, *range(0, len(content), len(content) // 8)]:
        for damaged in (content[:at], content[:at] + b"\xff" + content[at + 1 :]):
            path.write_bytes(damaged)
            assert_private(lambda: path, caplog)


def with_bad_header(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("n.npy", b"\x93NUMPY\1\0\7\0'zebra'")


FILES = {
    "keyed.json": json.dumps({f"{MARK}@example.com": {"n": 1}}),
    "tables.json": json.dumps({MARK: [{"n": 1}], f"{MARK}2": [{"n": 1}]}),
    "uneven.json": json.dumps({MARK: [1], f"{MARK}2": [1, 2]}),
    "nested.jsonl": json.dumps({MARK: {MARK: 1}}),
    "rivals.jsonl": json.dumps({MARK: 1, f" {MARK}": 2, "N": 1, " N": 2}),
    "rivals.csv": f"{MARK},{MARK}\n1,2\n",
    "title.csv": f"{MARK}\n\n{MARK},x\n1,2,{MARK}\n",
    "headless.csv": f"{MARK},{MARK}2\n{MARK},{MARK}\n",
    "pickle.npz": lambda path: np.savez(path, **{MARK: np.array([{}])}),
    "uneven.npz": lambda path: np.savez(path, **{MARK: [1], "n": [1, 2]}),
    "header.npz": with_bad_header,
    "a.pb": lambda path: path.write_bytes(runner_data(**{MARK: []})),
    "tables.db": lambda path: database(path, f"CREATE TABLE {MARK} (n); CREATE TABLE {MARK}2 (n)"),
    "one.db": lambda path: database(path, f"CREATE TABLE {MARK} (n); INSERT INTO {MARK} VALUES ('{MARK}')"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_bad_file(name, tmp_path, caplog):
    path, content = tmp_path / name, FILES[name]
    if callable(content):
        content(path)
    else:
        path.write_text(content)
    assert_private(lambda: path, caplog)


def test_files_with_different_columns(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(f"n,{MARK}\n1,2\n")
    (tmp_path / "b.csv").write_text("n,m\n1,2\n")
    assert_private(lambda: tmp_path, caplog)


@pytest.mark.parametrize(
    "sql",
    ["SELECT * FROM t, t", "SELECT * FROM broken", "SELECT * FROM failing", "SELECT * FROM t", "SELECT * FROM nope"],
)
def test_sql(sql, tmp_path):
    path = database(
        tmp_path / "a.db",
        f"""CREATE TABLE t ({MARK}); INSERT INTO t VALUES ('{MARK}');
        CREATE VIEW broken AS SELECT * FROM {MARK};
        CREATE VIEW failing AS SELECT json_extract('1', {MARK}) AS n FROM t""",
    )
    name = sql.split()[-1]
    for plan, options in (
        (sql_plan(sql), {"expose": [name]}),
        (summing(), {"query": sql}),
        (summing(), {"table": name}),
    ):
        result = run_plan(plan, examples=FileStore(path, **options))
        assert result.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
        assert MARK not in result.message


@pytest.mark.parametrize(
    "error", [KeyError(MARK), OSError(2, MARK, MARK), InvalidArgumentError(MARK), CancelledError(MARK)], ids=repr
)
@pytest.mark.parametrize("where", ["iterator", "callable", "can_handle"])
def test_a_hosts_exception(error, where, tmp_path):
    def fail(*_):
        raise error

    store = Store([error])
    if where == "can_handle":
        store.can_handle = fail
    source = fail if where == "callable" else store
    result = run_plan(PLANS / "direct-query/plan.pb", examples=source, state_dir=tmp_path)
    assert result.outcome is not Outcome.SUCCESS
    assert MARK not in result.message
    assert MARK.encode() not in (tmp_path / "opstats.db").read_bytes()
