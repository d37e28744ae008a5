"""Hands a successful run's files over to the host."""

import contextlib
import os
from collections.abc import Iterable, Iterator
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
    with writing(path):
        if path.exists() and path.is_dir() != is_directory:
            wanted = "a directory" if is_directory else "a file"
            raise InvalidArgumentError(f"Cannot write to {path}: this plan's output is {wanted}. Choose another name.")
        if not path.parent.is_dir():
            raise InvalidArgumentError(f"Cannot write to {path}: there is no folder {path.parent}. Create it first.")
        if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
            raise InvalidArgumentError(f"Cannot write to {path}: permission denied. Choose another place.")


def publish_file(output: PathLike, content: bytes) -> None:
    with writing(Path(output)):
        write_atomically(output, content)


def publish_files(directory: PathLike, files: Iterable[tuple[PathLike, bytes]]) -> None:
    """Replaces none of the files until all are written. Other files in the directory stay."""
    with writing(Path(directory)), contextlib.ExitStack() as pending:
        Path(directory).mkdir(parents=True, exist_ok=True)
        for name, content in files:
            target = Path(directory) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            file = pending.enter_context(atomic_writer(target))
            file.write(content)
            file.flush()


def publish_directory(output: PathLike, source: Path) -> None:
    files = (path for path in sorted(source.rglob("*")) if path.is_file())
    publish_files(output, ((path.relative_to(source), path.read_bytes()) for path in files))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"Cannot write to {path}: {reason(error)}.") from error
