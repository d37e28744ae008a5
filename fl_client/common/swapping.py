"""Replaces several files of a folder in one step, and leaves its other files alone.

No system call does that. So for a moment each name becomes a link through the one link `current`, which is turned from
the old files to the new ones. Then the names become plain files again. Wherever a crash falls, they are all old or all
new, and the next call tidies up.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fl_client.common.files import atomic_writer, sync_folder, write_atomically
from fl_client.common.mapping import Bytes, windows

_WORK = ".fl-client-swap"


def replace_together(folder: Path, files: Mapping[str, Sequence[Bytes]]) -> None:
    """Gives each name its pieces, joined. A file that has them already is not written. The caller locks the folder."""
    work = folder / _WORK
    _tidy(folder, files)
    if not (changed := [name for name, pieces in files.items() if not _holds(folder / name, pieces)]):
        return
    try:
        for each in (work, work / "new", work / "old"):
            each.mkdir()
        for name in changed:
            write_atomically(work / "new" / name, *files[name])
        if len(changed) == 1:
            (work / "new" / changed[0]).replace(folder / changed[0])
        else:
            _swap(folder, changed)
    finally:
        _tidy(folder, files)


def check_links(folder: Path) -> None:
    """Raises `OSError` if the folder cannot hold a symbolic link, as on FAT."""
    link = folder / f".fl-client-{os.urandom(8).hex()}.partial"
    link.symlink_to(_WORK)
    link.unlink()


def _holds(path: Path, pieces: Sequence[Bytes]) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size == sum(map(len, pieces)):
            with path.open("rb") as file:
                return all(file.read(len(window)) == bytes(window) for window in windows(*pieces))
    return False


def _swap(folder: Path, names: Sequence[str]) -> None:
    work = folder / _WORK
    for name in names:
        if (folder / name).exists():
            _duplicate(folder / name, work / "old" / name)
    (work / "current").symlink_to("old")
    for each in (work / "old", work, folder):  # so that a power cut keeps the order of the steps
        sync_folder(each)
    for name in names:
        (work / "next").symlink_to(_through_current(name))
        (work / "next").replace(folder / name)
    sync_folder(folder)
    (work / "next").symlink_to("new")
    (work / "next").replace(work / "current")
    sync_folder(work)


def _tidy(folder: Path, names: Iterable[str]) -> None:
    """Turns each of our links into the file that it leads to, and removes the rest of our work."""
    if not (work := folder / _WORK).exists():
        return
    for name in names:
        path = folder / name
        if path.is_symlink() and path.readlink() == _through_current(name):
            if path.exists():
                (work / "next").unlink(missing_ok=True)
                _duplicate(path, work / "next")
                (work / "next").replace(path)
            else:
                path.unlink()
    sync_folder(folder)
    shutil.rmtree(work)


def _through_current(name: str) -> Path:
    return Path(_WORK, "current", name)


def _duplicate(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # it is another user's, or on another file system
        with source.open("rb") as original, atomic_writer(target) as copy:
            shutil.copyfileobj(original, copy)
