"""The `fl-client` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import gc
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from absl import logging
from absl.flags import argparse_flags

import fl_client
from fl_client import limits
from fl_client.cli.console import EXIT_CODES, print_json, printable
from fl_client.engines.interruption import WORKER_NAME
from fl_client.errors import FlClientError
from fl_client.result import Outcome, outcome_of
from fl_client.runtime import native

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_COMMANDS = (
    "run-plan",
    "check-in",
    "inspect",
    "convert",
    "opstats",
    "profile",
    "build-plan",
    "export-model",
    "simulate",
    "fleet",
)


def build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """If `argv` names a command, the others are not even imported."""
    parser = argparse_flags.ArgumentParser(prog="fl-client", description=fl_client.__doc__, allow_abbrev=False)
    kernels = f"C kernels: {native.instruction_set()}" if native.IS_BUILT else "no C module: the slower NumPy path"
    parser.add_argument("--version", action="version", version=f"fl-client {fl_client.__version__} ({kernels})")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
    )
    for name in [name for name in argv[:1] if name in _COMMANDS] or _COMMANDS:
        module = importlib.import_module(f"fl_client.cli.{name.replace('-', '_')}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        command.set_defaults(run=module.run)
    return parser


def run(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit code."""
    arguments = build_parser(argv).parse_args(list(argv))
    try:
        with limits.applied(limits.Limits(**dict(getattr(arguments, "limit", [])))):
            return arguments.run(arguments)
    except FlClientError as error:
        if arguments.json:
            print_json({"outcome": outcome_of(error).name, "message": str(error)})
        print(f"fl-client: {printable(str(error))}", file=sys.stderr)
        return EXIT_CODES[outcome_of(error)]
    except KeyboardInterrupt:
        return EXIT_CODES[Outcome.INTERRUPTED]


def main() -> NoReturn:
    logging.use_absl_handler()
    # Modules and compiled plans last as long as the process. Searching them for garbage took a fifth of a short run.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    if any(thread.name == WORKER_NAME for thread in threading.enumerate()):
        # An abandoned computation would crash the interpreter's shutdown, and with it the exit code.
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()
    sys.exit(code)
