"""Files that a crash cannot leave half written, and words for what went wrong with one."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from fl_client.common import forking
from fl_client.common.mapping import WINDOW_BYTES, Bytes, windows

PathLike: TypeAlias = str | os.PathLike[str]

_AT_CURRENT_DIRECTORY, _RENAME_EXCHANGE = -100, 2
_YOUNG_SECONDS = 10
_lock_descriptors: dict[object, int] = {}


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A private file that replaces `path` if the block succeeds, and vanishes if it does not."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        # Renaming over a device such as /dev/null would destroy it.
        with target.open("wb") as device:
            yield device
        return
    temporary = target.with_name(f".fl-client-{os.urandom(8).hex()}.partial")
    nameless = _open_nameless(target.parent)
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600) if nameless is None else nameless
    try:
        with os.fdopen(descriptor, "wb") as file, _opened(target.parent) as folder:
            yield file
            file.flush()
            os.fsync(descriptor)
            if nameless is not None:
                os.link(f"/proc/self/fd/{descriptor}", temporary.name, dst_dir_fd=folder)
            temporary.replace(target)
            with contextlib.suppress(OSError):  # not every file system can
                os.fsync(folder)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _open_nameless(folder: Path) -> int | None:
    """A file that even a killed process does not leave behind, where Linux offers that."""
    with contextlib.suppress(AttributeError, OSError):
        if Path("/proc/self/fd").is_dir():
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Waits until the folder's entries are on the disk."""
    with _opened(folder) as descriptor, contextlib.suppress(OSError):  # not every file system can
        os.fsync(descriptor)


def write_atomically(path: PathLike, *pieces: Bytes) -> None:
    """The disk is set to work as the file grows, so that less is left to wait for at its end."""
    with atomic_writer(path) as file:
        written = flushed = 0
        for window in windows(*pieces):
            if (written := written + file.write(window)) - flushed >= WINDOW_BYTES:
                with contextlib.suppress(AttributeError, OSError):  # on Linux, this hint starts the write-back
                    os.posix_fadvise(file.fileno(), flushed, written - flushed, os.POSIX_FADV_DONTNEED)
                flushed = written


def exchange(one: Path, other: Path) -> bool:
    """Swaps two directories in one step. False if the system cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here = _AT_CURRENT_DIRECTORY
    return rename is not None and rename(here, bytes(one), here, bytes(other), _RENAME_EXCHANGE) == 0


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Locks a folder for the block. The lock also ends with the process, however that ends, and no child gets it."""
    block = object()
    try:
        with forking.postponed():
            descriptor = _lock_descriptors[block] = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        with forking.postponed():
            if _lock_descriptors.pop(block, None) is not None:
                with contextlib.suppress(OSError):  # a child that has only just been forked still has its copy
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


def _close_inherited_locks() -> None:
    """A lock lasts while any copy of its descriptor is open. Unlocking a copy would end it for the parent too."""
    while _lock_descriptors:
        os.close(_lock_descriptors.popitem()[1])


os.register_at_fork(after_in_child=_close_inherited_locks)


@contextlib.contextmanager
def scratch_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """A private directory for the block. If the process is killed, `sweep` removes it later."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    try:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # where locks fail, so does the sweep
                stack.enter_context(locked(folder))
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            # A young one may be about to be locked.
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _YOUNG_SECONDS:
                with locked(folder, wait=False):
                    shutil.rmtree(folder)


def default_state_dir() -> Path:
    import platformdirs  # a run from Python does not wait for it

    return platformdirs.user_state_path("fl-client", appauthor=False)


def reason(error: OSError) -> str:
    """The operating system's explanation, without the errno and path that `str` adds."""
    return (error.strerror or str(error)).lower()
