"""From a path, a folder or a glob to the files that it stands for."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.datasets.selectors import canonical_uri
from fl_client.stores.formats import MEDIA, STREAM, Format, format_of
from fl_client.stores.formats.failures import reading
from fl_client.stores.formats.stream import STDIN
from fl_client.stores.media.files import kind_of
from fl_client.stores.options import Options, split_options

_NOT_DATA = re.compile(
    r"[._~].*|(readme|licen[cs]e|thumbs\.db|desktop\.ini).*|.*(\.md|-wal|-shm|-journal)", re.IGNORECASE
)
_LEFT_BY_THE_SYSTEM = re.compile(
    r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|Icon\r|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE
)
"""Among pictures, the wider rule would lose a camera's _DSC0001.JPG, or a class of licence plates."""


def matches(location: str) -> list[Path]:
    """The paths that a glob matches. A file that exists is no glob, even if its name has brackets."""
    if os.path.lexists(location):
        return [Path(location)]
    names = glob.glob(location, recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
    return [Path(name) for name in names if not name.endswith(("-wal", "-shm", "-journal"))]


def files_at(location: str) -> list[tuple[Path, Format]]:
    """The data files, in order."""
    if location == STDIN:
        return [(Path(STDIN), STREAM)]
    with reading(Path(location)):
        found = matches(location)
        files = _files_in(found, _NOT_DATA)
        if not files or any(map(kind_of, files)):
            kept = [path for path in found if len(found) == 1 or not _LEFT_BY_THE_SYSTEM.fullmatch(path.name)]
            listed = [path for path in _files_in(kept, _LEFT_BY_THE_SYSTEM) if kind_of(path) or not _is_note(path)]
            # Each picture may have a file of notes beside it.
            if listed and 2 * sum(1 for path in listed if kind_of(path)) >= len(listed):
                return [(path, MEDIA) for path in sorted(listed)]
    if not files:
        problem = "the folder has no data files" if found else "no such file or directory"
        raise ExampleIteratorError(f"Cannot read examples from {location}: {problem}.")
    # Skipping the odd file out could skip a damaged shard.
    formats = [(path, format_of(path)) for path in sorted(files, key=_natural_order)]
    first, kind = formats[0]
    for path, other in formats:
        if other is not kind:
            raise ExampleIteratorError(
                f"{location} mixes formats: {first} is {kind.name} and {path} is {other.name}. "
                "Choose the files with a narrower glob."
            )
    return formats


def refuse_overwriting(output: Path | None, inputs: Iterable[Path | str | None]) -> None:
    """Each input is a path or a source, which may be a folder or a glob."""
    if output is None or not output.is_file():
        return
    for source in filter(None, inputs):
        with contextlib.suppress(OSError):  # it is for the reader to report
            files = _files_in(matches(split_source(str(source))[0]), _NOT_DATA)
            if any(path.exists() and output.samefile(path) for path in files):
                raise InvalidArgumentError(f"{output} is one of the inputs, and would be lost. Choose another output.")


def _files_in(paths: Iterable[Path], ignored: re.Pattern[str]) -> set[Path]:
    """The paths that are files, and the files under those that are folders."""
    files = set()
    for path in paths:
        if path.is_dir():
            files |= _files_in((child for child in path.iterdir() if not ignored.fullmatch(child.name)), ignored)
        else:
            files.add(path)
    return files


def _is_note(path: Path) -> bool:
    return bool(_NOT_DATA.fullmatch(path.name))


def _natural_order(path: Path) -> list[tuple[int, str]]:
    """A sort key by which part-2 comes before part-10."""
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]


def split_source(text: str) -> tuple[str, dict[str, Any]]:
    """The location and the options. A file that exists has none, whatever its name."""
    return (text, {}) if os.path.lexists(text) else split_options(text)


def named_path(text: str) -> tuple[str | None, Path]:
    """Splits `[NAME=]PATH`. Either part may hold `=`, so a reading whose path exists wins."""
    if not text or (text.endswith("=") and not os.path.lexists(text)):
        raise InvalidArgumentError(f"{text!r} names no file.")
    splits = ((text[:at], _expanded(text[at + 1 :])) for at, char in enumerate(text) if char == "=")
    readings = [(None, Path(text)), *splits]
    likeliest = readings[1] if len(readings) > 1 else readings[0]
    return next((reading for reading in readings if matches(str(reading[1]))), likeliest)


def named_source(text: str) -> tuple[str | None, str]:
    """Splits `[URI=]SOURCE`, where the source may end in options."""
    head = split_source(text)[0]
    uri, path = named_path(head)
    location, _, option = (uri or "").partition("?")
    if option and (location == STDIN or matches(location)) and not matches(str(path)):
        raise InvalidArgumentError(
            f"There is no option {option!r}. There are: {', '.join(attrs.fields_dict(Options))}."
        )
    # `Path` drops the ./ by which a file of that name is told from standard input.
    is_a_file = str(path) == STDIN and head != STDIN and not head.endswith(f"={STDIN}")
    return uri, f"{'./' if is_a_file else ''}{path}{text[len(head) :]}"


def _expanded(path: str) -> Path:
    """Expands a ~, which the shell leaves alone after `=`."""
    return Path(path).expanduser() if path.startswith("~/") else Path(path)


def by_uri(named: Sequence[tuple[str | None, str]]) -> dict[str | None, list[str]]:
    """The sources of each collection, under the spelling of its URI that came first."""
    groups: dict[str | None, list[str]] = {}
    for uri, path in named:
        same = (known for known in groups if uri and known and canonical_uri(known) == canonical_uri(uri))
        groups.setdefault(next(same, uri), []).append(path)
    return groups
