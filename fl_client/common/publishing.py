"""Writes the files that a user asked for: whole or not at all, and with errors that name the fix."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, exchange, reason, scratch_directory, sweep, write_atomically
from fl_client.common.mapping import Bytes

_STAGING = ".fl-client-staging-"


def check_destination(output: PathLike | None, *, is_directory: bool) -> None:
    """Refuses now what would otherwise fail after all the work."""
    if output is None:
        return
    path = Path(output)
    with writing(path):
        if path.exists() and path.is_dir() != is_directory:
            wanted = "a directory" if is_directory else "a file"
            raise InvalidArgumentError(f"Cannot write to {path}: the output is {wanted}. Choose another name.")
        if not path.parent.is_dir():
            raise InvalidArgumentError(f"Cannot write to {path}: there is no folder {path.parent}. Create it first.")
        if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
            raise InvalidArgumentError(f"Cannot write to {path}: permission denied. Choose another place.")


def publish_file(output: PathLike, *pieces: Bytes) -> None:
    with writing(Path(output)):
        write_atomically(output, *pieces)


def publish_files(directory: PathLike, files: Iterable[tuple[PathLike, bytes]]) -> None:
    """Writes files into a directory. One that is new, or has only files that these replace, changes in one step.

    Any other keeps its other files, and each of these is replaced whole once all are written.
    """
    target = Path(directory).resolve()
    with writing(Path(directory)):
        target.parent.mkdir(parents=True, exist_ok=True)
        is_new = not target.exists()
        can_move = is_new or (
            os.access(target.parent, os.W_OK) and not (os.path.ismount(target) or Path.cwd().is_relative_to(target))
        )
        sweep(home := target.parent if can_move else target, _STAGING)
        with scratch_directory(home, _STAGING) as scratch:
            (staged := scratch / "new").mkdir(mode=0o700)
            names = set()
            for name, content in files:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(staged / name, content)
                names.add(Path(name))
            if is_new:
                staged.rename(target)
            elif not (can_move and _swap(staged, target, names)):
                _refuse_links(target, names)
                for name in sorted(names):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    (staged / name).replace(target / name)


def _refuse_links(target: Path, names: set[Path]) -> None:
    """A plan chooses the names, and a link to a folder would let it write outside the directory."""
    if any((target / folder).is_symlink() for name in names for folder in name.parents):
        raise InvalidArgumentError(
            f"Cannot write to {target}: a file would go through a symbolic link in it. Remove that link."
        )


def _swap(staged: Path, target: Path, names: set[Path]) -> bool:
    replaced = names.union(*(name.parents for name in names))
    if any(path.is_symlink() or path.relative_to(target) not in replaced for path in target.rglob("*")):
        return False
    shutil.copymode(target, staged)
    return exchange(staged, target)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"Cannot write to {path}: {reason(error)}.") from error
