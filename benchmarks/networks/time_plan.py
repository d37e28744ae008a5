"""Times rounds of a built network, from the plan's path to the written update, and prints the seconds as JSON."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import fl_client
from benchmarks.measuring import own_peak_megabytes


def run_round(plan: Path, **options: Any) -> None:
    """The result ends with this call, so that it takes no memory in the next."""
    result = fl_client.run_plan(plan, **options)
    if result.outcome is not fl_client.Outcome.SUCCESS:
        sys.exit(result.message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--examples", type=Path, help="default: examples.npz in the folder")
    parser.add_argument("--checkpoint", type=Path, help="default: checkpoint.ckp in the folder")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--isolate", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, which a busy machine changes less")
    arguments = parser.parse_args()

    clock = time.process_time if arguments.cpu_time else time.perf_counter
    folder, seconds = arguments.folder, []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(arguments.runs):
            started = clock()
            run_round(
                folder / "plan.pb",
                examples=arguments.examples or folder / "examples.npz",
                checkpoint=arguments.checkpoint or folder / "checkpoint.ckp",
                output=Path(scratch) / "update.ckp",
                threads=arguments.threads,
                isolate=arguments.isolate,
            )
            seconds.append(clock() - started)
    print(json.dumps({"seconds": seconds, "peak_megabytes": own_peak_megabytes()}))


if __name__ == "__main__":
    main()
