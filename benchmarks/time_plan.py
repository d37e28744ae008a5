"""Times run_plan on a case's examples, cycled up to a count. Prints the seconds of each run as JSON."""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

import fl_client
from fl_client.stores.formats.tfrecord import read_records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--examples", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--isolate", action="store_true")
    arguments = parser.parse_args()

    case, seconds = arguments.case, []
    examples = list(itertools.islice(itertools.cycle(read_records(case / "examples.tfrecord")), arguments.examples))
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(arguments.runs):
            result = fl_client.run_plan(
                case / "plan.pb",
                examples=examples,
                checkpoint=case / "checkpoint.ckp",
                output=Path(scratch) / "update.ckp",
                isolate=arguments.isolate,
            )
            if result.outcome is not fl_client.Outcome.SUCCESS:
                sys.exit(result.message)
            seconds.append(result.seconds)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
