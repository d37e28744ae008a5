"""What `isolate` adds to a run. Run it from a base install."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from benchmarks.measuring import measure, print_heading, print_row

EXAMPLES = 2000
TURNS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, default=[Path("plans/digits")], help="folders with a plan")
    print_heading(f"{EXAMPLES:,} examples", "A later run", "Isolated", "Added", "Added to a first run")
    for case in parser.parse_args().cases:
        command = [sys.executable, "-m", "benchmarks.time_plan", case, f"--examples={EXAMPLES}", "--runs=4"]
        turns = [
            [json.loads(measure([*command, *flags]).output)["seconds"] for flags in ([], ["--isolate"])]
            for _ in range(TURNS)
        ]
        sides = list(zip(*turns, strict=True))
        first, first_isolated = (statistics.median(seconds[0] for seconds in side) for side in sides)
        later, isolated = (statistics.median(t for seconds in side for t in seconds[1:]) for side in sides)
        times = (later, isolated, isolated - later, first_isolated - first)
        print_row(f"`{case.name}`", *(f"{1000 * seconds:,.0f} ms" for seconds in times))


if __name__ == "__main__":
    main()
