"""Write any store as a TFRecord file.

With --plan, the examples have just the features that the plan parses, in its dtypes. Without it they
have every column, typed by its cells: whole numbers as int64, other numbers as float32, the rest as text.
A column of numbers with some text in it is an error, unless ?text=COLUMN follows the source.

examples:
  fl-client convert data.csv --plan plan.pb --output data.tfrecord
  fl-client convert 'log.jsonl?bad_rows=skip' --output log.tfrecord
  fl-client convert 'app.db?table=events' --output events.tfrecord
"""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

from fl_client.cli import console, options, progress
from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits
from fl_client.datasets.provider import DatasetProvider
from fl_client.datasets.selectors import canonical_uri
from fl_client.engines.client_graph import needs_of
from fl_client.engines.options import RunOptions
from fl_client.opstats.records import CollectionStats
from fl_client.plan.loading import load_plan
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.formats.stream import STDIN
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.locations import refuse_overwriting
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="a file, folder, glob or -, as for run-plan's --examples")
    add("--output", type=Path, required=True, metavar="FILE", help="the file to write; gzipped if it ends in .gz")
    add("--plan", type=Path, metavar="PLAN", help="type the examples as this plan parses them")
    add("--collection", metavar="URI", help="the collection to write, if the plan or the source has several")
    options.add_limits(parser)


def run(arguments: argparse.Namespace) -> int:
    limits = options.limits_of(arguments)
    with progress.shown("Converting", unit="examples", quiet=arguments.json) as line:
        read = _convert(arguments.source, arguments.output, arguments.plan, arguments.collection, limits, line)
    if arguments.json:
        counts = {"example_count": read.example_count, "skipped_rows": read.skipped_rows}
        console.print_json({"output": str(arguments.output), **counts, "warnings": read.warnings})
    else:
        console.print_table([("examples", f"{read.example_count:,}"), ("output", arguments.output)])
    for warning in read.warnings:
        console.note(f"Warning: {warning}")
    return 0


def _convert(
    sources: Sequence[str], output: Path, plan: Path | None, collection: str | None, limits: Limits, line: progress.Line
) -> CollectionStats:
    if str(output) == STDIN:
        raise InvalidArgumentError("--output cannot be -, since a failure must leave no part of it. Name a file.")
    publishing.check_destination(output, is_directory=False)
    refuse_overwriting(output, [plan, *sources])
    needs = Needs(limits=limits)
    if plan is not None:
        needs = needs_of(load_plan(plan, limits=limits), RunOptions(limits=limits))
    provider = DatasetProvider(needs.stop, limits)
    provider.serve(as_factories(list(sources), needs))
    with publishing.writing(output), contextlib.closing(provider.open(_selector(needs, collection))) as examples:
        write_records(output, line.counting(examples))
    (read,) = provider.collections().values()
    return read


def _selector(needs: Needs, collection: str | None) -> ExampleSelector:
    known = list(dict.fromkeys(canonical_uri(uri) for uri in needs.collections if uri is not None))
    if collection is None and len(known) > 1:
        raise InvalidArgumentError(f"The plan reads the collections {known}. Choose one with --collection.")
    uri = next(iter(known), "") if collection is None else canonical_uri(collection)
    if known and uri not in known and None not in needs.collections:
        raise InvalidArgumentError(f"The plan does not read {collection!r}. Choose one of {known}.")
    selectors = (query.example_selector for query in needs.queries)
    matching = (selector for selector in selectors if canonical_uri(selector.collection_uri) == uri)
    return next(matching, ExampleSelector(collection_uri=uri))
