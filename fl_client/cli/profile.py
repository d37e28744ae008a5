"""Print a profile's call tree and its top ops.

example:
  fl-client run-plan plans/digits/plan.pb --profile profile.json
  fl-client profile profile.json --top 5
"""

import argparse
from pathlib import Path
from typing import Any

from fl_client.cli import console, options
from fl_client.profiling.summary import summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a profile in either format")
    count = options.number(int, at_least=1)
    add("--top", type=count, default=10, metavar="N", help="ops to list")
    add(
        "--min-percent",
        type=options.number(float, at_least=0),
        default=0.5,
        metavar="P",
        help="leave ops and functions that took less of the time out of the tree",
    )


def run(arguments: argparse.Namespace) -> int:
    summary = summarize(arguments.file)
    if arguments.json:
        console.print_json(summary)
        return 0
    total = summary["tree"][0]["seconds"] or 1

    def cells(row: dict[str, Any], seconds: float) -> tuple[str, ...]:
        return f"{seconds * 1e3:9.2f}", f"{seconds / total:6.1%}", f"{row['count'] or '':>7}", f"{row['bytes']:>13,}"

    headings = (f"{'ms':>9}", f"{'share':>6}", f"{'count':>7}", f"{'bytes':>13}")
    rows, hidden_below = [], None
    for row in summary["tree"]:
        if hidden_below is None or row["depth"] <= hidden_below:
            is_small = row["type"] in ("op", "function") and 100 * row["seconds"] / total < arguments.min_percent
            hidden_below = row["depth"] if is_small else None
        if hidden_below is None:
            own = "".join(f"  {name}={value:g}" for name, value in row["metrics"].items())
            rows.append((*cells(row, row["seconds"]), "  " * row["depth"] + row["name"] + own))
    console.print_table([(*headings, "call tree"), *rows])
    print()
    top = [(*cells(op, op["own_seconds"]), op["name"]) for op in summary["ops"][: arguments.top]]
    console.print_table([(*headings, "top ops, by their own time"), *top])
    return 0
