"""The command line's grammar, and what is said about mistakes in it."""

import argparse
import difflib
import importlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from absl.flags import argparse_flags

import fl_client
from fl_client.cli import layout
from fl_client.runtime import native

COMMANDS = (
    "run-plan",
    "check-in",
    "predict",
    "inspect",
    "convert",
    "opstats",
    "forget",
    "profile",
    "build-plan",
    "build-query",
    "export-model",
    "simulate",
    "serve",
    "fleet",
)
_EXAMPLES = """examples:
  fl-client run-plan plans/digits/plan.pb
  fl-client inspect plans/digits/plan.pb

`fl-client COMMAND --help` gives a command's flags, with examples."""


class UsageError(Exception):
    """The command line is wrong."""

    def __init__(self, message: str, parser: argparse.ArgumentParser) -> None:
        super().__init__(message)
        self.parser = parser


class _Parser(argparse.ArgumentParser):
    """Raises where argparse would exit, so that `--json` can report the mistake too."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, self)


class _MainParser(_Parser, argparse_flags.ArgumentParser):  # type: ignore[misc]
    pass


def build(names: Iterable[str]) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The parser, and that of each named command. The other commands are not even imported."""
    parser = _MainParser(
        prog="fl-client",
        description=fl_client.__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    kernels = f"C kernels: {native.instruction_set()}" if native.IS_BUILT else "no C module: the slower NumPy path"
    parser.add_argument("--version", action="version", version=f"fl-client {fl_client.__version__} ({kernels})")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, parser_class=_Parser)
    for name in names:
        module = importlib.import_module(f"fl_client.cli.{name.replace('-', '_')}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=layout.Formatter,
            allow_abbrev=False,
        )
        # argparse takes `-?bad_rows=skip` for a flag, as it does every word with a dash that is no negative number.
        command._negative_number_matcher = re.compile(rf"-\?|{command._negative_number_matcher.pattern}")
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON on stdout")
        layout.shorten_usage(command)
        command.set_defaults(run=module.run)
    return parser, dict(commands.choices)


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    return [flag for action in parser._actions for flag in action.option_strings]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    first = argv[0] if argv else ""
    if first == "--version":  # it needs no command, and importing them all takes long
        return build([])[0].parse_args(list(argv))
    parser, commands = build([first] if first in COMMANDS else COMMANDS)
    if not argv:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if first not in COMMANDS:
        if first.startswith("-"):
            return parser.parse_args(list(argv))
        if os.path.lexists(first) and not first.isalpha():
            parser.error(f"a command goes before the file, as in: fl-client run-plan {first}")
        parser.error(f"there is no command {first!r}. {_hint(first, COMMANDS, 'fl-client')}")
    command = commands[first]
    # Before parsing, or a misspelt flag would be reported as a missing one.
    for word in argv[1 : argv.index("--") if "--" in argv else None]:
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag not in flags_of(command):
            command.error(f"there is no flag {flag!r}. {_hint(flag, flags_of(command), command.prog)}")
    arguments, extra = parser.parse_known_args(list(argv))
    if extra:
        command.error(
            f"{extra[0]!r} belongs to no flag. Put its flag before it, and quote a glob or a path with spaces."
        )
    return arguments


def _hint(word: str, known: Sequence[str], program: str) -> str:
    close = [name for name in known if name.startswith(word)] or difflib.get_close_matches(word, known, 1, 0.7)
    return f"Did you mean {' or '.join(close)}?" if close else f"`{program} --help` lists them."
