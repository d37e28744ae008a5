"""How near the CNN comes to this machine's peak in matrix products, as NumPy's BLAS reaches it."""

import argparse
import json
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np

from benchmarks.against_reference import EXAMPLES
from benchmarks.measuring import measure, print_heading, print_row

SIDE = 2048
# Multiply-adds for one image. Each layer runs forward, for its weights' gradient, and, but for the first, backward.
CNN_FLOPS = 2 * (2 * 28 * 28 * 25 * 32 + 3 * (14 * 14 * 25 * 32 * 64 + 3136 * 512 + 512 * 10))


def peak_flops() -> float:
    square = np.ones((SIDE, SIDE), np.float32)
    return 2 * SIDE**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", help="plans of the network of android-cnn-train")
    cases = parser.parse_args().cases
    peak = float(measure([sys.executable, "-c", "from benchmarks.matrix_peak import *; print(peak_flops())"]).output)
    print_heading("Whole run", "GFLOP/s", f"Share of {peak / 1e9:.0f} GFLOP/s")
    for case in cases:
        timing = measure([sys.executable, "-m", "benchmarks.time_plan", case, f"--examples={EXAMPLES}", "--runs=6"])
        flops = CNN_FLOPS * EXAMPLES / statistics.median(json.loads(timing.output)["seconds"][1:])
        print_row(f"`{case.name}`", f"{flops / 1e9:.0f}", f"{flops / peak:.0%}")


if __name__ == "__main__":
    main()
