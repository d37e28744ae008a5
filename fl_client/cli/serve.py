"""Run a plan's rounds with the devices that check in (serve extra).

Run it again with the same --output to resume, or to add rounds. With --json it prints its address, then a line for
each round.

examples:
  fl-client serve plans/digits/server_plan.pb --population app/digits --clients-per-round 5 --rounds 20 --output run
  fl-client serve --config tasks.toml --output runs --host 0.0.0.0 --api-key-file key.txt --cert cert.pem --key key.pem
"""

import argparse
import contextlib
import resource
import sys
from pathlib import Path

import attrs

from fl_client.cli import console, options
from fl_client.cli.layout import Groups
from fl_client.reports import answers
from fl_client.server.results import RoundResult, brief
from fl_client.serving import serve
from fl_client.serving.results import ServerAddresses
from fl_client.stores import locations

_NOT_FLAGS = ("api_key", "status_key", "limits", "on_start", "on_round", "should_abort")
_DEFAULTS = {name: value for name, value in (serve.__kwdefaults__ or {}).items() if name not in _NOT_FLAGS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count, whole, number = (options.number(kind, at_least=least) for kind, least in ((int, 1), (int, 0), (float, 0)))
    parser.add_argument(
        "server_plan",
        type=Path,
        nargs="?",
        metavar="SERVER_PLAN",
        help="a full Plan, such as build-plan's server_plan.pb",
    )
    groups = Groups(parser)

    add = groups.files.add_argument
    add("--config", type=Path, metavar="FILE.toml", help="instead of a plan, several tasks, with their flags as keys")
    options.add_state(groups.files)
    add("--output", type=Path, metavar="DIR", help="for the state, the rounds and report.html")

    add = groups.rounds.add_argument
    add("--population", metavar="NAME", help="the name that devices check in under")
    add("--clients-per-round", type=count, metavar="K", help="a round closes once it has this many updates")
    add("--rounds", type=count, metavar="R", help="how many rounds there are to be in all")
    add("--name", metavar="NAME", help="the task's name (default: that of the plan's folder)")
    add("--min-results", type=count, metavar="M", help="with fewer, a round changes nothing")
    add("--over-selection", type=number, metavar="FACTOR", help="admit this many times --clients-per-round")
    add("--deadline", type=number, metavar="SECONDS", help="how long a round stays open, from its first check-in")
    add("--assignment", choices=["single", "multiple"], help="whether a device may take other tasks in one check-in")
    add("--min-examples", type=whole, metavar="N", help="devices with fewer stay away")
    add("--min-period", type=number, metavar="SECONDS", help="a device stays away this long after it has contributed")
    add("--max-uploads", type=count, metavar="N", help="updates to receive at once (default: what fits in 256 MiB)")

    options.add_evaluation(groups.evaluation, examples="held-out examples for it (default: devices run it)")
    options.add_privacy(groups.privacy)
    options.add_cohorts(groups.secure)
    groups.secure.add_argument("--step-timeout", type=number, metavar="SECONDS", help="how long each step waits")

    add = groups.network.add_argument
    add("--host", help="any but loopback needs --api-key-file, and --cert or --proxy")
    add("--port", type=whole, help="0 picks a free one")
    add("--api-key-file", type=Path, metavar="FILE", help="holds the key that devices must send")
    add("--status-key-file", type=Path, metavar="FILE", help="holds another, for the status page and the metrics")
    add("--cert", type=Path, metavar="FILE", help="a certificate chain for TLS, in PEM format")
    add("--key", type=Path, metavar="FILE", help="its private key")
    add("--proxy", metavar="URL", help="the https address of a proxy that provides TLS")
    add("--check-ins-per-second", type=number, metavar="N", help="the rate to hold the fleet to")

    options.add_limits(groups.computation)
    parser.set_defaults(**_DEFAULTS)


def run(arguments: argparse.Namespace) -> int:
    def show_addresses(addresses: ServerAddresses) -> None:
        if arguments.json:
            console.print_json(attrs.asdict(addresses))
        else:
            console.print_table([("serving", addresses.url), ("status", addresses.status_url)])
        sys.stdout.flush()

    def show_round(result: RoundResult) -> None:
        name = f"{result.task}, round {result.round}" if arguments.config else f"round {result.round}"
        if arguments.json:
            console.print_json(attrs.asdict(result))
        else:
            print(console.printable(f"{name}: {brief(result)}"))
            for line in answers.as_lines(result.answer or []):
                print(line)
        if result.message:
            console.note(f"{name}: {result.message}")
        sys.stdout.flush()

    with contextlib.suppress(ValueError, OSError):  # each device's connection takes a descriptor
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    chosen = {name: getattr(arguments, name) for name in _DEFAULTS}
    chosen["eval_examples"] = locations.by_uri(arguments.eval_examples or []) or None
    with console.stop_signals() as is_stopped:
        serve(
            arguments.server_plan,
            api_key=options.read_key(arguments.api_key_file),
            status_key=options.read_key(arguments.status_key_file),
            limits=options.limits_of(arguments),
            on_start=show_addresses,
            on_round=show_round,
            should_abort=is_stopped,
            **chosen,
        )
        if is_stopped():
            console.note("Stopped. The same command resumes after the last whole round.")
    return 0
