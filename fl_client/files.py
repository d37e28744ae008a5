"""Atomic writes, and words for what went wrong with a file."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A private file that replaces `path` if the block succeeds, and vanishes if it does not."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        # Renaming over a device such as /dev/null would destroy it.
        with target.open("wb") as device:
            yield device
        return
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".fl-client-", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(temporary).replace(target)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_atomically(path: PathLike, content: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content)


def reason(error: OSError) -> str:
    """The operating system's explanation, without the errno and path that `str` adds."""
    return (error.strerror or str(error)).lower()
