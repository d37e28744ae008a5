"""How many times a run holds its weights in memory, beyond what the smallest plan takes."""

import tempfile
from pathlib import Path

import numpy as np

import fl_client
from benchmarks.measuring import print_heading, print_row
from benchmarks.networks.turns import create_parser, plan_command, take_turns

DIGITS = Path(__file__).parents[1] / "plans" / "digits"


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    dense = plan_command(arguments.plans / "large-dense")
    digits = plan_command(DIGITS, f"--examples={DIGITS / 'examples.tfrecord'}")
    size = (arguments.plans / "large-dense" / "checkpoint.ckp").stat().st_size
    with tempfile.TemporaryDirectory() as scratch:
        padded = Path(scratch) / "checkpoint.ckp"
        unused = np.ones(size // 4, np.float32)
        fl_client.write_checkpoint(padded, {**fl_client.read_checkpoint(DIGITS / "checkpoint.ckp"), "unused": unused})
        commands = {
            "Trained with plain SGD": dense,
            "The same with `isolate`, in the host": [*dense, "--isolate"],
            "In the checkpoint, but never used": [*digits, f"--checkpoint={padded}"],
        }
        baseline, *others = take_turns([digits, *commands.values()], arguments.turns)

    megabytes = size / (1 << 20)
    print_heading(f"{megabytes:.0f} MB of weights", "Peak memory", f"Copies, beyond {baseline.peak_megabytes:.0f} MB")
    for label, figures in zip(commands, others, strict=True):
        copies = (figures.peak_megabytes - baseline.peak_megabytes) / megabytes
        print_row(label, f"{figures.peak_megabytes:,.0f} MB", f"{copies:z.1f}")


if __name__ == "__main__":
    main()
