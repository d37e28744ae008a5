"""The table of lowerings.

A lowering takes the op's result as PyTorch describes it, an `Out` or a list of them, and then the op's arguments,
with the defaults filled in. It returns a `Value`, a symbol in PyTorch's layout, or a list of those.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}
"""By the op's name and overload, such as `add.Tensor`. The default overload goes without saying."""
_STORAGE = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"})


class UnsupportedError(Exception):
    """An op is used in a way that has no lowering. The message names that way."""


def lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    def register(function: _Lowering) -> _Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def name_of(operator: Any) -> str:
    return str(operator).removeprefix("aten.").removesuffix(".default")


def arguments_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """All of a call's arguments in order, with the defaults, but for those that only say how to store the result."""
    declared = operator._schema.arguments
    given = {each.name: value for each, value in zip(declared, args, strict=False)} | dict(kwargs)
    return [
        given.get(each.name, each.default_value) for each in declared if not (each.kwarg_only and each.name in _STORAGE)
    ]
