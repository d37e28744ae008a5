"""Write any store as a TFRecord file.

With --plan, the examples have just the features that the plan parses, in its dtypes. Without it they
have every column, typed by its cells: whole numbers as int64, other numbers as float32, the rest as text.
A column of numbers with some text in it is an error, unless ?text=COLUMN follows the source.

examples:
  fl-client convert data.csv --plan plan.pb --output data.tfrecord
  fl-client convert 'app.db?table=events' --output events.tfrecord
"""

import argparse
from pathlib import Path

from fl_client.cli import console, options
from fl_client.cli.conversion import convert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="a file, folder or glob, as for run-plan's --examples")
    add("--output", type=Path, required=True, metavar="FILE", help="the file to write; gzipped if it ends in .gz")
    add("--plan", type=Path, metavar="PLAN", help="type the examples as this plan parses them")
    add("--collection", metavar="URI", help="the collection to write, if the plan or the source has several")
    options.add_limits(parser)


def run(arguments: argparse.Namespace) -> int:
    count = convert(
        arguments.source,
        arguments.output,
        plan=arguments.plan,
        collection=arguments.collection,
        limits=options.limits_of(arguments),
    )
    if arguments.json:
        console.print_json({"output": str(arguments.output), "example_count": count})
    else:
        console.print_table([("examples", f"{count:,}"), ("output", arguments.output)])
    return 0
