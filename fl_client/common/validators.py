"""attrs validators for what callers pass. An error gives the field, the expectation and the value."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

from fl_client.common.errors import InvalidArgumentError

Validator: TypeAlias = Callable[[Any, Any, Any], None]


def must_be(expectation: str, is_valid: Callable[[Any], bool]) -> Validator:
    def validate(_: object, field: Any, value: object) -> None:
        if not is_valid(value):
            raise InvalidArgumentError(f"`{field.name}=` must be {expectation}, not {value!r}.")

    return validate


def whole_number(least: int, most: float = math.inf) -> Validator:
    bounds = f"from {least} up" if most == math.inf else f"from {least} to {most:,}"
    return must_be(f"a whole number {bounds}", lambda x: isinstance(x, numbers.Integral) and least <= int(x) <= most)


def number(expectation: str, is_in_range: Callable[[float], bool]) -> Validator:
    return must_be(expectation, lambda x: isinstance(x, numbers.Real) and is_in_range(float(x)))


def one_of(*choices: object) -> Validator:
    return must_be(f"one of {', '.join(map(repr, choices))}", lambda x: x in choices)


count = whole_number(1)
seconds = number("a number of seconds", lambda x: x >= 0)
probability = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
positive = number("a number above 0", lambda x: 0 < x < math.inf)
finite_from_zero = number("a number of at least 0", lambda x: 0 <= x < math.inf)
