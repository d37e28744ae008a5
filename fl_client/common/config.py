"""Reads a table of settings into an attrs class, so that a mistyped key cannot go unnoticed."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, reason
from fl_client.common.wording import as_keys

_Config = TypeVar("_Config")


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path}: {reason(error)}.") from error
    except ValueError as error:
        raise InvalidArgumentError(f"{path} is not a TOML file in UTF-8: {error}.") from None


def normalized(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with keys as Python spells them: letter case does not count, and `-` is `_`."""
    keys = [key.lower().replace("-", "_") for key in table]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InvalidArgumentError(f"The key {repeated[0]!r} is given twice, in two spellings. Remove one.")
    return dict(zip(keys, table.values(), strict=True))


def structure(kind: type[_Config], table: Mapping[str, Any], where: str) -> _Config:
    """The table as a `kind`, whose validators check the values. `where` opens each error's message."""
    fields, values = attrs.fields_dict(kind), normalized(table)  # type: ignore[arg-type]
    for key in values.keys() - fields.keys():
        close = difflib.get_close_matches(key, fields, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(fields)}."
        raise InvalidArgumentError(f"{where}: there is no key {key!r}. {hint}")
    if missing := [name for name, field in fields.items() if field.default is attrs.NOTHING and name not in values]:
        raise InvalidArgumentError(f"{where}: give {', '.join(missing)}.")
    try:
        return kind(**values)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{where}: {as_keys(str(error))}") from None
