"""Drops old runs from the store, and moves the trustworthy times past whatever it drops."""

import sqlite3

from fl_client.opstats.clock import Clock
from fl_client.opstats.tables import CONTRIBUTIONS_IN_RUNS

_MOST_CONTRIBUTIONS = 3000
"""Those in runs count too, and are always fewer, so dropping runs early makes the store forget none sooner."""
_LONGEST_TRUSTED_GAP = 1 / 4
"""As a share of the time to live."""


def prune(database: sqlite3.Connection, clock: Clock, *, time_to_live: float, size_limit: int, keep: int) -> None:
    """Drops what has expired, and then the oldest runs, but never the run `keep`."""
    expired = _trusted_time(database, clock, time_to_live * _LONGEST_TRUSTED_GAP) - time_to_live
    _drop_runs(database, clock, f"id != {keep} AND {clock.corrected_sql('last_active')} <= {expired}")
    while _used_bytes(database) > size_limit:
        (oldest,) = database.execute("SELECT min(id) FROM runs WHERE id != ?", (keep,)).fetchone()
        if oldest is None:
            break
        _drop_runs(database, clock, f"id = {oldest}")
    time = clock.corrected_sql("time")
    (in_runs,) = database.execute(
        f"""SELECT count(*) FROM (SELECT population, task FROM ({CONTRIBUTIONS_IN_RUNS})
        EXCEPT SELECT population, task FROM contributions)"""
    ).fetchone()
    (newest_to_forget,) = database.execute(
        f"""SELECT max({time}) FROM contributions
        WHERE {time} <= ? OR {time} <= (SELECT {time} FROM contributions ORDER BY 1 DESC LIMIT 1 OFFSET ?)""",
        (expired, _MOST_CONTRIBUTIONS - in_runs),
    ).fetchone()
    if newest_to_forget is not None:
        database.execute(f"DELETE FROM contributions WHERE {time} <= ?", (newest_to_forget,))
        _raise_trustworthy_time(database, clock, "contributions_since", newest_to_forget)


def drop_all_runs(database: sqlite3.Connection, clock: Clock) -> int:
    """Returns how many there were. As always, each task's last contribution stays."""
    (count,) = database.execute("SELECT count(*) FROM runs").fetchone()
    _drop_runs(database, clock, "TRUE")
    return int(count)


def _trusted_time(database: sqlite3.Connection, clock: Clock, longest_gap: float) -> float:
    """The time by which runs expire. A long gap between runs may be a clock that is ahead, so it counts only later."""
    time = clock.corrected_sql("last_active")
    before, after = database.execute(
        f"SELECT max({time}) FILTER (WHERE {time} <= :at), min({time}) FILTER (WHERE {time} > :at) FROM runs",
        {"at": clock.now - longest_gap},
    ).fetchone()
    is_in_doubt = before is not None and (after or clock.now) - before > longest_gap
    return float(before) if is_in_doubt else clock.now


def _drop_runs(database: sqlite3.Connection, clock: Clock, condition: str) -> None:
    last_active = clock.corrected_sql("last_active")
    (newest,) = database.execute(f"SELECT max({last_active}) FROM runs WHERE {condition}").fetchone()
    if newest is not None:
        database.execute(f"INSERT OR REPLACE INTO contributions {CONTRIBUTIONS_IN_RUNS} AND {condition} ORDER BY id")
        database.execute(f"DELETE FROM runs WHERE {condition}")
        _raise_trustworthy_time(database, clock, "complete_since", newest)


def _raise_trustworthy_time(database: sqlite3.Connection, clock: Clock, column: str, time: float) -> None:
    database.execute(f"UPDATE history SET {column} = max({clock.corrected_sql(column)}, ?)", (time,))


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
