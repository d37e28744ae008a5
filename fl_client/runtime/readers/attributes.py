"""Turns a NodeDef's attributes into Python values, each of the kind that its op declares."""

from collections.abc import Callable
from typing import Any

from fl_client.common import extras
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Shape, Tensor, dtype_from_number, shape_from_proto, tensor_from_proto
from fl_client.proto import tensor_pb2
from fl_client.proto.graph_pb2 import Attribute, NodeDef
from fl_client.runtime.ir import Graph
from fl_client.runtime.readers.signatures import REQUIRED, AttributeSpec, OutputGroup, Signature, signature_of

_FIELDS = {
    "bool": "flag",
    "int": "integer",
    "float": "real",
    "texts": "strings",
    **{kind: kind for kind in ("text", "dtype", "shape", "tensor", "function")},
    **{kind: kind for kind in ("bools", "ints", "floats", "dtypes", "shapes", "tensors", "functions")},
}
"""For each kind, the field of `Attribute` or of its list."""
_TENSORFLOW_KINDS = {"string": "text", "type": "dtype", "func": "function"}


def decode_attributes(
    node: NodeDef, function_named: Callable[[str], Graph], limits: Limits, signature: Signature | None = None
) -> dict[str, Any]:
    """The attributes in the op's signature, with its defaults. Raises ValueError if one is absent or of another kind.

    Lists become tuples, functions become graphs, and text becomes `str` (see `ir.text_bytes`). Of an op without a
    signature only the functions are kept, so that their ops are seen.
    """
    signature = signature or signature_of(node.op)
    decoded = {}
    for name, spec in (signature.attributes if signature else _function_specs(node)).items():
        try:
            if name in node.attributes:
                decoded[name] = _decode(node.attributes[name], spec.kind, function_named, limits)
            elif spec.default is REQUIRED:
                raise _AttributeError("is missing")
            else:
                decoded[name] = spec.default
        except _AttributeError as error:
            raise ValueError(f"attribute {name!r} of node {node.name!r} ({node.op}) {error}") from None
    return decoded


def registered_signature(op: str) -> Signature | None:
    """The op's signature in the installed TensorFlow, if that knows the op."""
    definition = extras.tensorflow_op_definition(op)
    if definition is None:
        return None
    specs = {}
    for attribute in definition.attr:
        item = attribute.type.removeprefix("list(").removesuffix(")")
        kind = _TENSORFLOW_KINDS.get(item, item) + ("" if item == attribute.type else "s")
        default = REQUIRED
        if attribute.HasField("default_value"):
            stored = Attribute.FromString(attribute.default_value.SerializeToString())
            default = _decode(stored, kind, lambda name: Graph(name, (), (), ()), Limits())
        specs[attribute.name] = AttributeSpec(kind, default)
    groups = tuple(
        OutputGroup(
            output.name if len(definition.output_arg) > 1 else "",
            output.type_attr or output.type_list_attr or dtype_or_none(output.type),
            output.number_attr,
        )
        for output in definition.output_arg
    )
    return Signature(groups, specs)


def dtype_or_none(number: int) -> DType | None:
    """The dtype, or None for one that we lack, such as int4; the resolver then refuses the op."""
    try:
        return dtype_from_number(number)
    except ValueError:
        return None


class _AttributeError(Exception):
    """What is wrong with an attribute, as the end of a sentence."""


def _function_specs(node: NodeDef) -> dict[str, AttributeSpec]:
    return {
        name: AttributeSpec("function" if attribute.function.name else "functions")
        for name, attribute in sorted(node.attributes.items())
        if (attribute.function.name or attribute.list.functions) and not name.startswith("_")
    }


def _decode(attribute: Attribute, kind: str, function_named: Callable[[str], Graph], limits: Limits) -> Any:
    field, held = _FIELDS[kind], attribute.WhichOneof("value")
    if not kind.endswith("s"):
        if held != field:
            raise _AttributeError(f"must be of type {kind}")
        return _decode_item(getattr(attribute, field), kind, function_named, limits)
    # Old graphs leave an empty list unset.
    if held not in ("list", None) or any(other.name != field for other, _ in attribute.list.ListFields()):
        raise _AttributeError(f"must be a list of {kind}")
    return tuple(_decode_item(item, kind[:-1], function_named, limits) for item in getattr(attribute.list, field))


def _decode_item(item: Any, kind: str, function_named: Callable[[str], Graph], limits: Limits) -> Any:
    match kind:
        case "text":
            return item.decode(errors="surrogateescape")
        case "dtype":
            return dtype_or_none(item)
        case "shape":
            return _shape(item)
        case "tensor":
            return _tensor(item, limits)
        case "function":
            return function_named(item.name)
    return item


def _shape(proto: tensor_pb2.Shape) -> Shape | None:
    shape = shape_from_proto(proto)
    if shape and min(shape) < -1:
        raise _AttributeError("has a dimension of negative size")
    return shape


def _tensor(proto: tensor_pb2.Tensor, limits: Limits) -> Tensor | None:
    return None if dtype_or_none(proto.dtype) is None else tensor_from_proto(proto, limits)
