"""Columns that are in the names of a file's folders, as in `country=de/part-0.parquet`. Hive began this."""

import contextlib
import functools
import itertools
import re
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from fl_client.stores.tables.columns import Wanted, loose
from fl_client.stores.tables.rows import Header, Rows

Partition: TypeAlias = Mapping[str, str | int | None]
_FOLDER = re.compile(r"[^=]+=.*", re.DOTALL)
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(paths: Sequence[Path], text_columns: Sequence[str]) -> list[Partition]:
    """Each file's cells. A column is text unless it has only whole numbers, which matters to SQL."""
    found = [_cells(path) for path in paths]
    texts = {name for cells in found for name, cell in cells.items() if cell and not _WHOLE.fullmatch(cell)}
    texts.update(text_columns)
    return [{name: int(x) if x and name not in texts else x for name, x in cells.items()} for cells in found]


def _cells(path: Path) -> dict[str, str | None]:
    """From the folders right above the file, up to the first that is named otherwise."""
    folders = list(itertools.takewhile(_FOLDER.fullmatch, reversed(path.parent.parts)))
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in reversed(folders))
    return {name: None if cell == _NULL else cell for name, cell in pairs}


def with_partition(read: Callable[[Wanted], Rows], partition: Partition, wanted: Wanted) -> Rows:
    """A file's rows, with the partition's cells after their own. A column of the file wins over one of its name."""

    @functools.lru_cache(64)
    def extended(header: Header) -> tuple[Header, list[str | int | None]]:
        own = set(map(loose, header.names))
        added = {name: cell for name, cell in partition.items() if loose(name) not in own}
        return attrs.evolve(header, names=[*header.names, *added]), list(added.values())

    wanted.partition_names = list(partition)
    with contextlib.closing(read(wanted)) as rows:
        if not partition:
            yield from rows
        for header, number, row in rows:
            wider, cells = extended(header)
            yield wider, number, [*row[: len(header.names)], *cells]
