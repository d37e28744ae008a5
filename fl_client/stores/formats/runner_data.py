"""FCP's ClientRunnerExampleData: a map from collection URI to a list of serialized examples.

It is walked field by field, since parsing it as a message would hold every example at once.
"""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

from fl_client.checkpoints.encoding import Cursor
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.datasets.selectors import canonical_uri
from fl_client.stores.formats.failures import check_size, damaged, reading

_ENTRY = _KEY = _EXAMPLE = 0x0A
_VALUE = 0x12
_LONGEST_URI = 1 << 12


def read(path: Path, uri: str, limits: Limits) -> Generator[bytes, None, None]:
    """The examples of one collection. A file that has only one also serves a selector that names none."""
    try:
        with reading(path), path.open("rb") as file:
            spans = dict(_collections(file))
            found = [span for name, span in spans.items() if canonical_uri(name) == canonical_uri(uri)]
            if not uri and len(spans) == 1:
                found = list(spans.values())
            if not found:
                wanted = f"none is {uri!r}" if uri else "none was named"
                raise ExampleIteratorError(f"{path} has {len(spans)} collection(s), but {wanted}.")
            for _, start, end in (field for span in found for field in _fields(file, *span, _EXAMPLE)):
                check_size(end - start, f"An example of {path}", limits)
                yield file.read(end - start)
    except ValueError:
        raise damaged(path, "it is no sound ClientRunnerExampleData") from None


def _collections(file: IO[bytes]) -> Iterator[tuple[str, tuple[int, int]]]:
    for _, *entry in _fields(file, 0, os.fstat(file.fileno()).st_size, _ENTRY):
        uri, span = "", (0, 0)
        for tag, start, end in _fields(file, entry[0], entry[1], _KEY, _VALUE):
            if tag == _VALUE:
                span = start, end
            elif end - start > _LONGEST_URI or not (uri := file.read(end - start).decode()).isprintable():
                raise ValueError
        yield uri, span


def _fields(file: IO[bytes], position: int, end: int, *tags: int) -> Iterator[tuple[int, int, int]]:
    """Each field's tag, start and end, with the file at its start."""
    while position < end:
        file.seek(position)
        cursor = Cursor(file.read(11))
        tag, size = cursor.varint(), cursor.varint()
        start = file.seek(position + cursor.position)
        position = start + size
        if tag not in tags or position > end:
            raise ValueError
        yield tag, start, position
