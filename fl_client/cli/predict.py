"""Predict with a plan's model, for each example of a file.

It writes one row for each example, in their order. They need no labels.

examples:
  fl-client predict plans/digits/plan.pb --examples plans/digits/examples.tfrecord --output digits.csv
  fl-client predict kept-model --examples 'app.db?table=notes' --keep-column id --format jsonl
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fl_client.cli import console, options, progress
from fl_client.cli.layout import Groups
from fl_client.cli.prediction_rows import FORMATS, kept_feature, rows_of
from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import atomic_writer
from fl_client.engines.options import RunOptions
from fl_client.prediction.model import Model
from fl_client.prediction.weights import files_of, load_with_checkpoint
from fl_client.result import Outcome
from fl_client.stores import locations

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", type=Path, metavar="PLAN", help="a plan from build-plan, or a folder with a plan.pb")
    groups = Groups(parser)
    add = groups.files.add_argument
    add("--checkpoint", type=Path, metavar="FILE", help="the weights (default: checkpoint.ckp beside the plan)")
    options.add_examples(groups.files, what="the examples", required=True)
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="a .csv or .jsonl file, written whole or not at all (default: stdout)",
    )
    add("--format", choices=list(FORMATS), help="default: by the output's name; on stdout csv, or jsonl with --json")
    add(
        "--keep-column",
        action="append",
        default=[],
        metavar="NAME",
        help="copy a column of text or whole numbers, such as an id, into each row; repeatable",
    )
    options.add_computation(groups.computation)


def run(arguments: argparse.Namespace) -> int:
    output, kind = arguments.output, _format(arguments)
    publishing.check_destination(output, is_directory=False)
    plan, beside = files_of(arguments.plan)
    checkpoint = arguments.checkpoint or beside
    locations.refuse_overwriting(output, [plan, checkpoint, *(source for _, source in arguments.examples)])
    limits = options.limits_of(arguments)
    settings = RunOptions(
        threads=arguments.threads, isolate=arguments.isolate, limits=limits, timeout=arguments.timeout
    )
    model = Model(*load_with_checkpoint(plan, checkpoint, limits), settings)
    kept = list(dict.fromkeys(arguments.keep_column))
    own = {each.name for each in model.graph.features}
    examples = model.read(locations.by_uri(arguments.examples), [kept_feature(x) for x in kept if x not in own])
    writer, count = FORMATS[kind](model.graph.outputs, kept), 0
    quiet = arguments.json or (output is None and _may_reach_the_screen())
    with (
        contextlib.closing(model),
        _destination(output) as file,
        progress.shown("Predicting", unit="examples", quiet=quiet) as line,
    ):
        if output is not None:
            file.write(writer.file_start)
        for batch in model.batches(examples):
            lines = writer.lines(rows_of(batch, model.graph.outputs, kept))
            if file.isatty():
                lines = "".join(f"{console.printable(row)}\n" for row in lines.splitlines())
            file.write(lines.encode())
            file.flush()
            count += len(batch.examples)
            line.count(count)
    if not count:
        console.note("Warning: There were no examples. Check that the source has data.")
    if output is not None and arguments.json:
        console.print_json({"outcome": Outcome.SUCCESS.name, "example_count": count, "output": str(output)})
    elif output is not None:
        console.print_table([("examples", f"{count:,}"), ("output", output)])
    return 0


def _may_reach_the_screen() -> bool:
    """Rows that go to the terminal, or through a pipe, would be mixed up with a line of progress."""
    return sys.stdout.isatty() or not sys.stdout.seekable()


def _format(arguments: argparse.Namespace) -> str:
    if arguments.output is None:
        if arguments.json and arguments.format == "csv":
            raise InvalidArgumentError("--json and --format csv cannot both have stdout. Give --output as well.")
        return arguments.format or ("jsonl" if arguments.json else "csv")
    if kind := arguments.format or _SUFFIXES.get(arguments.output.suffix.lower()):
        return kind
    raise InvalidArgumentError(
        f"Cannot tell the format of {arguments.output}. Name it .csv or .jsonl, or give --format."
    )


@contextlib.contextmanager
def _destination(output: Path | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        return
    with publishing.writing(output), atomic_writer(output) as file:
        yield file
