"""Flags that mean the same in every subcommand that has them."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import attrs

from fl_client.cli.layout import Flags
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import default_state_dir, reason
from fl_client.common.limits import Limits, parse_limits
from fl_client.stores.formats.stream import STDIN
from fl_client.stores.locations import named_source, split_source

_LONGEST_KEY_FILE = 1 << 16
_Number = TypeVar("_Number", int, float)
_Parsed = TypeVar("_Parsed")


def number(kind: Callable[[str], _Number], *, at_least: float) -> Callable[[str], _Number]:
    def parse(text: str) -> _Number:
        try:
            if at_least <= (value := kind(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"needs a {'whole number' if kind is int else 'number'} from {at_least:g} up, not {text!r}"
        )

    return parse


def checked(parse: Callable[[str], _Parsed]) -> Callable[[str], _Parsed]:
    """Makes a parser's refusal a usage error."""

    def for_argparse(text: str) -> _Parsed:
        try:
            return parse(text)
        except InvalidArgumentError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return for_argparse


def add_state_dir(parser: Flags) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        default=default_state_dir(),
        metavar="DIR",
        help="where the device keeps opstats, retry windows and its cache",
    )


def add_examples(parser: Flags, *, what: str, flag: str = "--examples", required: bool = False) -> None:
    takes_stdin = flag == "--examples"

    def parse(text: str) -> tuple[str | None, str]:
        uri, source = named_source(text)
        if split_source(source)[0] == STDIN and not takes_stdin:
            raise InvalidArgumentError("cannot be -, which is standard input. Give a file.")
        return uri, source

    kinds = "a file, folder or glob, or - for standard input" if takes_stdin else "a file, folder or glob"
    parser.add_argument(
        flag,
        type=checked(parse),
        action="append",
        required=required,
        metavar="[URI=]SOURCE",
        help=f"{what}: {kinds}, for one collection or, without a URI, for all others; repeatable",
    )


def add_computation(group: Flags) -> None:
    add, count, seconds = group.add_argument, number(int, at_least=1), number(float, at_least=0)
    add("--threads", type=count, metavar="N", help="the most threads to compute on (default: one for each core)")
    add("--timeout", type=seconds, metavar="SECONDS", help="stop a computation after this long (default: never)")
    add("--isolate", action="store_true", help="compute in a child process, under the limit memory_bytes")
    add_limits(group)


def add_state(group: Flags) -> None:
    text = "the state to start from (default: server_state.ckp beside the plan)"
    group.add_argument("--state", type=Path, metavar="FILE", help=text)


def add_evaluation(group: Flags, *, examples: str) -> None:
    group.add_argument("--eval-plan", type=Path, metavar="PLAN", help="a plan to score the state with")
    add_examples(group, flag="--eval-examples", what=examples)
    group.add_argument("--eval-every", type=number(int, at_least=1), metavar="R", help="rounds between evaluations")


def add_privacy(group: Flags) -> None:
    add, real, count = group.add_argument, number(float, at_least=0), number(int, at_least=1)
    add("--delta", type=real, metavar="D", help="the delta at which epsilon is reported")
    add("--max-epsilon", type=real, metavar="E", help="stop before epsilon would pass this (default: no limit)")
    add("--max-participations", type=count, metavar="N", help="the most rounds for one device (default: no limit)")
    add("--min-separation", type=number(int, at_least=0), metavar="R", help="rounds that a device sits out after one")


def add_cohorts(group: Flags) -> None:
    add, count = group.add_argument, number(int, at_least=1)
    add("--cohort-size", type=count, metavar="N", help="the most devices in one cohort")
    add("--min-cohort", type=count, metavar="N", help="the fewest devices in a sum (default: a majority of the cohort)")


def read_key(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        with path.open("rb") as file:
            content = file.read(_LONGEST_KEY_FILE)
    except OSError as error:
        # The name is left out: it may be the key itself, given by mistake.
        raise InvalidArgumentError(f"Cannot read the key's file: {reason(error)}. Give its path.") from None
    if not (key := content.decode(json.detect_encoding(content), errors="replace").strip()):
        raise InvalidArgumentError(f"{path} is empty. Put the key in it, or leave its flag out.")
    return key


def limits_of(arguments: argparse.Namespace) -> Limits:
    return Limits(**dict(arguments.limits or []))


def add_limits(parser: Flags) -> None:
    defaults = (f"{name}={_size(count)}" for name, count in attrs.asdict(Limits()).items())
    parser.add_argument(
        "--limits",
        "--limit",
        type=checked(parse_limits),
        action="extend",
        metavar="NAME=SIZE",
        help=f"change a limit; repeatable (default: {', '.join(defaults)})",
    )


def _size(count: int) -> str:
    return next((f"{count >> bits}{unit}" for unit, bits in (("G", 30), ("M", 20)) if not count % 2**bits), str(count))
