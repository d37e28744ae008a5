"""Times `simulate` on a query over devices' SQLite files, and checks its answer against the rows that were written."""

import argparse
import contextlib
import csv
import resource
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np

import fl_client
from benchmarks.measuring import measure, print_heading, print_row

_SQL = "SELECT page, count(*) AS n, sum(ms) AS ms FROM launches GROUP BY page"
_ROWS_EACH = 1000
_DEVICES_AND_GROUPS = ((1000, 200), (10_000, 200), (1000, 100_000))


def _write_devices(folder: Path, devices: int, groups: int) -> dict[str, int]:
    random, totals = np.random.default_rng(0), np.zeros(groups, np.int64)
    for device in range(devices):
        pages, times = random.integers(groups, size=_ROWS_EACH), random.integers(1, 2000, size=_ROWS_EACH)
        np.add.at(totals, pages, times)
        with contextlib.closing(sqlite3.connect(folder / f"{device}.db")) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE launches (page TEXT, ms INTEGER)")
            database.executemany("INSERT INTO launches VALUES ('p' || ?, ?)", np.stack([pages, times], 1).tolist())
    return {f"p{page}": total for page, total in enumerate(totals.tolist()) if total}


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_heading("Devices", "Rows", "Groups", "CPU time", "Peak memory")
    for devices, groups in _DEVICES_AND_GROUPS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            expected = _write_devices(folder, devices, groups)
            built = fl_client.build_query(_SQL, group_by="page", sums=["n", "ms"], output=folder / "query")
            flags = [f"--examples={folder}/*.db?expose=launches", "--split=files", "--rounds=1", "--workers=1"]
            flags += [f"--clients-per-round={devices}", f"--output={folder}/answer"]
            before = _seconds_of_children()
            run = measure([sys.executable, "-m", "fl_client", "simulate", built.server_plan, *flags])
            with (folder / "answer" / "results.csv").open(encoding="utf-8-sig") as file:
                if {row["page"]: int(row["ms"]) for row in csv.DictReader(file)} != expected:
                    sys.exit("The answer is wrong.")
        sizes = (f"{count:,}" for count in (devices, devices * _ROWS_EACH, len(expected)))
        print_row(*sizes, f"{_seconds_of_children() - before:.1f} s", f"{run.peak_megabytes:.0f} MB")


if __name__ == "__main__":
    main()
