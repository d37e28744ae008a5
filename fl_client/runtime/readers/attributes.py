"""Turns a NodeDef's attributes into Python values."""

from collections.abc import Callable
from typing import Any

from fl_client.common.tensors import DType, dtype_from_number, shape_from_proto, tensor_from_proto
from fl_client.proto.graph_pb2 import Attribute, NodeDef
from fl_client.runtime.ir import Graph


def decode_attributes(node: NodeDef, function_named: Callable[[str], Graph]) -> dict[str, Any]:
    """Lists become tuples, functions become graphs, and text becomes `str` (see `text_bytes`)."""
    decoders: dict[str, Callable[[Any], Any]] = {
        "text": _text,
        "strings": _text,
        "dtype": _dtype,
        "dtypes": _dtype,
        "shape": shape_from_proto,
        "shapes": shape_from_proto,
        "tensor": tensor_from_proto,
        "tensors": tensor_from_proto,
        "function": lambda reference: function_named(reference.name),
        "functions": lambda reference: function_named(reference.name),
    }

    def decode_field(field: str, value: Any) -> Any:
        return decoders[field](value) if field in decoders else value

    def decode(attribute: Attribute) -> Any:
        kind = attribute.WhichOneof("value")
        if kind == "list":
            return tuple(
                decode_field(field.name, item) for field, items in attribute.list.ListFields() for item in items
            )
        return kind and decode_field(kind, getattr(attribute, kind))

    return {name: decode(attribute) for name, attribute in node.attributes.items() if not name.startswith("_")}


def text_bytes(text: str) -> bytes:
    """The exact bytes of a text attribute, which need not be UTF-8."""
    return text.encode(errors="surrogateescape")


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _dtype(number: int) -> DType | None:
    """None for one that NumPy lacks, such as bfloat16; the resolver then refuses the op."""
    try:
        return dtype_from_number(number)
    except ValueError:
        return None
