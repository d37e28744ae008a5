"""What every reader says about a file that it cannot read."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from fl_client.common import limits
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.files import reason


def damaged(path: object, problem: str) -> ExampleIteratorError:
    return ExampleIteratorError(f"{path} is truncated or corrupt: {problem}. Export it again.")


def check_size(size: int, subject: str) -> None:
    limits.check("example_bytes", size, subject, ExampleIteratorError)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(path, "it does not decompress") from error
    except OSError as error:
        raise ExampleIteratorError(f"Cannot read examples from {path}: {reason(error)}.") from error
