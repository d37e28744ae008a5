"""Reads the list of keys that are known beforehand."""

import contextlib
import functools
import itertools
import os
from collections.abc import Mapping
from typing import Any

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.limits import Limits
from fl_client.common.tensors import INT64, STRING
from fl_client.datasets.features import FeatureSpec
from fl_client.plan.groups import MOST_GROUPS, Key
from fl_client.stores.file_store import table_at
from fl_client.stores.formats import memory
from fl_client.stores.tables.rows import Rows
from fl_client.stores.tables.typed_rows import typed_rows


def read_keys(source: Any, columns: Mapping[str, str]) -> list[Key]:
    """From a table with a column for each key, or from a list of keys. Each comes once."""
    if not columns:
        raise InvalidArgumentError("`keys=` needs `group_by=`, to say which columns they are for.")
    features = [
        FeatureSpec(name=name, dtype=INT64 if kind == "integer" else STRING, shape=(), layout="fixed", required=True)
        for name, kind in columns.items()
    ]
    try:
        is_file = isinstance(source, str | os.PathLike)
        table = table_at(source) if is_file else functools.partial(_listed, source, list(columns))
        with contextlib.closing(typed_rows(table, features, Limits())) as rows:
            keys = [tuple(values[0] for _, values in row) for row in itertools.islice(rows, MOST_GROUPS + 1)]
    except ExampleIteratorError as error:
        raise InvalidArgumentError(f"Cannot read the keys. {error}") from None
    if not 0 < len(keys) <= MOST_GROUPS:
        raise InvalidArgumentError(f"`keys=` must list from 1 to {MOST_GROUPS:,} keys, under a header row.")
    for number, key in enumerate(keys, 1):
        if is_file and any(
            isinstance(part, bytes) and (text := part.decode(errors="replace")) != text.strip() for part in key
        ):
            raise InvalidArgumentError(f"Key {number} of {source} starts or ends with a space. Remove the space.")
    return list(dict.fromkeys(keys))


def _listed(keys: Any, names: list[str], _: object) -> Rows:
    if not isinstance(keys, list | tuple):
        raise InvalidArgumentError(f"keys must be a path or a list, not {type(keys).__name__}.")
    rows = [key if isinstance(key, list | tuple) else [key] for key in keys]
    if any(len(row) != len(names) for row in rows):
        raise InvalidArgumentError(f"Each of the keys needs a value for each of: {', '.join(names)}.")
    yield from memory.records(enumerate((dict(zip(names, row, strict=True)) for row in rows), 1), "The list")
