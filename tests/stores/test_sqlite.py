"""An app's own database: tables, queries, the app's writes, and SQL that a plan brings."""

import sqlite3
from contextlib import closing

import pytest

from fl_client import ExampleSelector, FileStore, Outcome, run_plan
from fl_client.proto.criteria_pb2 import SqlCriteria
from plans.make_kinds import query_plan
from tests.support.cli import finish, in_process, python
from tests.support.paths import PLANS
from tests.support.plans import URI, succeeded, summing
from tests.support.tables import read, refusal, spec

N = spec("n", "int64")
COUNT_WORDS = "SELECT word, count(*) AS uses FROM words GROUP BY word"


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.fixture
def app(tmp_path):
    return database(
        tmp_path / "my app #1 100%.db",
        """CREATE TABLE words (word TEXT, n INTEGER);
        INSERT INTO words VALUES ('tea', 3), ('tea', 1), ('milk', 2), ('water', 4);
        CREATE INDEX by_n ON words (n);
        CREATE TABLE "se""crets" (word TEXT, n INTEGER);
        INSERT INTO "se""crets" VALUES ('hunter2', 9);
        CREATE VIEW lengths AS SELECT 'secret' AS word, length(word) AS uses FROM "se""crets";""",
    )


def test_a_table_or_a_query_is_named_if_there_are_several(app):
    assert "2 tables: 'words', 'se\"crets'. Add ?table=NAME" in refusal(app, N)
    assert "no table 'x; DROP TABLE words'" in refusal(FileStore(app, table="x; DROP TABLE words"), N)
    assert read(f"{app}?table=WORDS", N) == [{"n": [3]}, {"n": [1]}, {"n": [2]}, {"n": [4]}]
    assert read(FileStore(app, table='se"crets'), N) == [{"n": [9]}]
    assert read(FileStore(app, table="lengths"), spec("uses")) == [{"uses": [7]}]
    assert read(f"{app}?query=SELECT n & 2 AS N FROM words WHERE word = 'tea';", N) == [{"n": [2]}, {"n": [0]}]
    assert read(FileStore(app, query="SELECT value AS n FROM json_each('[5]')"), N) == [{"n": [5]}]
    assert "no such column: nope" in refusal(FileStore(app, query="SELECT nope FROM words"), N)
    assert "table 'words', row 1, column 'word'" in refusal(FileStore(app, table="words"), spec("word"))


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


def plan_with(criteria, **vectors):
    specs = {name: {"vector_name": name, "data_type": kind} for name, kind in vectors.items()}
    plan = query_plan({"output_vector_specs": specs}, list(specs), "tf_v1_checkpoint_aggregation")
    packed = plan.phase.example_query_spec.example_queries[0].example_selector.criteria
    packed.type_url, packed.value = "type.googleapis.com/fedsql.SelectionCriteria", criteria.SerializeToString()
    return plan.SerializeToString()


def sql_plan(sql):
    return plan_with(SqlCriteria(query={"sql": sql}), word="STRING", uses="INT32")


def test_a_plans_sql_runs_only_where_it_is_allowed(app):
    result = succeeded(run_plan(sql_plan(COUNT_WORDS), examples=FileStore(app, expose=["words"])))
    assert (result.update["uses"].tolist(), result.update["uses"].dtype) == ([1, 2, 1], "int32")
    assert (
        succeeded(run_plan(sql_plan("SELECT * FROM lengths"), examples=f"{app}?expose=words,lengths")).update["uses"]
        == 7
    )
    # Answering from the raw rows instead would upload what the SQL was meant to sum up.
    for source in (app, FileStore(app, query=COUNT_WORDS), {"word": ["a"], "uses": [1]}):
        result = run_plan(sql_plan(COUNT_WORDS), examples=source)
        assert (result.outcome, "brings SQL" in result.message) == (Outcome.EXAMPLE_ITERATOR_ERROR, True)


def test_a_set_of_queries_with_every_type(app):
    queries = {"a": {"sql": "SELECT n > 2 AS big, n / 4.0 AS part FROM words"}, "b": {"sql": "SELECT x'00ff' AS raw"}}
    plan = plan_with(
        SqlCriteria(query_set={"by_name": queries}), **{"a/big": "BOOL", "a/part": "DOUBLE", "b/raw": "BYTES"}
    )
    update = succeeded(run_plan(plan, examples=FileStore(app, expose=["words"]))).update
    assert {name: vector.tolist() for name, vector in update.items()} == {
        "a/big": [True, False, False, True],
        "a/part": [0.75, 0.25, 0.5, 1],
        "b/raw": [b"\0\xff"],
    }


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT word, n AS uses FROM "se""crets"',
        'SELECT word, n AS uses FROM app."se""crets"',
        'WITH lengths AS (SELECT word, n AS uses FROM "se""crets") SELECT * FROM lengths',
        "SELECT file AS word, 1 AS uses FROM pragma_database_list",
        "SELECT load_extension('x') AS word, 1 AS uses",
        "SELECT json_extract('{}', word) AS word, 1 AS uses FROM words",
        "DELETE FROM words RETURNING word, n AS uses",
        "SELECT 'a' AS word, 1 AS uses; DROP TABLE words",
        "ATTACH '{folder}/new.db' AS new",
        "VACUUM INTO '{folder}/new.db'",
        "PRAGMA query_only = OFF",
        "",
    ],
)
def test_a_plans_sql_can_only_read_what_is_exposed(app, sql):
    before = app.read_bytes()
    result = run_plan(
        sql_plan(sql.replace("{folder}", str(app.parent))), examples=FileStore(app, expose=["words", "lengths"])
    )
    assert result.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
    assert not any(value in result.message for value in ("hunter2", "'tea'"))
    assert (app.read_bytes(), list(app.parent.iterdir())) == (before, [app])


def test_endless_sql_is_interrupted(app):
    sql = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT 'a' AS word, max(n) AS uses FROM c"
    assert (
        run_plan(sql_plan(sql), examples=FileStore(app, expose=["words"]), timeout=0.1).outcome is Outcome.INTERRUPTED
    )
