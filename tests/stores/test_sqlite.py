"""An app's own database: tables, queries, and the app's writes."""

import sqlite3
from contextlib import closing

import pytest

from fl_client import ExampleSelector, FileStore, Outcome, run_plan
from tests.support.cli import finish, in_process, python
from tests.support.paths import PLANS
from tests.support.plans import URI, succeeded, summing
from tests.support.tables import COUNT_WORDS, database, read, refusal, spec, words_database

N = spec("n", "int64")


@pytest.fixture
def app(tmp_path):
    return words_database(tmp_path)


def test_a_table_or_a_query_is_named_if_there_are_several(app):
    assert "2 tables. Add ?table=NAME" in refusal(app, N)
    assert "no table 'x; DROP TABLE words'" in refusal(FileStore(app, table="x; DROP TABLE words"), N)
    assert read(f"{app}?table=WORDS", N) == [{"n": [3]}, {"n": [1]}, {"n": [2]}, {"n": [4]}]
    assert read(FileStore(app, table='se"crets'), N) == [{"n": [9]}]
    assert read(FileStore(app, table="lengths"), spec("uses")) == [{"uses": [7]}]
    assert read(f"{app}?query=SELECT n & 2 AS N FROM words WHERE word = 'tea';", N) == [{"n": [2]}, {"n": [0]}]
    assert read(FileStore(app, query="SELECT value AS n FROM json_each('[5]')"), N) == [{"n": [5]}]
    assert "no such column: nope" in refusal(FileStore(app, query="SELECT nope FROM words"), N)
    assert "table 'words', row 1, column 1" in refusal(FileStore(app, table="words"), spec("word"))


def test_a_views_join_that_ignores_trailing_spaces_loses_no_rows(app):
    database(
        app,
        """CREATE TABLE t (a COLLATE RTRIM, b); INSERT INTO t VALUES ('cat', 'cat'), ('cat ', 'cat');
        CREATE VIEW pairs AS SELECT count(*) AS n FROM t x JOIN t y ON x.a = y.b;""",
    )
    assert read(FileStore(app, table="pairs"), N) == [{"n": [4]}]


def test_the_command_takes_a_uri_and_options(app, tmp_path, capsys):
    (plan := tmp_path / "plan.pb").write_bytes(summing())
    for source in (f"{app}?table=words", f"{URI}={app}?query=SELECT n FROM words WHERE 1=1"):
        output = in_process(capsys, "run-plan", plan, "--examples", source, "--output", tmp_path / "u", "--json")
        assert output.json["scalars"] == {"sum": 10}


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("options", [{}, {"query": "SELECT * FROM t"}])
@pytest.mark.parametrize("kind", ["", "WITHOUT ROWID"])
def test_the_app_keeps_writing(tmp_path, journal, options, kind):
    fill = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 500) INSERT INTO t SELECT n FROM c"
    schema = f"CREATE TABLE android_metadata (locale); CREATE TABLE t (n PRIMARY KEY) {kind}"
    path = database(tmp_path / "a.db", f"PRAGMA journal_mode = {journal}; {schema}; {fill}")
    count = 0
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
        for count, _ in enumerate(FileStore(path, **options).create_iterator(ExampleSelector()), 1):
            if count % 100 == 1:
                writer.execute("INSERT INTO t VALUES (?)", (1000 + count,))
    assert count == 500


def test_the_locks_of_an_app_in_the_same_process_survive(app):
    with closing(sqlite3.connect(app, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert len(read(f"{app.parent}/*?table=words", N)) == 4
        other = python("import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')", app)
        assert "database is locked" in finish(other).err


def test_a_missing_database_is_not_created(tmp_path):
    assert "no such file" in refusal(tmp_path / "a.db", N)
    assert not list(tmp_path.iterdir())


def test_an_example_query_gets_its_vectors_from_any_table(app):
    plan = PLANS / "example-query/plan.pb"
    for source in (FileStore(app, query=COUNT_WORDS), {"word": ["milk", "tea", "water"], "uses": [1, 2.0, "1"]}):
        result = succeeded(run_plan(plan, examples=source))
        update = {name: vector.tolist() for name, vector in result.update.items()}
        assert (update, result.example_count) == ({"word": [b"milk", b"tea", b"water"], "uses": [1, 2, 1]}, 3)
    for too_few in (FileStore(app, query=COUNT_WORDS + " LIMIT 2"), FileStore(app, query=COUNT_WORDS + " LIMIT 0")):
        assert run_plan(plan, examples=too_few).outcome is Outcome.INSUFFICIENT_DATA
