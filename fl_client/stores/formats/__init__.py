"""A reader for each file format, and the rules that tell which format a file has."""

import json
import re
from collections.abc import Callable, Generator
from pathlib import Path

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.stores.formats import delimited, json_rows, npz, parquet, runner_data, sqlite, tfrecord
from fl_client.stores.formats.failures import reading
from fl_client.stores.formats.stream import Stream
from fl_client.stores.formats.text import open_bytes
from fl_client.stores.options import Options
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows


@attrs.frozen
class Format:
    """A file format. It has either a table to read, or examples that are already serialized."""

    name: str
    suffixes: str
    signature: bytes | None = None
    read_table: Callable[[Path, Options, Wanted], Rows] | None = None
    read_examples: Callable[[Path, str, Limits, Tally], Generator[bytes, None, None]] | None = None
    options: tuple[str, ...] = ()


TFRECORD = Format(
    "TFRecord", "tfrecords?|tfrec|records?", read_examples=lambda path, _, *rest: tfrecord.read_records(path, *rest)
)
SQLITE = Format("SQLite", "db|sqlite3?", b"SQLite format 3\0", sqlite.read, options=("table", "query", "expose"))
CSV = Format("CSV", "csv|tsv|tab", read_table=delimited.read, options=("delimiter", "decimal", "encoding"))
_JSON = Format("JSON", "json", read_table=json_rows.read_document, options=("encoding", "table"))
_RUNNER_DATA = Format(
    "ClientRunnerExampleData",
    "pb|binpb",
    read_examples=lambda path, uri, limits, _: runner_data.read(path, uri, limits),
)
_JSON_LINES = Format("JSON Lines", "jsonl|ndjson", read_table=json_rows.read_lines, options=("encoding",))
MEDIA = Format("a folder of pictures or sounds", "", options=("classes", "label", "scale"))
"""Its files are the rows of one table, so it is not read file by file."""
STREAM = Format("standard input", "")
"""Until its first bytes have come, and `format_of_stream` can tell."""
_FORMATS = (
    TFRECORD,
    SQLITE,
    CSV,
    _JSON,
    _RUNNER_DATA,
    _JSON_LINES,
    Format("NumPy .npz", "npz", b"PK\3\4", npz.read),
    Format("Parquet", "parquet|pq", b"PAR1\x15", parquet.read),
)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")


def format_of(path: Path) -> Format:
    """A file's format: by its signature, then its name, so that a damaged file is reported as what it should be."""
    with reading(path):
        if path.exists() and not path.is_file():
            return TFRECORD  # a pipe can be read only once
        if sqlite.is_database(path):
            return SQLITE
        start = b""
        if path.stat().st_size:
            with path.open("rb") as file:
                start = file.read(512)
        if tfrecord.is_header(start):
            return TFRECORD
        name = path.name.lower()
        by_signature = (each for each in _FORMATS if each.signature and start.startswith(each.signature))
        by_name = (each for each in _FORMATS if re.search(rf"\.({each.suffixes})(-[\w-]+)?(\.gz|\.z|\.zlib)?$", name))
        if found := next(by_signature, None) or next(by_name, None):
            return found
        with open_bytes(path) as file:
            found = _guess(file.read(512))
    if found is None:
        raise ExampleIteratorError(
            f"{path} is corrupt, or has none of these formats: {', '.join(each.name for each in _FORMATS)}. "
            "Pictures and sounds need names that end in .png, .jpg, .gif, .bmp, .webp or .wav."
        )
    return found


def format_of_stream(stream: Stream) -> Format:
    """One of those that can be read from front to back. It waits for the first bytes."""
    with reading(stream):
        with stream.open("rb") as file:
            start = file.read(512)
        if start and not tfrecord.is_header(start):
            with open_bytes(stream) as file:
                start = file.read(512)
    if not start.strip():  # a host that died at once must not pass for one without examples
        raise ExampleIteratorError("Standard input is empty. Write the examples to it, or [] if there are none.")
    found = _guess(start)
    if found is None or found not in (TFRECORD, CSV, _JSON):
        raise ExampleIteratorError("Standard input must be JSON, CSV or TFRecord. Give other formats as a file.")
    return _JSON_LINES if found is _JSON else found


def _guess(start: bytes) -> Format | None:
    text = start.decode(json.detect_encoding(start[:4].ljust(4)), "ignore")
    if not start or tfrecord.is_header(start) or (tfrecord.is_zlib(start) and _CONTROL.search(text)):
        return TFRECORD
    if re.match(rb"\n[\x80-\xff]*[\0-\x7f][\n\x12]", start) and _CONTROL.search(text):
        return _RUNNER_DATA
    if not _CONTROL.search(text):
        return _JSON if text.lstrip().startswith(("{", "[")) else CSV
    return None
