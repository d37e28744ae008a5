"""Keeps Python's garbage collector from walking a graph again and again while it is being built."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_MOST_YOUNG_OBJECTS = 100_000
_pausing_threads: set[int] = set()


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """For a short block that makes many lasting objects. Only the caller that paused the collector resumes it."""
    if was_running := gc.isenabled():
        _pausing_threads.add(threading.get_ident())
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
            _pausing_threads.discard(threading.get_ident())


def catch_up() -> None:
    """For a block that has turned out long. All at once, its objects would hold the GIL, and so hold up an abort."""
    if threading.get_ident() in _pausing_threads and gc.get_count()[0] > _MOST_YOUNG_OBJECTS:
        gc.collect(0)


def _resume_in_child() -> None:
    """A forked child lacks the thread that would have resumed it."""
    if _pausing_threads:
        _pausing_threads.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
