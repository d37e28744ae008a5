"""Reads the same images from each kind of store, each time in a process of its own. Needs the parquet extra."""

import argparse
import contextlib
import json
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import measure, print_heading, print_row
from fl_client import ExampleSelector
from fl_client.checkpoints.encoding import encode_varint
from fl_client.common.tensors import FLOAT32, INT64, Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories
from fl_client.stores.tables.examples import example

PIXELS = 784
COUNTS = (10_000, 100_000)
COLUMNS = [*(f"x_{index}" for index in range(PIXELS)), "y"]
FEATURES = [
    FeatureSpec(name="x", dtype=FLOAT32, shape=(PIXELS,), layout="fixed", required=True),
    FeatureSpec(name="y", dtype=INT64, shape=(), layout="fixed", required=True),
]


def images(count: int) -> dict[str, Tensor]:
    """Like MNIST, four pixels in five are blank."""
    random = np.random.default_rng(0)
    levels = random.integers(0, 256, (count, PIXELS), np.uint8) * (random.random((count, PIXELS), np.float32) < 0.2)
    return {"x": levels.astype(np.float32) / 256, "y": random.integers(0, 10, count)}


def rows(data: dict[str, Tensor]) -> Any:
    return ((x.tolist(), int(y)) for x, y in zip(data["x"], data["y"], strict=True))


def write_lines(path: Path, first: str, lines: Any, last: str = "") -> None:
    with path.open("w") as file:
        file.write(first)
        file.writelines(lines)
        file.write(last)


def write_csv(path: Path, data: dict[str, Tensor]) -> None:
    write_lines(path, ",".join(COLUMNS) + "\n", (f"{str(x)[1:-1].replace(' ', '')},{y}\n" for x, y in rows(data)))


def write_json(path: Path, data: dict[str, Tensor]) -> None:
    objects = (json.dumps({"x": x, "y": y}) for x, y in rows(data))
    write_lines(path, "[" + next(objects), (f",{each}" for each in objects), "]")


def write_sqlite(path: Path, data: dict[str, Tensor]) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE images ({', '.join(COLUMNS)})")
        insert = f"INSERT INTO images VALUES ({', '.join('?' * len(COLUMNS))})"
        database.executemany(insert, ([*x, y] for x, y in rows(data)))


def write_parquet(path: Path, data: dict[str, Tensor]) -> None:
    import pyarrow
    import pyarrow.parquet

    x = pyarrow.FixedSizeListArray.from_arrays(data["x"].ravel(), PIXELS)
    pyarrow.parquet.write_table(pyarrow.table({"x": x, "y": data["y"]}), path)


def examples(data: dict[str, Tensor]) -> Any:
    return (example(x=x, y=y) for x, y in zip(data["x"], data["y"], strict=True))


def write_runner_data(path: Path, data: dict[str, Tensor]) -> None:
    def field(tag: bytes, payload: bytes) -> bytes:
        return tag + encode_varint(len(payload)) + payload

    path.write_bytes(field(b"\n", field(b"\x12", b"".join(field(b"\n", each) for each in examples(data)))))


WRITERS: dict[str, Callable[[Path, dict[str, Tensor]], object]] = {
    ".tfrecord": lambda path, data: write_records(path, examples(data)),
    ".tfrecord.gz": lambda path, data: write_records(path, examples(data)),
    ".pb": write_runner_data,
    ".npz": lambda path, data: np.savez(path, x=data["x"], y=data["y"]),
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".jsonl": lambda path, data: write_lines(path, "", (json.dumps({"x": x, "y": y}) + "\n" for x, y in rows(data))),
    ".json": write_json,
    ".db": write_sqlite,
}


def examples_a_second(source: object) -> float:
    (factory,) = as_factories(source, Needs(features=FEATURES))
    started = time.perf_counter()
    return sum(1 for _ in factory.create_iterator(ExampleSelector())) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--read", type=Path, help="only read this file, and print the examples a second")
    parser.add_argument("--write", nargs=2, metavar=("FILE", "COUNT"), help="only write this file")
    arguments = parser.parse_args()
    if arguments.read:
        return print(examples_a_second(arguments.read))
    if arguments.write:
        path = Path(arguments.write[0])
        WRITERS["".join(path.suffixes)](path, images(int(arguments.write[1])))
        return None

    print_heading("Store", "Examples a second", *(f"Peak memory, {count:,} rows" for count in COUNTS))
    command = [sys.executable, "-m", "benchmarks.stores"]
    for suffix in WRITERS:
        runs = []
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as scratch:
                # A child starts with its parent's peak memory, so the parent must stay small.
                measure([*command, "--write", f"{scratch}/images{suffix}", count])
                runs.append(measure([*command, "--read", f"{scratch}/images{suffix}"]))
        print_row(f"`{suffix}`", f"{float(runs[-1].output):,.0f}", *(f"{run.peak_megabytes:.0f} MB" for run in runs))
    data = images(COUNTS[0])
    print_row("dict of arrays", f"{examples_a_second(data):,.0f}", "", "")
    print_row("list of dicts", f"{examples_a_second([{'x': x, 'y': y} for x, y in rows(data)]):,.0f}", "", "")
    return None


if __name__ == "__main__":
    main()
