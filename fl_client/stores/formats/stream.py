"""Standard input, as a file that can be opened again and again.

A plan may make several passes, and a reader looks ahead. So what has come is kept, in a temporary file without a name.
"""

import functools
import io
import os
import select
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from fl_client.common.errors import CancelledError, ExampleIteratorError
from fl_client.common.files import reason

STDIN = "-"
"""The source that stands for it."""
_CHUNK = 1 << 16
_BYTES_IN_MEMORY = 1 << 22
_POLL_SECONDS = 0.02


class _Recording:
    """What a descriptor has given so far. It is read no further than some pass needs."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._kept = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 - it lasts as long as the input
        self._size = 0
        self._has_ended = False
        self._failure: ExampleIteratorError | None = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._kept.close()

    def read(self, position: int, size: int, stop: threading.Event) -> bytes:
        """Up to `size` bytes, and none at the end. It never blocks for long, so that the run can be stopped."""
        while not stop.is_set():
            with self._lock:
                if self._failure:
                    raise self._failure
                if position < self._size or self._has_ended:
                    self._kept.seek(position)
                    return self._kept.read(size)
                if select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
                    self._keep(os.read(self._descriptor, _CHUNK))
        raise CancelledError("The run was stopped.")

    def _keep(self, chunk: bytes) -> None:
        try:
            self._kept.seek(self._size)
            self._size += self._kept.write(chunk)
            self._kept.flush()
        except OSError as error:  # the chunk is lost, so no later pass may go on without it
            self._failure = ExampleIteratorError(
                f"Cannot keep standard input in a temporary file: {reason(error)}. Set TMPDIR to a folder with room."
            )
        self._has_ended = not chunk


class _Reader(io.RawIOBase):
    def __init__(self, recording: _Recording, stop: threading.Event) -> None:
        self._recording, self._stop, self._position = recording, stop, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._recording.read(self._position, len(buffer), self._stop)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@attrs.frozen
class Stream:
    """It has what the readers of text and of TFRecord need of a `Path`."""

    _recording: _Recording
    _stop: threading.Event

    def open(self, mode: str, buffering: int = _CHUNK) -> IO[bytes]:
        return io.BufferedReader(_Reader(self._recording, self._stop), buffering)

    def __str__(self) -> str:
        return "standard input"


Readable: TypeAlias = Path | Stream
_lock = threading.Lock()


def standard_input(stop: threading.Event) -> Stream:
    """From its first byte, whichever run of this process asks."""
    if sys.stdin is None or sys.stdin.isatty():
        raise ExampleIteratorError("The source - is standard input, but nothing is piped to it. Pipe the examples in.")
    with _lock:
        return Stream(_recording_of(sys.stdin), stop)


@functools.lru_cache(1)
def _recording_of(file: IO[str]) -> _Recording:
    return _Recording(file.fileno())
