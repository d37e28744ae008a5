"""How large the things that a plan brings or makes may be."""

import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import attrs

from fl_client.common import validators
from fl_client.common.errors import FlClientError, InvalidArgumentError, KernelError
from fl_client.common.mapping import MIN_MAPPED_BYTES, Bytes, Reader, map_file

_DEEPEST_CALL_DEPTH = 64
"""Each level takes a dozen Python frames."""
_CHUNK = 1 << 20


def _limit(default: int, most: int = 1 << 60) -> int:
    return attrs.field(default=default, validator=validators.whole_number(1, most))


@attrs.frozen(kw_only=True)
class Limits:
    """The most that a plan may bring or make. Sizes count after decompression."""

    plan_bytes: int = _limit(2 << 30)
    checkpoint_bytes: int = _limit(4 << 30)
    example_bytes: int = _limit(64 << 20)
    """One example, or one row of a table."""
    tensor_bytes: int = _limit(2 << 30)
    image_pixels: int = _limit(64 << 20)
    """One picture that the plan decodes, all its frames together."""
    output_bytes: int = _limit(2 << 30)
    """The update, or all the files that the plan has written."""
    memory_bytes: int = _limit(4 << 30)
    """What an isolated computation may take on top of its libraries."""
    call_depth: int = _limit(32, _DEEPEST_CALL_DEPTH)
    """How deep the plan's functions may nest. They may never recurse."""

    def exceeded(self, name: str) -> str:
        """The end of a sentence about a limit. It leaves out the actual size, which can come from an example."""
        return (
            f"exceeds the limit {name}={getattr(self, name):,}. "
            f"If that is as it should be, raise it: `limits=Limits({name}=SIZE)`"
        )

    def check(self, name: str, size: float, subject: str, error: type[FlClientError]) -> None:
        if size > getattr(self, name):
            raise error(f"{subject} {self.exceeded(name)}.")

    def check_tensor(self, size: float) -> None:
        self.check("tensor_bytes", size, "a tensor", KernelError)

    def read(self, path: Path, name: str, subject: str, error: type[FlClientError]) -> bytes:
        with path.open("rb") as file:
            return self._read(file, name, subject, error)

    def view(self, path: Path, name: str, subject: str, error: type[FlClientError]) -> Bytes:
        """Like `read`, but a large file is mapped."""
        with path.open("rb") as file:
            if MIN_MAPPED_BYTES <= os.fstat(file.fileno()).st_size <= getattr(self, name):
                with contextlib.suppress(OSError, ValueError):  # not every file system can
                    return map_file(file.fileno(), subject)
            return self._read(file, name, subject, error)

    def _read(self, file: BinaryIO, name: str, subject: str, error: type[FlClientError]) -> bytes:
        """Reads a file within a limit. A pipe or a device does not tell its size, and may never end."""
        self.check(name, size := os.fstat(file.fileno()).st_size, subject, error)
        chunks = [file.read(size)]
        while chunk := file.read(_CHUNK):
            chunks.append(chunk)
            self.check(name, size := size + len(chunk), subject, error)
        return b"".join(chunks)

    def gunzip(self, content: Bytes, name: str, subject: str, error: type[FlClientError]) -> bytes:
        """Unpacks within a limit. It measures first, so that what unpacks to too much takes no memory."""
        size = sum(map(len, self.gunzipped(content, name, subject, error)))
        with gzip.GzipFile(fileobj=Reader(content)) as file:
            return file.read(size)

    def gunzipped(self, content: Bytes, name: str, subject: str, error: type[FlClientError]) -> Iterator[bytes]:
        """The unpacked content, chunk by chunk."""
        try:
            with gzip.GzipFile(fileobj=Reader(content)) as file:
                while chunk := file.read(_CHUNK):
                    self.check(name, file.tell(), f"{subject}, unpacked,", error)
                    yield chunk
        except (OSError, EOFError, zlib.error) as cause:
            raise error(f"{subject} is a damaged or truncated gzip file. Get a fresh copy.") from cause


def or_default(limits: Limits | None) -> Limits:
    """What a caller passed as `limits=`, checked."""
    if not isinstance(limits, Limits | None):
        raise InvalidArgumentError(f"limits must be an fl_client.Limits, not {type(limits).__name__}.")
    return limits or Limits()


def parse_limits(text: str) -> list[tuple[str, int]]:
    """From `NAME=SIZE,NAME=SIZE`."""
    return [_parse_limit(part) for part in text.split(",") if part.strip()]


def _parse_limit(text: str) -> tuple[str, int]:
    """From `NAME=SIZE`, as in `tensor_bytes=4G`."""
    name, _, amount = text.strip().lower().replace("-", "_").partition("=")
    size = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", amount)
    if name not in attrs.fields_dict(Limits) or not size:
        raise InvalidArgumentError(f"A limit needs NAME=SIZE, with a name from {', '.join(attrs.fields_dict(Limits))}.")
    return name, int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))
