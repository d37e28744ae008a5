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

from fl_client.cli import console, options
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
    add, count, chance = parser.add_argument, options.number(int, at_least=1), options.number(float, at_least=0)
    add("server_plan", type=Path, metavar="SERVER_PLAN", help="a full Plan, such as build-plan's server_plan.pb")
    add(
        "--state", type=Path, metavar="FILE", help="the state to start from (default: server_state.ckp beside the plan)"
    )
    options.add_examples(parser, required=True, what="all clients' examples")
    add("--clients", type=count, metavar="N", help="the population's size; the splits column and files need none")
    add("--clients-per-round", type=count, required=True, metavar="K", help="how many are drawn for each round")
    add("--rounds", type=count, required=True, metavar="R", help="how many rounds there are to be in all")
    add("--output", type=Path, required=True, metavar="DIR", help="for the state, the opstats and report.html")
    add("--seed", type=options.number(int, at_least=0), metavar="S", help="default: %(default)s")
    add("--split", metavar="HOW", help="even, dirichlet:ALPHA, column:NAME or files (default: %(default)s)")
    add("--label", metavar="NAME", help="the feature that a Dirichlet split skews (default: %(default)s)")
    add("--eval-plan", type=Path, metavar="PLAN", help="a server or client plan to score the state with")
    options.add_examples(parser, flag="--eval-examples", what="held-out examples for it")
    add("--eval-every", type=count, metavar="R", help="rounds between evaluations (default: %(default)s)")
    add("--dropout", type=chance, metavar="P", help="the chance that a client's result never arrives")
    add("--store-failure", type=chance, metavar="P", help="the chance that a client's store fails")
    add("--interruption", type=chance, metavar="P", help="the chance that a client is interrupted")
    add("--min-results", type=count, metavar="M", help="with fewer, a round changes nothing (default: %(default)s)")
    add("--backend", choices=["local", "ray"], help="default: %(default)s")
    add("--workers", type=count, metavar="N", help="clients to run at once (default: one for each core)")
    add("--ray-address", metavar="ADDRESS", help="an existing Ray cluster (default: start a local one)")
    add("--history", type=Path, metavar="FILE.bp", help="record each round as a step of an ADIOS2 file")
    add("--history-weights", action="store_true", help="record the state there too")
    add(
        "--history-parameter",
        dest="history_parameters",
        type=_setting,
        action="append",
        metavar="NAME=VALUE",
        help="for ADIOS2's BP5 engine; repeatable",
    )
    options.add_privacy(parser)
    options.add_cohorts(parser).add_argument(
        "--secure-protocol", action="store_true", help="run the protocol itself, for the same sums (serve extra)"
    )
    options.add_limits(parser)
    parser.set_defaults(**_DEFAULTS)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"needs NAME=VALUE, not {text!r}")
    return name, value


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    def show(result: RoundResult) -> None:
        bar.update(result.round - bar.n)
        bar.set_postfix_str(console.printable(brief(result)))
        if arguments.json:
            console.print_json(attrs.asdict(result))
        elif bar.disable:
            print(console.printable(f"round {result.round}: {brief(result)}"))
        for line in answers.as_lines([] if arguments.json else result.answer or []):
            bar.write(line)
        if result.message:
            bar.write(console.printable(f"Round {result.round}: {result.message}"), sys.stderr)
        sys.stdout.flush()

    if arguments.state is None and (beside := state_beside(arguments.server_plan)):
        console.note(f"Using {beside} from beside the plan.")
        arguments.state = beside
    chosen: dict[str, Any] = {
        name: getattr(arguments, name) for name in (*_DEFAULTS, "state", "clients_per_round", "rounds")
    }
    chosen["history_parameters"] = dict(arguments.history_parameters or [])
    chosen["eval_examples"] = locations.by_uri(arguments.eval_examples or []) or None
    chosen["limits"] = options.limits_of(arguments)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tqdm(total=arguments.rounds, unit="round", disable=None) as bar:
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
