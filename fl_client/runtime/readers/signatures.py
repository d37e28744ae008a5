"""What an op gives, and which attributes it has. A NodeDef says neither, and may leave out the defaults."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import HANDLE, STRING, DType
from fl_client.runtime.readers.op_signatures import TABLE

REQUIRED = object()
"""The default of an attribute that has none."""

_DTYPES: dict[str, DType] = {
    **{name: np.dtype(name) for name in ("bool", "float32", "float64", "int32", "int64", "uint8", "uint32", "uint64")},
    "complex64": np.dtype(np.complex64),
    "string": STRING,
    "handle": HANDLE,
}
_DEFAULT_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": {"true": True, "false": False}.__getitem__,
    "int": int,
    "float": lambda text: float(np.float32(text)),
    "text": str,
    "dtype": _DTYPES.__getitem__,
    "shape": {"unknown": None}.__getitem__,
}


@attrs.frozen
class AttributeSpec:
    kind: str
    """bool, int, float, text, dtype, shape, tensor or function; with an s for a list."""
    default: Any = REQUIRED


@attrs.frozen
class OutputGroup:
    name: str
    """Empty for an op's only group."""
    dtype: DType | str | None
    """A string names the attribute that holds the dtype, or a list of them. None is a dtype that we lack."""
    count: str = ""
    """The attribute that says how many outputs there are."""

    def length(self, attributes: Mapping[str, Any]) -> int:
        return attributes[self.count] if self.count else len(self._listed(attributes))

    def dtypes(self, attributes: Mapping[str, Any]) -> Sequence[DType | None]:
        return self._listed(attributes) * (attributes[self.count] if self.count else 1)

    def _listed(self, attributes: Mapping[str, Any]) -> tuple[DType | None, ...]:
        dtype = attributes[self.dtype] if isinstance(self.dtype, str) else self.dtype
        return dtype if isinstance(dtype, tuple) else (dtype,)


@attrs.frozen
class Signature:
    outputs: tuple[OutputGroup, ...]
    attributes: Mapping[str, AttributeSpec]


def signature_of(op: str) -> Signature | None:
    """The op's signature; None if it is not in our table."""
    return _parse(entries()[op]) if op in entries() else None


@functools.cache
def entries() -> dict[str, str]:
    """For each op, the part of its entry after the arrow."""
    halves = (entry.split("->") for entry in re.split(r"\n+(?=\S)", TABLE.strip()))
    return {op: definition for ops, definition in halves for op in ops.split()}


@functools.cache
def _parse(definition: str) -> Signature:
    outputs, _, attributes = definition.partition(";")
    groups, specs = [], {}
    for word in outputs.split():
        name, _, typed = word.rpartition(":")
        count, star, dtype = typed.rpartition("*")
        groups.append(OutputGroup(name, _DTYPES.get(dtype, dtype), count))
        if dtype not in _DTYPES:
            specs[dtype] = AttributeSpec("dtypes" if star and not count else "dtype")
        if count:
            specs[count] = AttributeSpec("int")
    for word in attributes.split():
        declaration, has_default, default = word.partition("=")
        name, kind = declaration.split(":")
        specs[name] = AttributeSpec(kind, _parse_default(kind, default) if has_default else REQUIRED)
    return Signature(tuple(groups), specs)


def _parse_default(kind: str, text: str) -> Any:
    if kind.endswith("s"):
        return tuple(_parse_default(kind[:-1], item) for item in text.split(",") if item)
    return _DEFAULT_PARSERS[kind](text)
