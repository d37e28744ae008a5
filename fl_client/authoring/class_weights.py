"""The weights of classes, as a table."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from fl_client.common.errors import InvalidArgumentError

_MOST_CLASSES = 1 << 24


def class_weight_table(class_weight: Any) -> list[float]:
    """The weights by class number, and a last 1 for all further classes."""
    try:
        weights = (
            {int(number): weight for number, weight in class_weight.items()}
            if isinstance(class_weight, Mapping)
            else {}
        )
    except (TypeError, ValueError):
        weights = {}
    are_classes = weights and min(weights) >= 0 and max(weights) < _MOST_CLASSES
    if not are_classes or not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in weights.values()):
        raise InvalidArgumentError(
            "`class_weight=` must map class numbers to finite weights, as in `class_weight={0: 1, 1: 5}`."
        )
    return [float(weights.get(number, 1)) for number in range(max(weights) + 2)]
