"""Whether a plan's queries would send rows as they are. When in doubt, they would."""

import contextlib
import itertools
import re
import sqlite3
from collections.abc import Sequence

from fl_client.common.errors import ExampleIteratorError
from fl_client.datasets.selectors import sql_queries
from fl_client.datasets.sql_tokens import NAME, TOKEN, result_columns, without_subqueries
from fl_client.plan.loading import Plan

_COLLECTS_ROWS = re.compile(r"group_concat|string_agg|jsonb?_group_", re.IGNORECASE)
_BETWEEN_SELECTS = ("union", "intersect", "except", ";")
_LONGEST_SQL = 100_000


def why_raw(plan: Plan) -> str | None:
    """The first reason, as a clause. A plan without queries has none, whatever its graph does."""
    for query in plan.phase.example_query_spec.example_queries:
        subject = f"the query on collection {query.example_selector.collection_uri!r}"
        if query.direct_output_tensor_name:
            return f"{subject} sends the examples themselves"
        try:
            statements = [each.raw_sql for each in sql_queries(query.example_selector).values()]
        except ExampleIteratorError:
            return f"{subject} has criteria that fl-client cannot read"
        if not statements:
            return f"{subject} has no SQL, so it sends every row"
        if not all(map(aggregates, statements)):
            return f"{subject} has SQL that may not aggregate its rows"
    return None


def aggregates(sql: str) -> bool:
    """Whether each outermost SELECT is an aggregate query, and no function gathers rows into one value.

    No schema is at hand before the store is opened, so SQLite cannot compile the whole statement. It is asked about
    each SELECT's result columns instead, which are what makes a query an aggregate one.
    """
    if len(sql) > _LONGEST_SQL or _COLLECTS_ROWS.search(sql):
        return False
    found = TOKEN.findall(sql)
    if any(stray for _, stray in found):
        return False
    tokens = list(without_subqueries([token for token, _ in found if token]))
    parts = itertools.groupby(tokens, lambda token: token.lower() in _BETWEEN_SELECTS)
    selects = [list(part) for is_separator, part in parts if not is_separator]
    return bool(selects) and all(_is_aggregate(result_columns(select)) for select in selects)


def _is_aggregate(columns: Sequence[str]) -> bool:
    """Only an aggregate query gives a row when it gets none."""
    names = {token if token[0] in '"`[' else f'"{token}"' for token in columns if re.fullmatch(NAME, token)}
    no_rows = f"FROM (SELECT {', '.join(f'NULL AS {name}' for name in sorted(names))}) WHERE 0"
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_SQL)
        try:
            return database.execute(f"{' '.join(columns)} {no_rows}", {"since": 0, "until": 0}).fetchone() is not None
        except (sqlite3.Error, ValueError):
            return False
