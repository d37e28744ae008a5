"""Keeps Python's garbage collector from walking lasting objects, such as a graph, again and again."""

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


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Modules hold no garbage, so their objects go straight to the oldest generation, which is seldom searched."""
    with paused_collector():
        yield
        if not gc.get_freeze_count():  # what the host has frozen must stay so
            gc.freeze()
            gc.unfreeze()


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
