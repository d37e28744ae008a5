"""Run a plan on examples from this device.

examples:
  fl-client run-plan plans/digits/plan.pb
  fl-client run-plan plan.pb --checkpoint in.ckp --examples app:/train=train.tfrecord --output out.ckp
  fl-client run-plan plan.pb --examples 'app.db?table=events'

sources:
  TFRecord, CSV, TSV, JSON Lines, JSON, .npz, Parquet, SQLite, ClientRunnerExampleData,
  a folder of pictures or WAV files, or - for standard input.
  Options follow the path, as ?NAME=VALUE&NAME=VALUE: table, query and expose for SQLite;
  delimiter, decimal and encoding for text; classes, label and scale for pictures and sounds;
  bad_rows=skip and max_bad_share for any.

exit codes:
  0 success, 2 usage, 3 invalid argument, 4 example iterator, 5 computation,
  6 insufficient data, 7 interrupted
"""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import attrs

from fl_client import profiling
from fl_client.checkpoints.stored import types_of
from fl_client.cli import console, options, progress
from fl_client.cli.layout import Groups
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import describe
from fl_client.opstats.records import RunLabels
from fl_client.plan.loading import Plan, load_plan
from fl_client.plan.routers import LocalInputs, input_checkpoint_feed
from fl_client.result import Outcome, RunResult, view_of_update
from fl_client.runner import run_plan
from fl_client.stores import locations

_DEFAULT_OUTPUTS = {"federated": Path("update.ckp"), "example_query": Path("update.ckp"), "local": Path("output")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", type=Path, metavar="PLAN", help="a ClientOnlyPlan or a full Plan, gzipped or not")
    groups = Groups(parser)

    add = groups.files.add_argument
    add("--checkpoint", type=Path, metavar="FILE", help="the plan's input (default: checkpoint.ckp beside the plan)")
    options.add_examples(groups.files, what="the examples (default: examples.tfrecord beside the plan)")
    add(
        "--inputs",
        "--input",
        type=options.checked(locations.named_path),
        action="append",
        metavar="[NAME=]PATH",
        help="a local-compute plan's input directory (default: input beside the plan), or one of its resources",
    )
    add(
        "--output", type=Path, metavar="FILE", help="default: update.ckp, or the folder output for a local-compute plan"
    )

    add = groups.computation.add_argument
    add("--engine", choices=["auto", "lite", "tensorflow"], default="auto", help="auto prefers lite, our own")
    add("--check-numerics", action="store_true", help="fail at the first op that produces NaN or infinity")
    options.add_computation(groups.computation)

    add = groups.records.add_argument
    add("--profile", type=Path, metavar="FILE", help="write a profile, for `fl-client profile` to print")
    add("--profile-format", choices=["hatchet", "chrome"], help="a call tree, the default, or a Chrome trace")
    options.add_state_dir(groups.records)
    for label in attrs.fields_dict(RunLabels):
        add(f"--{label}", default="", metavar="NAME", help=f"the {label} to record in opstats")


def run(arguments: argparse.Namespace) -> int:
    with console.stop_signals() as is_stopped, contextlib.ExitStack() as at_the_end:
        if arguments.profile:
            at_the_end.callback(profiling.finalize, profiling.start(arguments.profile, format=arguments.profile_format))
        plan: Plan | Path = arguments.plan
        limits = options.limits_of(arguments)
        with contextlib.suppress(InvalidArgumentError):  # run_plan reports a bad plan, and records it
            plan = load_plan(plan, limits=limits)
            _fill_in_defaults(arguments, plan)
        # Not the checkpoint: where a plan saves what it restores, a caller may well replace it.
        sources = [source for _, source in (arguments.examples or [])]
        locations.refuse_overwriting(arguments.output, [arguments.plan, *sources])
        with progress.shown("Running", unit="examples", quiet=arguments.json) as line:
            result = run_plan(
                plan,
                examples=locations.by_uri(arguments.examples or []),
                checkpoint=arguments.checkpoint,
                inputs=_inputs(arguments.inputs or []),
                output=arguments.output,
                engine=arguments.engine,
                threads=arguments.threads,
                check_numerics=arguments.check_numerics,
                isolate=arguments.isolate,
                limits=limits,
                timeout=arguments.timeout,
                should_abort=is_stopped,
                on_progress=line.count if line.is_shown else None,
                state_dir=arguments.state_dir,
                labels=RunLabels(**{name: getattr(arguments, name) for name in attrs.fields_dict(RunLabels)}),
            )
    report = _report(result, arguments.output)
    if arguments.json:
        console.print_json(report)
    else:
        _print_report(report, is_isolated=arguments.isolate)
    if result.message:
        console.note(result.message)
    for warning in result.warnings:
        console.note(f"Warning: {warning}")
    return console.EXIT_CODES[result.outcome]


def _fill_in_defaults(arguments: argparse.Namespace, plan: Plan) -> None:
    def beside_plan(name: str) -> Path | None:
        path: Path = arguments.plan.parent / name
        if not path.exists():
            return None
        console.note(f"Using {path} from beside the plan.")
        return path

    if arguments.checkpoint is None and input_checkpoint_feed(plan):
        arguments.checkpoint = beside_plan("checkpoint.ckp")
    if arguments.examples is None and (examples := beside_plan("examples.tfrecord")):
        arguments.examples = [(None, str(examples))]
    if arguments.inputs is None and plan.phase.local_compute.input_dir_tensor_name and (folder := beside_plan("input")):
        arguments.inputs = [(None, folder)]
    arguments.output = arguments.output or _DEFAULT_OUTPUTS.get(plan.kind)


def _inputs(inputs: list[tuple[str | None, Path]]) -> LocalInputs:
    resources = {name: path for name, path in inputs if name is not None}
    if len(resources) == len(inputs):
        return resources or None
    if len(inputs) > 1:
        raise InvalidArgumentError("Give --inputs either one directory, or NAME=PATH once for each resource.")
    return inputs[0][1]


def _report(result: RunResult, output: Path | None) -> dict[str, Any]:
    update = view_of_update(result)
    numbers = [name for name, (dtype, shape) in types_of(update).items() if not shape and dtype.kind in "biuf"]
    return {
        "outcome": result.outcome.name,
        "message": result.message,
        "warnings": list(result.warnings),
        "engine": result.engine,
        "protections": sorted(result.protections),
        "example_count": result.example_count,
        "example_bytes": result.example_bytes,
        "collections": {uri: attrs.asdict(stats) for uri, stats in result.collections.items()},
        "seconds": result.seconds,
        "output": str(output) if output and result.outcome is Outcome.SUCCESS else None,
        "tensor_count": len(update),
        # Strings are left out: they could be examples.
        "scalars": {name: update[name].item() for name in numbers},
        "secure_tensors": {
            name: {"type": describe(tensor.values.dtype, tensor.shape), "bit_width": tensor.bit_width}
            for name, tensor in result.secure_tensors.items()
        },
        "eligibility": result.eligibility and attrs.asdict(result.eligibility),
    }


def _print_report(report: dict[str, Any], *, is_isolated: bool) -> None:
    rows = [
        ("outcome", report["outcome"]),
        ("examples", f"{report['example_count']:,} ({report['example_bytes']:,} bytes)"),
        ("time", f"{report['seconds']:.2f} s" + (f" on the {report['engine']} engine" if report["engine"] else "")),
    ]
    if is_isolated and report["engine"]:
        rows.append(("sandbox", ", ".join(report["protections"]) or "none"))
    if report["output"]:
        tensors = f" ({report['tensor_count']} tensors)" if report["tensor_count"] else ""
        rows.append(("output", report["output"] + tensors))
    console.print_table(rows)
    details = [
        (name, f"{value:.6g}" if isinstance(value, float) else value) for name, value in report["scalars"].items()
    ]
    details += [
        (name, f"{tensor['type']}, {tensor['bit_width']} bits, held back for secure aggregation")
        for name, tensor in report["secure_tensors"].items()
    ]
    if report["eligibility"]:
        details += [(task, f"weight {weight:g}") for task, weight in report["eligibility"]["task_weights"].items()]
    console.print_table(details, indent=2)
