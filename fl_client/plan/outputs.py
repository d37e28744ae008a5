"""Hands a successful run's files over to the host."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from fl_client.errors import InvalidArgumentError
from fl_client.files import PathLike, atomic_writer, reason, write_atomically


def check_destination(output: PathLike | None, *, is_directory: bool) -> None:
    """Refuses now what would otherwise fail after all the work."""
    if output is None:
        if is_directory:
            raise InvalidArgumentError("A local-compute plan writes a directory. Name one with output=.")
        return
    path = Path(output)
    with _writing(path):
        if path.exists() and path.is_dir() != is_directory:
            wanted = "a directory" if is_directory else "a file"
            raise InvalidArgumentError(f"Cannot write to {path}: this plan's output is {wanted}. Choose another name.")
        if not path.parent.is_dir():
            raise InvalidArgumentError(f"Cannot write to {path}: there is no folder {path.parent}. Create it first.")
        if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
            raise InvalidArgumentError(f"Cannot write to {path}: permission denied. Choose another place.")


def publish_file(output: PathLike, content: bytes) -> None:
    with _writing(Path(output)):
        write_atomically(output, content)


def publish_directory(output: PathLike, source: Path) -> None:
    """Copies the files in, and replaces none until all are written. Other files there stay."""
    with _writing(Path(output)), contextlib.ExitStack() as pending:
        Path(output).mkdir(exist_ok=True)
        for path in sorted(source.rglob("*")):
            target = Path(output) / path.relative_to(source)
            if path.is_dir():
                target.mkdir(exist_ok=True)
                continue
            with path.open("rb") as file:
                shutil.copyfileobj(file, pending.enter_context(atomic_writer(target)))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"Cannot write to {path}: {reason(error)}.") from error
