"""The `fl-client` command. Each subcommand is a module with `add_arguments` and `run`."""

import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from absl import logging as absl_logging

from fl_client.cli import parser
from fl_client.cli.console import EXIT_CODES, note, print_json, printable
from fl_client.common.errors import FlClientError
from fl_client.common.wording import as_flags
from fl_client.engines.interruption import WORKER_NAME
from fl_client.result import Outcome, outcome_of

_USAGE_EXIT_CODE = 2
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


class _Plain(logging.Formatter):
    """A warning is for the user, who has no use for absl's thread id and source line."""

    def format(self, record: logging.LogRecord) -> str:
        return f"fl-client: {printable(as_flags(record.getMessage()))}"


def run(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit code."""
    try:
        arguments = parser.parse(argv)
    except parser.UsageError as error:
        if "--json" in argv:
            print_json({"outcome": Outcome.INVALID_ARGUMENT.name, "message": str(error)})
        error.parser.print_usage(sys.stderr)
        print(f"{error.parser.prog}: error: {printable(str(error))}", file=sys.stderr)
        return _USAGE_EXIT_CODE
    try:
        return arguments.run(arguments)
    except FlClientError as error:
        if arguments.json:
            print_json({"outcome": outcome_of(error).name, "message": str(error)})
        note(f"fl-client: {error}")
        return EXIT_CODES[outcome_of(error)]
    except KeyboardInterrupt:
        return EXIT_CODES[Outcome.INTERRUPTED]


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a device's key that the terminal lacks must not end a server
        sys.stdout.reconfigure(errors="backslashreplace")
    absl_logging.use_absl_handler()
    absl_logging.get_absl_handler().setFormatter(_Plain())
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
