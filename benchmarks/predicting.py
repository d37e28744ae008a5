"""How long `Predictor` takes on the sample plan: to load, for one digit, and for many."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fl_client
from benchmarks.measuring import print_heading, print_row

DIGITS = Path(__file__).parents[1] / "plans" / "digits"
TARGET_MILLISECONDS = 0.3
"""For the median call with one digit."""


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    images = np.random.default_rng(0).random((10_000, 64), np.float32)
    started = time.perf_counter()
    predictor = fl_client.Predictor(DIGITS / "plan.pb", checkpoint=DIGITS / "checkpoint.ckp")
    print(f"Importing and loading the predictor took {(time.perf_counter() - started) * 1000:.0f} ms.")

    def measure(count: int, calls: int) -> float:
        first, *later = (milliseconds(lambda: predictor.predict({"x": images[:count]})) for _ in range(calls))
        figures = first, statistics.median(later), np.percentile(later, 99)
        print_row(f"{count:,}", *(f"{each:.2f} ms" for each in figures))
        return statistics.median(later)

    print_heading("Digits in a call", "First call", "Later calls: median", "99th percentile")
    for_one = measure(1, 5000)
    measure(16, 2000)
    measure(10_000, 10)
    if for_one >= TARGET_MILLISECONDS:
        sys.exit(f"One digit is to take under {TARGET_MILLISECONDS} ms.")


if __name__ == "__main__":
    main()
