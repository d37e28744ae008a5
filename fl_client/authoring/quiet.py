"""Keeps TensorFlow's log off the screen, also when the user imported TensorFlow before us."""

import contextlib
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_STDERR = 2
_LOGGERS = ("tensorflow", "absl")
_lock = threading.RLock()
"""Descriptors belong to the whole process, so two threads must not interleave their changes."""


@contextlib.contextmanager
def without_tensorflow_log() -> Iterator[None]:
    """Drops what native code writes to stderr, and TensorFlow's Python log. Whatever else Python writes is shown."""
    with _lock, contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addFilter(_drop)
            undo.callback(logger.removeFilter, _drop)
        if (stream := _stderr_file()) is not None:
            screen = os.dup(_STDERR)
            undo.callback(os.close, screen)
            # Log handlers hold on to sys.stderr, so the object stays, and only its descriptor changes.
            io.FileIO.__init__(stream, screen, "w", closefd=False)
            undo.callback(io.FileIO.__init__, stream, _STDERR, "w", closefd=False)
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), _STDERR)
            undo.callback(os.dup2, screen, _STDERR)
        yield


def _drop(record: logging.LogRecord) -> bool:
    return False


def _stderr_file() -> io.FileIO | None:
    """The file under Python's own stderr, unless it has been moved or closed."""
    buffer = getattr(sys.__stderr__, "buffer", None)
    file = getattr(buffer, "raw", buffer)  # `python -u` has no buffer
    return file if isinstance(file, io.FileIO) and not file.closed and file.fileno() == _STDERR else None
