"""Flags that mean the same in every subcommand that has them."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import attrs
import platformdirs

from fl_client.limits import Limits
from fl_client.stores.locations import matches
from fl_client.stores.options import split_options

_Number = TypeVar("_Number", int, float)


def number(kind: Callable[[str], _Number], *, at_least: float) -> Callable[[str], _Number]:
    def parse(text: str) -> _Number:
        try:
            if at_least <= (value := kind(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs a {'whole ' * (kind is int)}number from {at_least:g} up, not {text!r}")

    return parse


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        default=platformdirs.user_state_path("fl-client", appauthor=False),
        metavar="DIR",
        help="where the device keeps opstats, retry windows and its cache (default: %(default)s)",
    )


def add_examples(parser: argparse.ArgumentParser, *, required: bool, default: str = "") -> None:
    parser.add_argument(
        "--examples",
        type=named_source,
        action="append",
        required=required,
        metavar="[URI=]SOURCE",
        help="a file, folder or glob of examples, for one collection or, without a URI, for all others; repeatable"
        + (default and f" (default: {default})"),
    )


def add_computation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=number(int, at_least=1), metavar="N", help="compute on at most this many threads")
    add("--timeout", type=number(float, at_least=0), metavar="SECONDS", help="stop a computation after this long")
    add("--isolate", action="store_true", help="compute in a child process, under the limit memory_bytes")
    add_limits(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        type=_limit,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help=f"change a limit, as in tensor_bytes=4G; repeatable. The names: {', '.join(attrs.fields_dict(Limits))}",
    )


def _limit(text: str) -> tuple[str, int]:
    name, _, amount = text.strip().lower().replace("-", "_").partition("=")
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", amount)
    if name not in attrs.fields_dict(Limits) or not size:
        raise argparse.ArgumentTypeError(f"needs NAME=SIZE, with a name from {', '.join(attrs.fields_dict(Limits))}")
    return name, int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))


def named_path(text: str) -> tuple[str | None, Path]:
    """Splits `[NAME=]PATH`. Either part may hold `=`, so a reading whose path exists wins."""
    if not text or (text.endswith("=") and not os.path.lexists(text)):
        raise argparse.ArgumentTypeError(f"{text!r} names no file")
    splits = ((text[:at], _expanded(text[at + 1 :])) for at, char in enumerate(text) if char == "=")
    readings = [(None, Path(text)), *splits]
    return next((reading for reading in readings if matches(str(reading[1]))), readings[:2][-1])


def named_source(text: str) -> tuple[str | None, str]:
    """Splits `[URI=]SOURCE`, where the source may end in options."""
    head = text if os.path.lexists(text) else split_options(text)[0]
    uri, path = named_path(head)
    return uri, f"{path}{text[len(head) :]}"


def _expanded(path: str) -> Path:
    """The shell leaves a ~ after `=` alone."""
    return Path(path).expanduser() if path.startswith("~/") else Path(path)


def grouped(named: Sequence[tuple[str | None, str]]) -> dict[str | None, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for name, path in named:
        groups.setdefault(name, []).append(path)
    return groups
