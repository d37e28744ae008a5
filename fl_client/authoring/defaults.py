"""The values that a plan's parser gives a feature where an example lacks it."""

import contextlib
import json
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fl_client.authoring.class_names import ClassNames
from fl_client.authoring.graphs.graph import Spec
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING, DType, Tensor, describe

_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}


def default_values(
    given: Mapping[str, Any] | None, features: Mapping[str, Spec], label_texts: Mapping[str, Sequence[str]]
) -> dict[str, Tensor]:
    """Each in its feature's dtype and shape. A value may be text that spells it, as the command line gives it."""
    defaults = {}
    for name, value in (given or {}).items():
        if name not in features:
            raise InvalidArgumentError(
                f"There is a default for {name!r}, but the plan's features are {', '.join(map(repr, features))}."
            )
        dtype, shape = features[name].dtype, features[name].shape or ()
        sizes = [size for size in shape if size is not None]
        if len(sizes) < len(shape):
            raise InvalidArgumentError(
                f"The feature {name!r} varies in length, and is empty where an example lacks it. Give it no default."
            )
        try:
            defaults[name] = _filled(value, dtype, sizes)
        except (ValueError, TypeError, OverflowError):
            raise InvalidArgumentError(
                f"The default for {name!r} does not fit {describe(dtype, sizes)}. Give one "
                f"{'text' if dtype == STRING else 'finite number' if dtype.kind == 'f' else 'whole number'}"
                + (f", or a list of {math.prod(sizes)}." if math.prod(sizes) > 1 else ".")
            ) from None
        if name in label_texts:
            _check_labels(name, defaults[name], ClassNames(label_texts[name]))
    return defaults


def _filled(value: Any, dtype: DType, shape: Sequence[int]) -> Tensor:
    size = math.prod(shape)
    if isinstance(value, str) and (size > 1 or dtype != STRING) and value.lstrip().startswith("["):
        with contextlib.suppress(json.JSONDecodeError):
            value = json.loads(value)
    given = np.array(value, object)
    if given.shape not in ((), (size,), tuple(shape)):
        raise ValueError
    items = [_text(each) if dtype == STRING else _number(each, dtype) for each in given.flat]
    return np.array(items * (size // len(items)), dtype).reshape(shape)


def _text(item: Any) -> bytes:
    if isinstance(item, bool) or not isinstance(item, str | bytes | numbers.Integral):
        raise TypeError
    return item if isinstance(item, bytes) else str(item).encode()


def _number(item: Any, dtype: DType) -> Any:
    if isinstance(item, str):
        word = item.strip().lower()
        item = _TRUTH[word] if word in _TRUTH else int(word) if word.lstrip("+-").isdigit() else float(word)
    if dtype.kind == "f" and abs(float(item)) <= float(np.finfo(dtype).max):
        return float(item)
    if dtype.kind != "f" and int(item) == item:
        return int(item)
    raise ValueError


def _check_labels(feature: str, default: Tensor, classes: ClassNames) -> None:
    try:
        for label in default.flat:
            classes.number_of(label)
    except ValueError:
        raise InvalidArgumentError(f"The default for {feature!r} must be one of the classes.") from None
