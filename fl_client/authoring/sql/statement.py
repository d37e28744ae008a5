"""Checks the user's SELECT without a schema, and wraps it in the one that devices run."""

import contextlib
import itertools
import logging
import re
import sqlite3
from collections.abc import Mapping, Sequence

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.datasets import sql_tokens
from fl_client.plan import groups
from fl_client.stores.formats.sqlite import quoted

_LONGEST = 50_000
_NOT_ADDITIVE = ("avg", "min", "max", "median", "distinct", "having", "limit", "over")
_OPERATORS = "-+*/%<>=!|&~"
_log = logging.getLogger(__name__)


@attrs.frozen
class Statement:
    text: str
    """Without the semicolon and the comments at its end."""
    tokens: list[str]
    table: str
    """The first that it reads, if any."""

    @classmethod
    def of(cls, sql: str) -> "Statement":
        if not isinstance(sql, str) or len(sql) > _LONGEST:
            raise InvalidArgumentError(f"The query must be SQL text of at most {_LONGEST:,} characters.")
        found = [match for match in sql_tokens.TOKEN.finditer(sql) if match[1] or match[2]]
        while found and found[-1][0] == ";":
            found.pop()
        tokens = [match[0] for match in found]
        if not tokens or tokens[0].lower() not in ("select", "with") or ";" in tokens:
            raise InvalidArgumentError("The query must be one SELECT.")
        if any(match[2] in (":", "?", "@", "$") for match in found):
            raise InvalidArgumentError("The query has a parameter other than :since and :until. Write its value in.")
        text = sql[: found[-1].end()]
        table = _compile(text)
        _compile(f"SELECT * FROM ({text}\n)")  # what follows WITH may be no SELECT
        return cls(text, tokens, table)

    def check_columns(self, wanted: Sequence[str]) -> None:
        names = self._column_names()
        known = [name.lower() for name in names]
        for name in wanted:
            if known.count(name.lower()) > 1:
                raise InvalidArgumentError(f"The query returns two columns named {name!r}. Rename one with AS.")
            if name.lower() not in known and "*" not in names:
                raise InvalidArgumentError(
                    f"The query does not return a column {name!r}. Its named columns are: "
                    f"{', '.join(filter(None, names)) or 'none'}. Name an expression with AS."
                )

    def _column_names(self) -> list[str]:
        """The last token of each result column, where that can be its name."""
        tokens = sql_tokens.result_columns(list(sql_tokens.without_subqueries(self.tokens)))
        names, depth = [], 0
        for before, previous, token in zip([",", *tokens], tokens, [*tokens[1:], ","], strict=False):
            depth += {"(": 1, ")": -1}.get(token, 0)
            if not depth and token.lower() in (",", "union", "intersect", "except"):
                is_quoted = previous[0] in "\"'`["
                name = previous[1:-1].replace(previous[0] * 2, previous[0]) if is_quoted else previous
                is_name = is_quoted or re.fullmatch(rf"\*|{sql_tokens.NAME}", name)
                names.append(name if is_name and before[0] not in _OPERATORS else "")
                if token != ",":
                    break
        return names

    def check_pooling(self, *, repeats: bool) -> None:
        """Refuses, or warns of, what would make the answer differ from that of the pooled rows."""
        words = [token.lower() for token in sql_tokens.without_subqueries(self.tokens)]
        from_grouping = itertools.dropwhile(lambda word: word != "group", words)
        if "collate" in itertools.takewhile(lambda word: word not in ("having", "order", "select"), from_grouping):
            raise InvalidArgumentError(
                "A COLLATE after GROUP BY would not hold between devices. Put it on the result column, "
                "as in: SELECT name COLLATE NOCASE AS name ... GROUP BY 1."
            )
        times = {":since", ":until"} & set(self.tokens)
        if len(times) == 1 or (times and not repeats):
            raise InvalidArgumentError(
                "To count each row once, a query needs `period=` and both times, "
                "as in: WHERE time >= :since AND time < :until."
            )
        if word := next((word for word in _NOT_ADDITIVE if word in words), None):
            _log.warning(
                "%s applies to each device's own rows, and the server adds up what comes of it. "
                "So the answer may differ from that of the same query on all the rows.",
                word.upper(),
            )

    def wrapped(self, keys: Mapping[str, str], sums: Mapping[str, str]) -> tuple[str, dict[str, str], dict[str, str]]:
        """From the columns' types by name: the devices' SQL, and the data types of its keys and of its sums."""
        inner: dict[str, tuple[str, str]] = {}
        for name, kind in keys.items():
            inner |= _key_columns(name, kind)
        outer: dict[str, tuple[str, str]] = {}
        for name, kind in sums.items():
            outer |= _sum_columns(name, kind)
        columns = ",\n  ".join(f"{sql} AS {quoted(name)}" for name, (sql, _) in (inner | outer).items())
        positions = ", ".join(str(at + 1) for at in range(len(inner))) or "NULL"
        # The OFFSET keeps SQLite from computing a column anew wherever it is named.
        sql = (
            f"SELECT\n  {columns}\nFROM (SELECT * FROM (\n{self.text}\n) LIMIT -1 OFFSET 0) AS q\nGROUP BY {positions}"
        )
        return sql, {name: kind for name, (_, kind) in inner.items()}, {name: kind for name, (_, kind) in outer.items()}


def _compile(sql: str) -> str:
    """Raises for all that SQLite finds before it misses a table. Returns that table's name."""
    with contextlib.closing(sqlite3.connect(":memory:")) as empty:
        try:
            empty.execute(f"EXPLAIN {sql}", {"since": 0, "until": 0})
        except (sqlite3.Error, ValueError) as error:
            if not str(error).startswith("no such table: "):
                raise InvalidArgumentError(f"SQLite cannot run the query: {error}. Correct it.") from None
            return str(error).removeprefix("no such table: ").removeprefix("main.")
    return ""


def _key_columns(name: str, kind: str) -> dict[str, tuple[str, str]]:
    """A comparison takes the column's own collation, so it shows which that is. The key is then folded to suit."""
    key = f"q.{quoted(name)}"
    if kind == "integer":
        return {name: (f"coalesce({key}, 0)", "INT64"), name + groups.KIND: (f"{key} IS NOT NULL", "INT32")}
    text = (
        f"CASE WHEN typeof({key}) = 'real' AND {key} = CAST({key} AS INTEGER) THEN CAST({key} AS INTEGER)\n"
        f"    WHEN typeof({key}) <> 'text' THEN coalesce({key}, '') WHEN {key} = {key} || ' ' THEN rtrim({key}, ' ')\n"
        f"    WHEN {key} = lower({key}) THEN lower({key}) ELSE {key} END"
    )
    collation = (
        f"CASE WHEN {key} IS NULL THEN {groups.NULL} WHEN typeof({key}) <> 'text' THEN {groups.BINARY}\n"
        f"    WHEN {key} = {key} || ' ' THEN {groups.RTRIM}\n"
        f"    WHEN {key} = lower({key}) AND {key} = upper({key}) THEN {groups.NOCASE} ELSE {groups.BINARY} END"
    )
    return {name: (f"CAST({text} AS TEXT)", "STRING"), name + groups.KIND: (collation, "INT32")}


def _sum_columns(name: str, kind: str) -> dict[str, tuple[str, str]]:
    total = f"sum(q.{quoted(name)})"
    present = {name + groups.PRESENT: (f"{total} IS NOT NULL", "INT64")}
    if kind != "number":
        return {name: (f"coalesce({total}, 0)", "INT64" if kind == "integer" else "DOUBLE"), **present}
    whole, real = (f"CASE typeof({total}) WHEN '{each}' THEN {total} ELSE 0 END" for each in ("integer", "real"))
    return {name: (whole, "INT64"), name + groups.REAL: (real, "DOUBLE"), **present}
