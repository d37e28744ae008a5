"""Simulate a population with a plan's own server phase and client graph.

Run it again with the same --output to resume it, or to add rounds. With --json it prints a line for each round.

example:
  fl-client simulate plans/digits/server_plan.pb --state plans/digits/server_state.ckp \\
      --examples plans/digits/examples.tfrecord --clients 20 --clients-per-round 5 --rounds 10 --output simulation
"""

import argparse
import signal
import sys
from pathlib import Path
from typing import Any

import attrs

from fl_client.cli import console, options, progress
from fl_client.cli.layout import Groups
from fl_client.reports import answers
from fl_client.server.journal import ANSWER_FILE, STATE_FILE
from fl_client.server.results import brief
from fl_client.server.server_plan import state_beside
from fl_client.simulation import RoundResult, simulate
from fl_client.stores import locations

_DEFAULTS = {
    name: value for name, value in (simulate.__kwdefaults__ or {}).items() if name not in ("limits", "on_round")
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups, count, chance = Groups(parser), options.number(int, at_least=1), options.number(float, at_least=0)
    parser.add_argument(
        "server_plan", type=Path, metavar="SERVER_PLAN", help="a full Plan, such as build-plan's server_plan.pb"
    )

    add = groups.files.add_argument
    options.add_state(groups.files)
    options.add_examples(groups.files, required=True, what="all devices' examples")
    add("--output", type=Path, required=True, metavar="DIR", help="for the state, the opstats and report.html")

    add = groups.rounds.add_argument
    add("--clients-per-round", type=count, required=True, metavar="K", help="how many devices are drawn for a round")
    add("--rounds", type=count, required=True, metavar="R", help="how many rounds there are to be in all")
    add("--min-results", type=count, metavar="M", help="with fewer, a round changes nothing")

    add = groups.simulated.add_argument
    add("--clients", type=count, metavar="N", help="how many devices there are; the splits column and files need none")
    add("--split", metavar="HOW", help="even, dirichlet:ALPHA, column:NAME or files")
    add("--label", metavar="NAME", help="the feature that a Dirichlet split skews")
    add("--seed", type=options.number(int, at_least=0), metavar="S", help="decides the split, the draws and the faults")
    add("--dropout", type=chance, metavar="P", help="the chance that a device's result never arrives")
    add("--store-failure", type=chance, metavar="P", help="the chance that a device's store fails")
    add("--interruption", type=chance, metavar="P", help="the chance that a device is interrupted")

    options.add_evaluation(groups.evaluation, examples="held-out examples for it")
    options.add_privacy(groups.privacy)
    options.add_cohorts(groups.secure)
    groups.secure.add_argument(
        "--secure-protocol", action="store_true", help="run the protocol itself, for the same sums (serve extra)"
    )

    add = groups.computation.add_argument
    add("--backend", choices=["local", "ray"], help="this machine's cores, or a Ray cluster")
    add("--workers", type=count, metavar="N", help="devices to run at once (default: one for each core)")
    add("--ray-address", metavar="ADDRESS", help="an existing Ray cluster (default: start a local one)")
    options.add_limits(groups.computation)

    add = groups.records.add_argument
    add("--history", type=Path, metavar="FILE.bp", help="record each round as a step of an ADIOS2 file")
    add("--history-weights", action="store_true", help="record the state there too")
    add(
        "--history-parameters",
        "--history-parameter",
        type=_setting,
        action="append",
        metavar="NAME=VALUE",
        help="for ADIOS2's BP5 engine; repeatable",
    )
    parser.set_defaults(**_DEFAULTS)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"needs NAME=VALUE, not {text!r}")
    return name, value


def run(arguments: argparse.Namespace) -> int:
    def show(result: RoundResult) -> None:
        line.count(result.round)
        with line.aside():
            if arguments.json:
                console.print_json(attrs.asdict(result))
            else:
                summary = console.printable(f"round {result.round}: {brief(result)}")
                print(summary, *answers.as_lines(result.answer or []), sep="\n")
            sys.stdout.flush()
            if result.message:
                console.note(f"Round {result.round}: {result.message}")

    if arguments.state is None and (beside := state_beside(arguments.server_plan)):
        console.note(f"Using {beside} from beside the plan.")
        arguments.state = beside
    chosen: dict[str, Any] = {name: getattr(arguments, name) for name in (*_DEFAULTS, "clients_per_round", "rounds")}
    chosen["history_parameters"] = dict(arguments.history_parameters or [])
    chosen["eval_examples"] = locations.by_uri(arguments.eval_examples or []) or None
    chosen["limits"] = options.limits_of(arguments)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress.shown("Simulating", unit="rounds", total=arguments.rounds, quiet=arguments.json) as line:
            simulate(arguments.server_plan, examples=locations.by_uri(arguments.examples), on_round=show, **chosen)
    except KeyboardInterrupt:
        console.note("Stopped. The same command resumes after the last whole round.")
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    if not arguments.json:
        main = {"answer": ANSWER_FILE} if (arguments.output / ANSWER_FILE).exists() else {"state": STATE_FILE}
        written = {name: arguments.output / file for name, file in (main | {"report": "report.html"}).items()}
        # There is no state if the budget allows no round.
        console.print_table([(name, path) for name, path in written.items() if path.exists()])
    return 0
