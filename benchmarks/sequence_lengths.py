"""An LSTM on sequences of several lengths: whether specialising pays, and how long compiling takes."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_heading, print_row
from benchmarks.networks.turns import create_parser, plan_command, take_turns
from benchmarks.networks.workloads import PADDED_BATCH_SIZE
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example


def write_batches(path: Path, lengths: Iterable[int]) -> None:
    random = np.random.default_rng(0)
    rows = (random.integers(1, 2000, length) for length in lengths for _ in range(PADDED_BATCH_SIZE))
    write_records(path, (example(x=row, y=row[-1] % 4) for row in rows))


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        examples = Path(scratch) / "examples.tfrecord"
        command = plan_command(arguments.plans / "padded-lstm", f"--examples={examples}")

        write_batches(examples, np.random.default_rng(0).integers(100, 130, 60))
        commands = {"Specialised": command, "Not specialised": ["env", "FL_CLIENT_DISABLE=specialize", *command]}
        print_heading("60 batches of 100 to 129 steps", "First run", "Later runs", "Peak memory")
        for label, figures in zip(commands, take_turns(list(commands.values()), arguments.turns), strict=True):
            times = f"{figures.first_seconds:.2f} s", f"{figures.later_seconds:.2f} s"
            print_row(label, *times, f"{figures.peak_megabytes:,.0f} MB")

        print_heading("4 batches of", "First run", "Later runs", "Difference")
        for length in (10, 30, 100, 300, 1000):
            write_batches(examples, [length] * 4)
            (figures,) = take_turns([command], arguments.turns)
            first, later = figures.first_seconds, figures.later_seconds
            print_row(f"{length:,} steps", f"{first:.2f} s", f"{later:.2f} s", f"{first - later:.2f} s")


if __name__ == "__main__":
    main()
