"""Which queries count as raw. SQLite runs each statement too, so the verdicts are held to what it really gives."""

import contextlib
import sqlite3

import pytest

from fl_client import load_plan
from fl_client.consent.raw_rows import aggregates, why_raw
from fl_client.proto.criteria_pb2 import SqlQuery
from tests.support.paths import PLANS
from tests.support.queries import COUNTS, ROWS, fill, query_plan, sql_selector


def rows_from(sql):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        fill(database)
        return len(database.execute(sql).fetchall())


@pytest.mark.parametrize(
    "sql",
    [
        COUNTS,
        "select COUNT (*) from events;",
        "SELECT round(avg(e.n), 1), max(main.e.n) FROM events e WHERE n > 1.5e0 -- ' UNION SELECT",
        'SELECT "word", [sum](`n`) "from" FROM events GROUP BY 1 HAVING count(*) > 1 ORDER BY 2 DESC LIMIT 5',
        "SELECT count(*) FILTER (WHERE word = 'it''s') / (SELECT count(*) FROM events) FROM events",
        "WITH e(w) AS (SELECT word FROM events UNION ALL SELECT 'a') SELECT w, count(DISTINCT w) FROM e GROUP BY w",
        "SELECT min(n) FROM events UNION ALL SELECT max(n) FROM events",
        "SELECT CASE WHEN n <> 0x1F THEN word END AS größe, total(CAST(n AS REAL)) FROM events GROUP BY word",
        "SELECT sum(sum(n)) OVER (ORDER BY word) FROM events GROUP BY word",
    ],
)
def test_an_aggregate_query(sql):
    assert rows_from(sql) <= 3
    assert aggregates(sql)


@pytest.mark.parametrize(
    "sql",
    [
        ROWS,
        "SELECT * FROM events",
        "SELECT n FROM events -- count(*) GROUP BY word",
        "SELECT n /* , count(*) */ FROM events",
        "SELECT n, 'count(*)', n AS \"count(*)\", n AS [sum(n)] FROM events",
        "SELECT max(n, 0) FROM events",
        "SELECT n, count(*) OVER () FROM events",
        "SELECT n, sum(n) OVER w FROM events WINDOW w AS (ORDER BY n)",
        "SELECT n, (SELECT count(*) FROM events) FROM events",
        "SELECT n, ( /**/ (select count(*) FROM events)) FROM events",
        "SELECT n FROM events WHERE n <= (SELECT max(n) FROM events)",
        "SELECT n FROM events, (SELECT count(*) FROM events GROUP BY word)",
        "WITH count(n) AS (SELECT n FROM events) SELECT n FROM count",
        "SELECT count(*) FROM events UNION ALL SELECT n FROM events",
        "SELECT count(*) FROM events \ufeffUNION SELECT n FROM events",
        "SELECT count(*) FROM events WHERE '--'='--'UNION SELECT n FROM events",
        "SELECT n, CAST(n AS sum(1)) FROM events",
        "SELECT n FROM events GROUP BY n",
        "SELECT DISTINCT n FROM events",
    ],
)
def test_a_query_with_a_row_for_each_row(sql):
    assert rows_from(sql) >= 30
    assert not aggregates(sql)


@pytest.mark.parametrize("column", ["0 AND count(*)", "count(*) IN ()"])
def test_an_aggregate_that_sqlite_may_fold_away_counts_as_it_does_there(column):
    sql = f"SELECT n, {column} FROM events"
    assert aggregates(sql) == (rows_from(sql) == 1)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT group_concat(word) FROM events",
        'SELECT "JSON_GROUP_ARRAY"(word) FROM events',
        "SELECT count(*), (SELECT json_group_object(n, word) FROM events) FROM events",
        "SELECT count(*) FROM events WHERE 0x1UNION SELECT n FROM events",
        "SELECT count(*) FROM events WHERE $a(') UNION SELECT n FROM events --')",
        "SELECT count(*), length(randomblob(1000000000)) FROM events",
        "SELECT count(*) FROM events; SELECT n FROM events",
        "SELECT count(*) FROM events WHERE word = 'a",
        "SELECT count(*) FROM events\0",
        "SELECT " + "(" * 5000 + "count(*)" + ")" * 5000,
        "VALUES (1)",
        "",
    ],
    ids=lambda sql: repr(sql[:60]),
)
def test_what_gathers_rows_or_is_in_doubt(sql):
    assert not aggregates(sql)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (PLANS / "direct-query" / "plan.pb", "the examples themselves"),
        (PLANS / "example-query" / "plan.pb", "has no SQL"),
        (query_plan(sql_selector(COUNTS), sql_selector(ROWS)), "may not aggregate"),
        (
            query_plan(
                sql_selector(
                    "", client_queries={"sql_queries": {"a": SqlQuery(raw_sql=COUNTS), "b": SqlQuery(raw_sql=ROWS)}}
                )
            ),
            "may not aggregate",
        ),
        (query_plan(sql_selector(COUNTS, min_client_sql_version=9)), "cannot read"),
    ],
    ids=["direct", "no SQL", "second query", "set of queries", "unreadable"],
)
def test_a_raw_plan(plan, words):
    assert words in why_raw(load_plan(plan))
