"""Collects a stream that may be too large to hold."""

import contextlib
import tempfile
from pathlib import Path
from typing import IO, Self

from fl_client.common.mapping import MIN_MAPPED_BYTES, Bytes, map_file


class Spool:
    """What is large goes to a nameless file in `folder`. Without one, or once that fails, it stays in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._pending = bytearray()
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()

    def write(self, chunk: bytes) -> None:
        self._pending += chunk
        self.size += len(chunk)
        if len(self._pending) >= MIN_MAPPED_BYTES:
            self._flush()

    def content(self) -> Bytes:
        """All that was written: a view of the file, if it is all there."""
        if self._file is None:
            return bytes(self._pending)
        self._flush()
        if not self._pending:
            with contextlib.suppress(OSError):
                return map_file(self._file.fileno(), may_change=False)
        self._file.seek(0)
        return self._file.read() + self._pending

    def _flush(self) -> None:
        try:
            while self._folder is not None and self._pending:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                del self._pending[: self._file.write(self._pending)]
        except OSError:
            self._folder = None
