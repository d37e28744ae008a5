"""How large the things that a plan brings or makes may be."""

import contextlib
import contextvars
import gzip
import io
import numbers
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from fl_client.common.errors import FlClientError, InvalidArgumentError, KernelError

DEEPEST_CALL_DEPTH = 64
"""Each level takes a dozen Python frames."""
_CHUNK = 1 << 20


def _check_value(_: object, field: Any, value: object) -> None:
    most = DEEPEST_CALL_DEPTH if field.name == "call_depth" else 1 << 60
    if not (isinstance(value, numbers.Integral) and 1 <= int(value) <= most):
        raise InvalidArgumentError(f"The limit {field.name} must be a whole number from 1 to {most:,}, not {value!r}.")


def _limit(default: int) -> Any:
    return attrs.field(default=default, validator=_check_value)


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes count after decompression."""

    plan_bytes: int = _limit(512 << 20)
    checkpoint_bytes: int = _limit(2 << 30)
    example_bytes: int = _limit(64 << 20)
    """One example, or one row of a table."""
    tensor_bytes: int = _limit(2 << 30)
    output_bytes: int = _limit(2 << 30)
    """The update, or all the files that the plan has written."""
    memory_bytes: int = _limit(4 << 30)
    """What an isolated computation may take on top of its libraries."""
    call_depth: int = _limit(32)
    """How deep the plan's functions may nest. They may never recurse."""


def parse_limit(text: str) -> tuple[str, int]:
    """From `NAME=SIZE`, as in `tensor_bytes=4G`."""
    name, _, amount = text.strip().lower().replace("-", "_").partition("=")
    size = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", amount)
    if name not in attrs.fields_dict(Limits) or not size:
        raise InvalidArgumentError(f"A limit needs NAME=SIZE, with a name from {', '.join(attrs.fields_dict(Limits))}.")
    return name, int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))


_current = contextvars.ContextVar("limits", default=Limits())  # noqa: B039 - it is immutable
current = _current.get


def check_limits(limits: object) -> None:
    if not isinstance(limits, Limits | None):
        raise InvalidArgumentError(f"limits must be an fl_client.Limits, not {type(limits).__name__}.")


@contextlib.contextmanager
def applied(limits: Limits | None) -> Iterator[None]:
    """Readers and kernels lie too deep to be handed the limits, so they ask for the current ones."""
    check_limits(limits)
    token = _current.set(limits or current())
    try:
        yield
    finally:
        _current.reset(token)


def exceeded(name: str) -> str:
    """The end of a sentence. It leaves out the actual size, which can come from an example."""
    return (
        f"exceeds the limit {name}={getattr(current(), name):,}. "
        f"If that is as it should be, raise it: --limit {name}=SIZE, or limits= in Python"
    )


def check(name: str, size: float, subject: str, error: type[FlClientError]) -> None:
    if size > getattr(current(), name):
        raise error(f"{subject} {exceeded(name)}.")


def check_tensor(size: float) -> None:
    check("tensor_bytes", size, "a tensor", KernelError)


def read_within(path: Path, name: str, subject: str, error: type[FlClientError]) -> bytes:
    """A pipe or a device does not tell its size, and may never end."""
    with path.open("rb") as file:
        check(name, size := os.fstat(file.fileno()).st_size, subject, error)
        chunks = [file.read(size)]
        while chunk := file.read(_CHUNK):
            chunks.append(chunk)
            check(name, size := size + len(chunk), subject, error)
    return b"".join(chunks)


def gunzip_within(content: bytes, name: str, subject: str, error: type[FlClientError]) -> bytes:
    """Measures first, so that what unpacks to too much takes no memory."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            while file.read(_CHUNK):
                check(name, file.tell(), f"{subject}, unpacked,", error)
            file.rewind()
            return file.read()
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"{subject} is a damaged or truncated gzip file. Get a fresh copy.") from cause
