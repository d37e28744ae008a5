"""Keeps the stored times usable when the device's clock is set back.

Either the clock was ahead before, or it is behind now, and only later writes can tell which. So nothing is rewritten
at first. The table `clock` has a row for each span of writes, and a setback starts a new one.
"""

import sqlite3

import attrs

_TOLERANCE_SECONDS = 60
_TIME_COLUMNS = (
    ("runs", "last_active"),
    ("events", "time"),
    ("collections", "first_access"),
    ("contributions", "time"),
    ("history", "complete_since"),
    ("history", "contributions_since"),
)


@attrs.frozen
class Clock:
    """Reads a time in the future as that of the setback, which is the latest that it can really have been."""

    now: float
    set_back_at: float

    def corrected(self, time: float, run_end: float | None = None) -> float:
        """Given the latest time of the same run, it keeps the distance to that, and so the run's durations."""
        if time <= self.now + _TOLERANCE_SECONDS:
            return time
        return self.set_back_at if run_end is None else self.set_back_at - max(run_end - time, 0)

    def corrected_sql(self, column: str) -> str:
        return f"(CASE WHEN {column} <= {self.now + _TOLERANCE_SECONDS} THEN {column} ELSE {self.set_back_at} END)"


@attrs.frozen
class _Span:
    first_write: float
    last_write: float


def _spans(database: sqlite3.Connection) -> list[_Span]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'clock'").fetchone():
        return []
    return [_Span(*row) for row in database.execute("SELECT * FROM clock ORDER BY rowid")]


def read(database: sqlite3.Connection, now: float) -> Clock:
    spans = _spans(database)
    is_set_back = len(spans) > 1 and spans[-1].last_write <= now + _TOLERANCE_SECONDS
    return Clock(now, spans[-1].first_write if is_set_back else now)


def advance(database: sqlite3.Connection, now: float) -> Clock:
    """Notes a write at `now`."""
    spans = _spans(database)
    if len(spans) <= 1:  # an earlier release may have written since, and it keeps no spans
        (latest,) = database.execute(
            """SELECT max(complete_since, contributions_since, (SELECT ifnull(max(last_active), 0) FROM runs))
            FROM history"""
        ).fetchone()
        spans = [_Span(now, latest)]
    if spans[-1].last_write > now + _TOLERANCE_SECONDS:
        spans.append(_Span(now, now))
    # Back where it was set back from: the clock may have been behind, and what it dated must not look older for that.
    while len(spans) > 1 and now >= spans[-2].last_write:
        _move_to_end_at(database, spans.pop(), now)
    spans[-1] = _Span(spans[-1].first_write, now)
    database.execute("DELETE FROM clock")
    database.executemany("INSERT INTO clock VALUES (?, ?)", map(attrs.astuple, spans))
    return read(database, now)


def _move_to_end_at(database: sqlite3.Connection, span: _Span, now: float) -> None:
    for table, column in _TIME_COLUMNS:
        database.execute(
            f"UPDATE {table} SET {column} = min({column} + ?, ?) WHERE {column} BETWEEN ? AND ?",
            (now - span.last_write, now, span.first_write - _TOLERANCE_SECONDS, span.last_write + _TOLERANCE_SECONDS),
        )
