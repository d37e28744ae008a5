"""Examples that a caller gives as a dict of arrays. Unlike a store, this takes no array of another shape."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING, Tensor, as_tensor, describe, fits
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables.examples import serialize


def serialized(columns: Mapping[Any, Any], features: Sequence[FeatureSpec]) -> Iterator[bytes] | None:
    """The examples, or None if they have gaps or rows of several lengths, which are for a store to handle."""
    if lacking := [each for each in features if each.required and each.name not in columns]:
        raise InvalidArgumentError(f"The inputs lack {lacking[0].name!r}. {expectation(features)}")
    given = [each for each in features if each.name in columns]
    if not given:
        raise InvalidArgumentError(f"The inputs have none of the model's features. {expectation(features)}")
    arrays = [_rows(columns[each.name], each) for each in given]
    whole = [each for each in arrays if each is not None]
    if len(whole) < len(arrays):
        return None
    if len(set(map(len, whole))) > 1:
        counts = ", ".join(f"{each.name!r} has {len(x)}" for each, x in zip(given, whole, strict=True))
        raise InvalidArgumentError(f"Each input needs one row for each example, but {counts}.")
    return (serialize(list(zip(given, row, strict=True))) for row in zip(*whole, strict=True))


def expectation(features: Sequence[FeatureSpec]) -> str:
    return f"The model takes {', '.join(f'{each.name!r} as {_batch_type(each)}' for each in features)}."


def _batch_type(feature: FeatureSpec) -> str:
    return describe(feature.dtype, (-1, *feature.shape))


def _rows(column: Any, feature: FeatureSpec) -> Tensor | None:
    """A flat row for each example, in the feature's dtype."""
    try:
        # NumPy's own strings would pad every picture to the longest, and drop its last zeros.
        array = as_tensor(np.asarray(column, STRING) if feature.dtype == STRING else column)
    except ValueError:
        return None
    except (TypeError, RuntimeError) as error:  # as for a tensor that is on a GPU, or has a gradient
        raise InvalidArgumentError(f"Input {feature.name!r} cannot be made a NumPy array. Convert it.") from error
    if array.ndim and not len(array):
        return array
    has_shape = array.ndim and (
        fits(array.shape[1:], feature.shape) or _squeezed(array.shape[1:]) == _squeezed(feature.shape)
    )
    if not has_shape or array.dtype.kind not in ("O" if feature.dtype == STRING else "biuf"):
        raise InvalidArgumentError(
            f"Input {feature.name!r} is {describe(array.dtype, array.shape)}, but the model takes "
            f"{_batch_type(feature)}, with one row for each example."
        )
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    if feature.layout == "sequence":
        return None
    if feature.dtype == STRING:
        return None if feature.default and not all(rows.flat) else rows
    if rows.dtype != feature.dtype:
        with np.errstate(all="ignore"):
            exact, rows = rows, rows.astype(feature.dtype)
        if feature.dtype.kind == "i" and not np.array_equal(rows, exact):
            return None
    return rows if np.isfinite(rows).all() and not hasattr(column, "recordmask") else None  # a masked array has one


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
