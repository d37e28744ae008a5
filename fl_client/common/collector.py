"""Keeps Python's garbage collector from walking a graph again and again while it is being built."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """For a short block that makes many lasting objects. Only the caller that paused the collector resumes it."""
    if was_running := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
