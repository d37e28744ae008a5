"""The sections of an HTML report that come from a fleet's database."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from fl_client.fleet.analysis import STRAGGLER_FACTOR
from fl_client.reports import charts

_MOST_ROWS = 15


def sections(path: Path) -> dict[str, str]:
    with contextlib.closing(sqlite3.connect(path)) as database:

        def rows(query: str) -> list[Any]:
            return database.execute(query).fetchall()

        def table(query: str) -> str:
            cursor = database.execute(query)
            return charts.table([column[0] for column in cursor.description], cursor.fetchall(), _MOST_ROWS)

        present = {name for (name,) in rows("SELECT name FROM sqlite_master")}
        outcomes = rows("SELECT ifnull(outcome, 'unfinished'), sum(runs) FROM outcomes GROUP BY 1 ORDER BY 2 DESC")
        found = {
            "Outcomes": charts.bars("runs by outcome", outcomes) + table("SELECT * FROM outcomes ORDER BY runs DESC"),
            "Groups": table(
                """SELECT population, task, count(DISTINCT round) AS rounds, count(DISTINCT device) AS devices,
                sum(runs) AS runs FROM "groups" GROUP BY 1, 2"""
            ),
        }
        if "phase_times" in present:
            slowest = rows(
                "SELECT ifnull(task || ': ', '') || phase, p50, p90, p99 FROM phase_times ORDER BY p99 DESC LIMIT 6"
            )
            found["Time in each phase, in seconds"] = "".join(
                charts.bars(name, list(zip(("median", "90th percentile", "99th percentile"), seconds, strict=True)))
                for name, *seconds in slowest
            ) + table("SELECT * FROM phase_times")
            found[f"Stragglers: over {STRAGGLER_FACTOR} times the median"] = table(
                "SELECT name AS device, task, round, phase, seconds, times_median FROM stragglers ORDER BY 6 DESC"
            )
        if "traffic_matrix" in present:
            total = "bytes_downloaded + bytes_uploaded"
            endpoints = rows(
                f"SELECT endpoint, sum({total}) / 1e6 FROM traffic_matrix GROUP BY 1 ORDER BY 2 DESC LIMIT 8"
            )
            cells = rows(f"SELECT device, name, endpoint, {total} FROM traffic_matrix")
            matrix = _matrix(cells, [name for name, _ in endpoints])
            bandwidth = table("SELECT * FROM bandwidth")
            found["Traffic"] = charts.bars("megabytes by endpoint", endpoints) + bandwidth + matrix
        return found


def _matrix(cells: list[Any], endpoints: list[str]) -> str:
    """A table of bytes by device and endpoint, with the busiest devices first."""
    by_device: dict[tuple[str, str], dict[str, int]] = {}
    for device, name, endpoint, size in cells:
        by_device.setdefault((device, name), {})[endpoint] = size
    busiest = sorted(by_device.items(), key=lambda item: -sum(item[1].values()))
    rows = [(name, *map(sizes.get, endpoints)) for (_, name), sizes in busiest]
    return charts.table(["bytes by device", *endpoints], rows, _MOST_ROWS)
