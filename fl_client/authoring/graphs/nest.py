"""Tensors in dicts, lists and tuples, named ones too. None holds no tensor."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any


def flatten(structure: Any) -> list[Any]:
    """The leaves. A dict's come in the order of its keys, so that equal dicts give equal lists."""
    if isinstance(structure, Mapping):
        return flatten([structure[key] for key in sorted(structure)])
    if isinstance(structure, list | tuple):
        return [leaf for part in structure for leaf in flatten(part)]
    return [] if structure is None else [structure]


def pack_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    remaining = iter(leaves)

    def packed(part: Any) -> Any:
        if isinstance(part, Mapping):
            values = {key: packed(part[key]) for key in sorted(part)}
            return {key: values[key] for key in part}
        if isinstance(part, list | tuple):
            return getattr(part, "_make", type(part))([packed(each) for each in part])
        return None if part is None else next(remaining)

    return packed(structure)


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    return pack_as(structure, [function(leaf) for leaf in flatten(structure)])
