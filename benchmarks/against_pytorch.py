"""Trains the same networks with fl-client and with PyTorch, side by side. Run it from a base install."""

import json
import shutil
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import measure, one_of, print_heading, print_row
from benchmarks.networks.turns import Figures, built, create_parser, plan_command, take_turns
from benchmarks.networks.workloads import WORKLOADS


class Comparison(NamedTuple):
    ours: Figures
    theirs: Figures
    operations: int


def compare(folder: Path, torch_python: str, turns: int) -> Comparison:
    name = folder.name
    counts = json.loads(measure([torch_python, "-m", "benchmarks.networks.count", name]).output)
    keras_weights = json.loads((folder / "weights.json").read_text())
    if counts["weights"] != keras_weights:
        sys.exit(f"The weights of {name} differ: {keras_weights} in the plan, and {counts['weights']} in PyTorch.")
    ours, theirs = take_turns(
        [plan_command(folder), [torch_python, "-m", "benchmarks.networks.time_torch", name]], turns
    )
    return Comparison(ours, theirs, counts["operations"])


def print_speeds(title: str, comparisons: Mapping[str, Comparison], seconds: Callable[[Figures], float]) -> None:
    print_heading(title, "fl-client", "PyTorch", "Speed")
    speeds = {name: seconds(each.theirs) / seconds(each.ours) for name, each in comparisons.items()}
    for name, each in comparisons.items():
        print_row(f"`{name}`", f"{seconds(each.ours):.2f} s", f"{seconds(each.theirs):.2f} s", f"{speeds[name]:.2f}x")
    print_mean(speeds)


def print_memory(comparisons: Mapping[str, Comparison]) -> None:
    print_heading("Peak memory", "fl-client", "PyTorch", "Ratio")
    ratios = {name: each.ours.peak_megabytes / each.theirs.peak_megabytes for name, each in comparisons.items()}
    for name, each in comparisons.items():
        peaks = (f"{side.peak_megabytes:,.0f} MB" for side in (each.ours, each.theirs))
        print_row(f"`{name}`", *peaks, f"{ratios[name]:.2f}x")
    print_mean(ratios)


def print_mean(ratios: Mapping[str, float]) -> None:
    """A quantised plan is left out, since its network is in the table already."""
    if in_float32 := [ratio for name, ratio in ratios.items() if WORKLOADS[name].frozen_dtype == "float32"]:
        print_row("Geometric mean, in float32", "", "", f"**{statistics.geometric_mean(in_float32):.2f}x**")


def print_shares(comparisons: Mapping[str, Comparison], peak: float) -> None:
    print_heading(f"Share of {peak / 1e9:.0f} GFLOP/s", "fl-client", "PyTorch", "GFLOP in a round")
    for name, each in comparisons.items():
        shares = (f"{each.operations / side.later_seconds / peak:.0%}" for side in (each.ours, each.theirs))
        print_row(f"`{name}`", *shares, f"{each.operations / 1e9:.0f}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--torch-python", required=True, help="a Python that has PyTorch and NumPy")
    parser.add_argument("names", nargs="*", type=one_of(WORKLOADS), help="the networks (default: all)")
    arguments = parser.parse_args()
    if not shutil.which(arguments.torch_python):
        parser.error(f"there is no program {arguments.torch_python}; `make benchmark-pytorch` installs PyTorch")
    folders = [built(arguments.plans / name) for name in arguments.names or WORKLOADS]

    comparisons, peak = {}, 0.0
    for folder in folders:
        print(f"Timing {folder.name}", file=sys.stderr)
        comparisons[folder.name] = compare(folder, arguments.torch_python, arguments.turns)
        # The machine's speed drifts, so its peak is the best of several moments.
        peak = max(peak, float(measure([sys.executable, "-m", "benchmarks.matrix_peak"]).output))
    print_speeds("Later runs", comparisons, lambda figures: figures.later_seconds)
    print_speeds("First run", comparisons, lambda figures: figures.first_seconds)
    print_memory(comparisons)
    print_shares(comparisons, peak)


if __name__ == "__main__":
    main()
