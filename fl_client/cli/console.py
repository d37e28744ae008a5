"""What the subcommands share in talking to a terminal."""

import contextlib
import json
import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fl_client.common.text import printable as printable
from fl_client.common.wording import as_flags
from fl_client.result import Outcome

EXIT_CODES = {
    Outcome.SUCCESS: 0,
    Outcome.INVALID_ARGUMENT: 3,
    Outcome.EXAMPLE_ITERATOR_ERROR: 4,
    Outcome.TENSORFLOW_ERROR: 5,
    Outcome.INSUFFICIENT_DATA: 6,
    Outcome.INTERRUPTED: 7,
    Outcome.DECLINED: 8,
    Outcome.SERVER_ABORTED: 9,
    Outcome.NETWORK_ERROR: 10,
    Outcome.SERVER_ERROR: 11,
    # Most check-ins end so, and nothing is wrong.
    Outcome.REJECTED: 0,
    Outcome.TOO_EARLY: 0,
}


def note(text: str) -> None:
    print(printable(as_flags(text)), file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print((" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip())


def print_json(document: Any) -> None:
    print(json.dumps(_strict(document), allow_nan=False))


def _strict(value: Any, key: object = None) -> Any:
    """Replaces NaN and infinity, which JSON lacks, with the strings that Python's `float` reads. Respells messages."""
    if isinstance(value, dict):
        return {name: _strict(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item, key) for item in value]
    if isinstance(value, str) and key in ("message", "warnings"):
        return as_flags(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def stop_signals() -> Iterator[Callable[[], bool]]:
    """Yields a check for whether SIGINT or SIGTERM has arrived."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
