"""Converts cells to the dtype that a plan parses. Nothing is rounded to fit, except to the nearest float."""

import ast
import contextlib
import datetime
import decimal
import json
import math
import numbers
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common.tensors import STRING, DType, Tensor
from fl_client.stores.tables import times
from fl_client.stores.tables.notation import BadCellError, Notation

_NO_NUMBER = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"])
_TRUTH = {"true": 1, "false": 0}
_ANSWERS = {"yes": 1, "no": 0, "t": 1, "f": 0}
_BRACKETS = re.compile(r"[\[\](){}]")
_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # from here on, rounding gives infinity
_WORTH_AN_ARRAY = 8
_NEVER_MISSING = frozenset([int, np.ndarray])
_MAY_BE_NAN = (float, np.floating, decimal.Decimal, np.datetime64)
_SEQUENCES = (list, tuple)


def is_missing(cell: Any, dtype: DType) -> bool:
    if type(cell) in _NEVER_MISSING:
        return False
    if isinstance(cell, str):
        return not cell if dtype == STRING else cell.strip().lower() in _NO_NUMBER
    if isinstance(cell, _MAY_BE_NAN):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")


def is_list(cell: Any) -> bool:
    return isinstance(cell, _SEQUENCES) or bool(getattr(cell, "ndim", 0))


def items_of(cell: Any, dtype: DType, size: int | None) -> Sequence[Any] | Tensor:
    """The cell's values, flat. Text can spell a list, unless one value is wanted."""
    if isinstance(cell, str) and (size != 1 or dtype != STRING):
        return _spelled_items(cell, dtype, size)
    if isinstance(cell, _SEQUENCES):
        if not any(map(is_list, cell[:1])):
            return cell
        return [item for part in cell for item in (items_of(part, dtype, None) if is_list(part) else [part])]
    if hasattr(cell, "__array__") and not isinstance(cell, np.generic):
        array = np.asanyarray(cell).ravel()
        if array.dtype.kind == "M":  # or times would pass for integers
            return array.astype(str).tolist()
        is_masked = type(array) is not np.ndarray and np.ma.isMA(array)  # np.ma is slow to import
        return items_of(array.tolist(), dtype, None) if array.dtype.hasobject or is_masked else array
    return [cell]


def spelled_list(text: str) -> list[Any] | None:
    """What `text` lists, in the notation of JSON or of Python."""
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
        # Python would join NumPy's ['a' 'b'] into one string.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if isinstance(items := ast.literal_eval(re.sub(r"""(?<=\w)'\s+'(?=\w)""", "', '", text.strip())), list):
                return items
    return None


def _spelled_items(text: str, dtype: DType, size: int | None) -> Sequence[Any] | Tensor:
    if dtype == STRING:
        return [text] if (listed := spelled_list(text)) is None else items_of(listed, dtype, None)
    if text.lstrip().startswith(("[", "{")) and text.rstrip().endswith(("]", "}")):
        with contextlib.suppress(ValueError, RecursionError):
            return items_of(json.loads(text), dtype, None)
        return [_literal(word) for word in _BRACKETS.sub(" ", text).replace(",", " ").split()]
    if size == 1 or times.is_time(text):
        return [text]
    words = text.split()
    return parts if len(words) != size and len(parts := text.split(",")) == size else words


def _literal(word: str) -> Any:
    """Inside brackets the comma separates, so the table's decimal mark does not apply."""
    with contextlib.suppress(decimal.InvalidOperation):
        return word if "_" in word or word.lower() in ("nan", "snan") else decimal.Decimal(word)
    return word


def convert(cells: Sequence[Any] | Tensor, dtype: DType, notation: Notation) -> list[Any] | Tensor:
    """An array if all are present. Otherwise a list, with None for each one that is missing."""
    is_worth_an_array = len(cells) >= _WORTH_AN_ARRAY and dtype != STRING
    if is_worth_an_array and (array := _convert_at_once(cells, dtype, notation)) is not None:
        return array
    converted = []
    for position, cell in enumerate(cells.tolist() if isinstance(cells, np.ndarray) else cells):
        try:
            converted.append(None if is_missing(cell, dtype) else _convert_one(cell, dtype, notation))
        except BadCellError as error:
            error.position = position
            raise
    return converted


def _convert_at_once(cells: Sequence[Any] | Tensor, dtype: DType, notation: Notation) -> Tensor | None:
    """The cells as an array. None leaves anything unusual to the path that can explain it."""
    try:
        if isinstance(cells[0], str):
            texts = notation.all_plain(list(cells))
            if texts is None:
                return None
            source = np.fromiter(map(float if dtype.kind == "f" else int, texts), f"{dtype.kind}8", len(texts))
        else:
            source = np.asarray(cells)
    except (ValueError, TypeError, OverflowError):
        return None
    if source.ndim != 1 or source.dtype.kind not in ("biuf" if dtype.kind == "f" else "bi"):
        return None
    if (array := source).dtype != dtype:
        with np.errstate(all="ignore"):
            array = source.astype(dtype)
    is_kept = np.isfinite(array) if dtype.kind == "f" else array == source
    return array if np.count_nonzero(is_kept) == len(array) else None  # quicker than `all` on a row


def _convert_one(cell: Any, dtype: DType, notation: Notation) -> Any:
    if dtype == STRING:
        return _text(cell)
    try:
        number = as_number(cell, notation)
    except BadCellError:
        # Only where a number is asked for. They do not make a column numeric, since NO is also a country.
        if isinstance(cell, str) and (answer := _ANSWERS.get(cell.strip().lower())) is not None:
            number = answer
        elif (seconds := times.seconds_of(cell)) is not None:
            return seconds if dtype.kind == "f" else _integer(math.floor(seconds), dtype)
        else:
            raise
    return _float(number, dtype) if dtype.kind == "f" else _integer(number, dtype)


def as_number(cell: Any, notation: Notation) -> Any:
    if type(cell) in (float, int):
        return cell
    if isinstance(cell, str):
        if (truth := _TRUTH.get(cell.strip().lower())) is not None:
            return truth
        try:
            return decimal.Decimal(notation.plain(cell))
        except decimal.InvalidOperation:
            raise BadCellError("the number is too large") from None
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, numbers.Real | decimal.Decimal):
        return cell
    raise BadCellError(f"the cell holds {_kind_of(cell)}")


def _float(number: Any, dtype: DType) -> float:
    limit = _FLOAT32_LIMIT if dtype.itemsize == 4 else math.inf
    with contextlib.suppress(OverflowError):
        if abs(value := float(number)) < limit or number in (math.inf, -math.inf):
            return value
    raise BadCellError("the number is too large")


def _integer(number: Any, dtype: DType) -> int:
    bound = 1 << (8 * dtype.itemsize - 1)
    if not (0 <= number <= 1 if dtype.kind == "b" else -bound <= number < bound):
        raise BadCellError("the number is out of range")
    if int(number) != number:
        raise BadCellError("the number is not whole")
    return int(number)


def _text(cell: Any) -> bytes:
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat().encode()
    # A float or a truth value has several spellings, and a vocabulary would know only one of them.
    if isinstance(cell, bool) or not isinstance(cell, str | numbers.Integral | uuid.UUID):
        raise BadCellError(f"the cell holds {_kind_of(cell)}. Store it as text")
    try:
        return str(cell).encode()
    except UnicodeError:
        raise BadCellError("the text is not valid Unicode") from None


def _kind_of(cell: Any) -> str:
    return "a list of uneven depth" if is_list(cell) else f"a value of type {type(cell).__name__}"
