"""What every reader says about a file that it cannot read."""

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterator

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits


def damaged(path: object, problem: str) -> ExampleIteratorError:
    return ExampleIteratorError(f"{path} is truncated or corrupt: {problem}. Export it again.")


def check_size(size: int, subject: str, limits: Limits) -> None:
    limits.check("example_bytes", size, subject, ExampleIteratorError)


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(path, "it does not decompress") from error
    except OSError as error:
        problem = os.strerror(error.errno).lower() if error.errno else "it is corrupt"  # a library's text may quote it
        raise ExampleIteratorError(f"Cannot read examples from {path}: {problem}.") from error
