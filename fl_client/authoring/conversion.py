"""From a TensorFlow graph to the two forms that a plan carries."""

import functools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tensorflow.lite.python import convert as lite_convert

from fl_client.authoring import converter_process
from fl_client.authoring.capturing import self_contained
from fl_client.authoring.custom_ops import OUTPUT_NAMES, real_node
from fl_client.authoring.front_end import Converted
from fl_client.common.errors import InvalidArgumentError
from fl_client.engines.tensorflow.graph_editing import node_lists, rename_references
from fl_client.proto import plan_pb2
from fl_client.runtime.readers.tflite import FLEX_PREFIX

_OFFSET = struct.Struct("<I")
_ALIGNMENT = 16
_OPERATOR_CODES_FIELD, _OPERATORS_FIELD = 6, 10
"""Their places in the vtables of a Model and of a SubGraph."""


def client_plan(graph: Any, phase: plan_pb2.ClientPhase) -> plan_pb2.ClientOnlyPlan:
    """A plan that holds `graph` both as a GraphDef and as a TFLite flatbuffer."""
    plan, fault = converted_plan(self_contained(graph), phase)
    if fault:
        raise InvalidArgumentError(f"TensorFlow cannot convert the graph to TFLite: {fault}")
    return plan


def converted_plan(graph_def: Any, phase: plan_pb2.ClientPhase) -> Converted:
    try:
        tflite, fault = _with_real_flex_ops(_convert(graph_def, phase.tensorflow_spec)), None
    except converter_process.ConverterError as error:
        tflite, fault = b"", first_error(error)
    put_real_nodes(graph_def)
    serialized = graph_def.SerializeToString(deterministic=True)
    return Converted(plan_pb2.ClientOnlyPlan(phase=phase, graph=serialized, tflite_graph=tflite), fault)


def first_error(error: Exception) -> str:
    """The first complaint in the converter's message, without the place in the graph."""
    found = re.search(r"error: (?:loc\(.*\): )?(.+)", str(error))
    return (found[1] if found else str(error).strip().partition("\n")[0])[:300].rstrip(".") or "it gave no reason"


def _convert(graph_def: Any, spec: plan_pb2.TensorflowSpec) -> bytes:
    # The public converter keeps no op without an output, and rewrites tensor lists. FCP's builder bypasses it too.
    feeds = [
        spec.dataset_token_tensor_name,
        *(tensor.name for tensor in spec.input_tensor_specs),
        *sorted(spec.constant_inputs),
    ]
    model_flags = lite_convert.build_model_flags()
    nodes = {node.name: node for node in graph_def.node}
    for name in (each.removesuffix(":0") for each in feeds if each):
        shape = [dimension.size for dimension in nodes[name].attr["shape"].shape.dim]
        model_flags.input_arrays.add(name=name, shape={"dims": shape})
    model_flags.output_arrays.extend(tensor.name.removesuffix(":0") for tensor in spec.output_tensor_specs)
    model_flags.control_output_arrays.extend(spec.target_node_names)
    flags = lite_convert.build_conversion_flags(
        target_ops={tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS},
        allow_custom_ops=True,
        allow_all_select_tf_ops=True,
        enable_tflite_resource_variables=True,
        lower_tensor_list_ops=False,
        enable_composite_direct_lowering=True,
        canonicalizing_inf_as_min_max_float=True,
    )
    return converter_process.convert(*(each.SerializeToString() for each in (model_flags, flags, graph_def)))


def put_real_nodes(graph_def: Any) -> None:
    """Replaces each PyFunc that stands in for one of FCP's ops."""
    for nodes, function in node_lists(graph_def):
        output_names = {}
        for node in nodes:
            if (real := real_node(node)) is not None:
                real.input[:] = node.input
                node.CopyFrom(real)
                output_names[node.name] = OUTPUT_NAMES.get(node.op, "output")
        if function is not None:
            rename_references(nodes, function, functools.partial(_real_output, output_names))


def _real_output(output_names: dict[str, str], reference: str) -> str:
    name, *rest = reference.split(":")
    return f"{name}:{output_names[name]}:0" if rest and name in output_names else reference


def _with_real_flex_ops(flatbuffer: bytes) -> bytes:
    """Replaces each PyFunc that stands in for one of FCP's ops.

    Packing a whole model again in Python takes longer than converting it. So the few new tables go at the end, and
    the offsets that led to the old ones are changed.
    """
    model, content = schema.Model.GetRootAs(flatbuffer), bytearray(flatbuffer)
    codes = [schema.OperatorCodeT.InitFromObj(model.OperatorCodes(i)) for i in range(model.OperatorCodesLength())]
    py_func_codes = [i for i, code in enumerate(codes) if code.customCode == f"{FLEX_PREFIX}PyFunc".encode()]
    py_funcs = {place: each for place, each in _operators(model) if each.OpcodeIndex() in py_func_codes}
    real_nodes = {place: node for place, each in py_funcs.items() if (node := _real_node_in(each)) is not None}
    if not real_nodes:
        return flatbuffer
    # A runtime resolves every code that a model lists, so a real op's takes the place of PyFunc's.
    free = py_func_codes if len(real_nodes) == len(py_funcs) else []
    indices = {}
    for op in dict.fromkeys(node.op for node in real_nodes.values()):
        indices[op] = free.pop() if free else len(codes)
        codes[indices[op] : indices[op] + 1] = [flex_operator_code(op)]
    for place, node in real_nodes.items():
        operator = schema.OperatorT.InitFromObj(py_funcs[place])
        operator.opcodeIndex, operator.customOptions = indices[node.op], flex_options(node)
        _point(content, place, _append(content, operator))
    holder = schema.Model()
    holder.Init(content, _append(content, schema.ModelT(operatorCodes=codes)))
    _point(content, _field(model, _OPERATOR_CODES_FIELD), holder._tab.Indirect(_field(holder, _OPERATOR_CODES_FIELD)))
    return bytes(content)


def _operators(model: Any) -> Iterator[tuple[int, Any]]:
    """Each operator, after the position of the offset that leads to it."""
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        first = subgraph._tab.Indirect(_field(subgraph, _OPERATORS_FIELD)) + _OFFSET.size
        for index in range(subgraph.OperatorsLength()):
            yield first + index * _OFFSET.size, subgraph.Operators(index)


def _real_node_in(py_func: Any) -> Any:
    node = flexbuffers.GetRoot(py_func.CustomOptionsAsNumpy().tobytes()).AsVector[1].AsStringBytes
    return real_node(tf.compat.v1.NodeDef.FromString(bytes(node)))


def _field(table: Any, slot: int) -> int:
    return int(table._tab.Pos + table._tab.Offset(slot))


def _append(content: bytearray, table: Any) -> int:
    """Adds a table with all that it refers to, and returns its position."""
    content += bytes(-len(content) % _ALIGNMENT)
    start, packed = len(content), pack(table)
    content += packed
    return start + int(_OFFSET.unpack_from(packed)[0])


def _point(content: bytearray, place: int, target: int) -> None:
    _OFFSET.pack_into(content, place, target - place)


def flex_operator_code(op: str) -> Any:
    custom = schema.BuiltinOperator.CUSTOM
    return schema.OperatorCodeT(
        deprecatedBuiltinCode=custom, builtinCode=custom, customCode=f"{FLEX_PREFIX}{op}".encode()
    )


def flex_options(node: Any) -> Sequence[int]:
    options = flexbuffers.Builder()
    with options.Vector():
        options.String(node.op)
        # The public String takes only text, but a Flex op wants its NodeDef under that type.
        options._WriteBlob(node.SerializeToString(deterministic=True), append_zero=True, type_=flexbuffers.Type.STRING)
    return list(options.Finish())


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
