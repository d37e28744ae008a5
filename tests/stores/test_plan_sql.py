"""SQL that a plan brings, and the other things that its selector may ask for."""

import sqlite3
from contextlib import closing

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from fl_client import ExampleSelector, FileStore, Outcome, run_plan
from fl_client.proto.criteria_pb2 import SelectionCriteria, SqlQuery
from tests.support.paths import PLANS
from tests.support.plans import Store, edited, numbers, succeeded
from tests.support.tables import COUNT_WORDS, database, sql_plan, words_database


@pytest.fixture(params=["delete", "wal"])
def app(tmp_path, request):
    return database(words_database(tmp_path), f"PRAGMA journal_mode = {request.param}")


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
    queries = {"a": "SELECT n > 2 AS big, n / 4.0 AS part FROM words ORDER BY rowid", "b": "SELECT x'00ff' AS raw"}
    plan = sql_plan(
        client_queries={"sql_queries": {name: SqlQuery(raw_sql=sql) for name, sql in queries.items()}},
        vectors={"a/big": "BOOL", "a/part": "DOUBLE", "b/raw": "BYTES"},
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
        'SELECT word, 1 AS uses FROM (SELECT 1 AS word) FULL JOIN "se""crets" USING (word)',
        """SELECT 'a' AS word, count(*) AS uses FROM main."SE""CRETS" """,
        "SELECT sql AS word, 1 AS uses FROM (SELECT 1 AS sql) FULL JOIN 'sqlite_master' USING (sql)",
        "SELECT name AS word, 1 AS uses FROM main.dbstat",
        "SELECT sql AS word, 1 AS uses FROM sqlite_stmt",
        "SELECT * FROM main.lengths",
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
    assert app.read_bytes() == before
    assert list(app.parent.glob("*.db")) == [app]


def test_endless_sql_is_interrupted(app):
    sql = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT 'a' AS word, max(n) AS uses FROM c"
    assert (
        run_plan(sql_plan(sql), examples=FileStore(app, expose=["words"]), timeout=0.1).outcome is Outcome.INTERRUPTED
    )


VALUES = ["'cat'", "'CAT'", "'cat '", "'Dog'", "'1'", "'1.0'", "1", "1.0", "2.5", "10", "x'31'", "NULL"]
TYPES = st.sampled_from(["", "TEXT", "INTEGER", "REAL", "NUMERIC", "BLOB"])
COLLATIONS = st.sampled_from(["BINARY", "NOCASE", "RTRIM"])
COLUMNS = st.sampled_from(["a", "b", "made"])
OPERANDS = COLUMNS | st.sampled_from(VALUES)


@given(
    types=st.tuples(TYPES, COLLATIONS, TYPES, COLLATIONS, TYPES, COLLATIONS),
    kind=st.sampled_from(["", "WITHOUT ROWID"]),
    stored=st.sampled_from(["STORED", "VIRTUAL"]),
    journal=st.sampled_from(["delete", "wal"]),
    rows=st.lists(st.tuples(st.sampled_from(VALUES), st.sampled_from(VALUES)), min_size=3, max_size=8),
    source=st.sampled_from(["t", "plain", "computed"]),
    column=COLUMNS,
    condition=st.tuples(COLUMNS, st.sampled_from(["=", "<", ">=", "IS NOT"]), OPERANDS).map(" ".join),
)
def test_the_answer_is_sqlites_own(tmp_path_factory, types, kind, stored, journal, rows, source, column, condition):
    columns = "a {} COLLATE {}, b {} COLLATE {}, made {} COLLATE {} AS (a)".format(*types)
    values = ", ".join(f"({50 - 3 * at}, {a}, {b})" for at, (a, b) in enumerate(rows))
    path = database(
        tmp_path_factory.mktemp("app") / "a.db",
        f"""PRAGMA synchronous = OFF; PRAGMA journal_mode = {journal};
        CREATE TABLE t (id INT PRIMARY KEY, {columns} {stored}) {kind};
        INSERT INTO t (id, a, b) VALUES (0, 0, 0), {values};
        DELETE FROM t WHERE id = 0;
        CREATE VIEW plain AS SELECT * FROM t WHERE id < 50;
        CREATE VIEW computed AS SELECT id, +a AS a, CAST(b AS TEXT) AS b, made COLLATE NOCASE AS made FROM t;""",
    )
    key = "rowid" if source == "t" and not kind else "id"
    queries = {
        "filtered": f"SELECT {key} || quote({column}) AS v FROM {source} WHERE {condition} ORDER BY id",
        "sorted": f"SELECT quote({key}) AS v FROM {source} ORDER BY {column}, id",
        "grouped": f"SELECT min(id) || ':' || count(*) AS v FROM {source} GROUP BY {column} ORDER BY 1",
        "joined": f"SELECT x.id || ':' || y.id AS v FROM {source} x JOIN {source} y ON x.{column} = y.b ORDER BY 1",
    }
    plan = sql_plan(
        client_queries={"sql_queries": {name: SqlQuery(raw_sql=sql) for name, sql in queries.items()}},
        vectors={f"{name}/v": "STRING" for name in queries},
    )
    update = succeeded(run_plan(plan, examples=FileStore(path, expose=[source]))).update
    with closing(sqlite3.connect(path)) as oracle:
        oracle.execute("PRAGMA automatic_index = OFF")  # with one, SQLite 3.40 loses rows of a join under RTRIM
        expected = {f"{name}/v": [v.encode() for (v,) in oracle.execute(sql)] for name, sql in queries.items()}
    assert {name: vector.tolist() for name, vector in update.items()} == expected


@pytest.mark.parametrize(("column", "condition"), [("COLLATE RTRIM", ""), ("", "COLLATE rtrim")])
def test_a_join_that_ignores_trailing_spaces_loses_no_rows(app, column, condition):
    database(
        app,
        f"""CREATE TABLE t (a {column}, b); INSERT INTO t VALUES ('cat', 'cat'), ('cat ', 'cat');
        CREATE VIEW v AS SELECT * FROM t;""",
    )
    plan = sql_plan(f"SELECT 'all' AS word, count(*) AS uses FROM v x JOIN v y ON x.a = y.b {condition}")
    assert succeeded(run_plan(plan, examples=FileStore(app, expose=["v"]))).update["uses"].tolist() == [4]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT word, 1 AS uses FROM notes WHERE notes MATCH 'green' ORDER BY rank", [b"green tea"]),
        ("SELECT value AS word, 1 AS uses FROM json_each('[\"a\"]')", [b"a"]),
        ("SELECT word, 1 AS uses FROM main.android WHERE rowid = 1", [b"milk"]),
    ],
)
def test_virtual_tables_and_the_apps_own_collations_do_not_get_in_the_way(app, sql, words):
    with closing(sqlite3.connect(app)) as connection:
        connection.create_collation("LOCALIZED", lambda a, b: 0)
        connection.executescript(
            """CREATE VIRTUAL TABLE notes USING fts5 (word); INSERT INTO notes VALUES ('green tea'), ('milk');
            CREATE TABLE android (word, other COLLATE LOCALIZED); INSERT INTO android VALUES ('milk', '');"""
        )
    result = run_plan(sql_plan(sql), examples=FileStore(app, expose=["notes", "android"]))
    assert succeeded(result).update["word"].tolist() == words


def test_a_plans_conditions_never_meet_the_rows_that_a_view_leaves_out(app):
    database(app, "CREATE VIEW shown AS SELECT * FROM words WHERE word || '' = 'tea'")
    fails_on_water = "CASE n WHEN 4 THEN abs(-9223372036854775804 - n) ELSE 1 END"
    sql = f"SELECT word, n AS uses FROM shown WHERE n > 0 AND {fails_on_water} ORDER BY n"
    assert succeeded(run_plan(sql_plan(sql), examples=f"{app}?expose=shown")).update["uses"].tolist() == [1, 3]


def test_the_app_keeps_writing_while_a_plans_sql_runs(app):
    criteria = SelectionCriteria(client_query={"raw_sql": "SELECT n FROM words"}).SerializeToString()
    selector = ExampleSelector(criteria={"type_url": "x/fedsql.SelectionCriteria", "value": criteria})
    examples = FileStore(app, expose=["words"]).create_iterator(selector)
    next(examples)
    with closing(sqlite3.connect(app, timeout=0, isolation_level=None)) as writer:
        writer.execute("DELETE FROM words")
    assert len(list(examples)) == 3


@pytest.mark.parametrize(
    ("criteria", "named"),
    [
        ({"inner_selection_criteria": b""}, "inner_selection_criteria"),
        ({"min_client_sql_version": 1}, "min_client_sql_version"),
        ({"contribution_strategy": {}}, "contribution_strategy"),
        ({"event_time_column_configs": [b""]}, "event_time_column_configs"),
        ({"privacy_id_config": b""}, "privacy_id_config"),
        ({"partition_key_config": b""}, "partition_key_config"),
        ({"client_query": {"output_blob_id": 0}}, "output_blob_id"),
        ({"client_query": {"sql_dialect": 2}}, "sql_dialect"),
        ({"client_queries": {"sql_queries": {"a": SqlQuery()}}}, "both client_query and client_queries"),
        ({"more": b"\x78\1"}, "field 15 of SelectionCriteria"),
        ({"more": b"\x0a\2\x78\1"}, "field 15 of SqlQuery"),
    ],
)
def test_criteria_that_we_cannot_honour_are_refused_but_left_to_a_hosts_factory(tmp_path, criteria, named):
    plan = sql_plan(COUNT_WORDS, vectors={}, **criteria)
    assert named in run_plan(plan, examples=f"{words_database(tmp_path)}?expose=words").message
    assert run_plan(plan, examples=Store([b"row"])).outcome is Outcome.SUCCESS


def test_only_the_declared_output_columns_are_sent(app):
    declared = {"output_columns": [{"name": "n", "type": "FLOAT"}], "sql_dialect": "SQLITE"}
    strategy = {"recontribute_inputs_each_participation": True}
    direct = sql_plan("SELECT * FROM words", vectors={}, client_query=declared, contribution_strategy=strategy)
    row = succeeded(run_plan(direct, examples=f"{app}?expose=words")).update["rows"][0]
    assert tf.train.Example.FromString(row) == tf.train.Example(
        features={"feature": {"n": {"float_list": {"value": [3]}}}}
    )
    structured = sql_plan("SELECT * FROM words", vectors={"word": "STRING"}, client_query=declared)
    assert "no column for 'word'" in run_plan(structured, examples=f"{app}?expose=words").message


@pytest.mark.parametrize("source", [PLANS / "direct-query/examples.tfrecord", numbers(1), lambda: numbers(1)])
def test_serialized_examples_are_not_sent_in_place_of_what_the_sql_selects(source):
    assert "brings SQL" in run_plan(sql_plan(COUNT_WORDS, vectors={}), examples=source).message


def test_a_serialized_query_result_is_the_hosts_own_answer():
    plan = sql_plan(COUNT_WORDS, vectors={"word": "STRING"})
    assert succeeded(run_plan(plan, examples=PLANS / "example-query/examples.tfrecord")).example_count == 4


@pytest.mark.parametrize(
    ("wire", "named"),
    [
        (ExampleSelector(criteria={"type_url": "x/app.Consent"}).SerializeToString(), "'app.Consent'"),
        (ExampleSelector(resumption_token={"value": b"1"}).SerializeToString(), "resumption_token"),
        (b"\x78\1", "field 15 of ExampleSelector"),
    ],
)
def test_a_selector_of_the_apps_own_stops_a_query_and_is_a_warning_elsewhere(wire, named, caplog):
    plan = edited(
        "direct-query", lambda p: p.phase.example_query_spec.example_queries[0].example_selector.MergeFromString(wire)
    )
    assert named in run_plan(plan, examples=[{"n": 1}]).message
    assert list(FileStore(PLANS / "direct-query/examples.tfrecord").create_iterator(ExampleSelector.FromString(wire)))
    assert named in caplog.text
