"""The fleet's summary tables. They are made afresh from the runs at each merge. NULL means not measured."""

import itertools
import sqlite3

import numpy as np

STRAGGLER_FACTOR = 2
_RUNS = "runs JOIN devices ON devices.id = runs.device"
_SAME_TASK = "runs.population IS t.population AND runs.task IS t.task"
_TRAFFIC = """sum(bytes_downloaded) AS bytes_downloaded, sum(bytes_uploaded) AS bytes_uploaded, sum(seconds) AS seconds,
    sum(CASE WHEN seconds > 0 THEN bytes_downloaded + bytes_uploaded END) / sum(seconds) AS bytes_per_second"""
_ALWAYS = {
    "groups": f"SELECT population, task, round, device, name, count(*) AS runs FROM {_RUNS} GROUP BY 1, 2, 3, 4",
    "outcomes": """SELECT population, task, outcome, cause, count(*) AS runs, count(DISTINCT device) AS devices
        FROM runs GROUP BY 1, 2, 3, 4""",
}
_TIME = {
    "stragglers": f"""SELECT runs.population, runs.task, round, phases.phase, runs.device, name, seconds,
        seconds / p50 AS times_median FROM {_RUNS} JOIN phases USING (device, run)
        JOIN phase_times t ON {_SAME_TASK} AND t.phase = phases.phase WHERE seconds > {STRAGGLER_FACTOR} * p50""",
}
_MATRIX = {
    "bandwidth": f"SELECT population, task, {_TRAFFIC} FROM transfers JOIN runs USING (device, run) GROUP BY 1, 2",
    "traffic_matrix": f"""SELECT device, name, endpoint, {_TRAFFIC}
        FROM transfers JOIN devices ON id = device GROUP BY 1, 3""",
}


def rebuild(database: sqlite3.Connection, *, time: bool, matrix: bool) -> None:
    for name in ("phase_times", *_ALWAYS, *_TIME, *_MATRIX):
        database.execute(f'DROP TABLE IF EXISTS "{name}"')
    if time:
        _add_phase_times(database)
    for name, query in (_ALWAYS | (_TIME if time else {}) | (_MATRIX if matrix else {})).items():
        database.execute(f'CREATE TABLE "{name}" AS {query}')


def _add_phase_times(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE phase_times (population, task, phase, runs, p50, p90, p99, slowest)")
    rows = database.execute(
        """SELECT population, task, phase, seconds FROM phases JOIN runs USING (device, run)
        WHERE seconds IS NOT NULL ORDER BY 1, 2, 3"""
    )
    for key, group in itertools.groupby(rows, lambda row: row[:3]):
        seconds = [row[3] for row in group]
        summary = (*key, len(seconds), *np.percentile(seconds, [50, 90, 99, 100]).tolist())
        database.execute("INSERT INTO phase_times VALUES (?, ?, ?, ?, ?, ?, ?, ?)", summary)
