"""From a TensorFlow graph to the two forms that a plan carries."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tensorflow.lite.python import convert as lite_convert

from fl_client.authoring import converter_process
from fl_client.authoring.capturing import self_contained
from fl_client.authoring.custom_ops import OUTPUT_NAMES, real_node
from fl_client.common.errors import InvalidArgumentError
from fl_client.engines.tensorflow.graph_editing import node_lists, rename_references
from fl_client.proto import plan_pb2
from fl_client.runtime.readers.tflite import FLEX_PREFIX


def client_plan(graph: Any, phase: plan_pb2.ClientPhase) -> plan_pb2.ClientOnlyPlan:
    """A plan that holds `graph` both as a GraphDef and as a TFLite flatbuffer."""
    plan, fault = converted_plan(graph, phase)
    if fault:
        raise InvalidArgumentError(f"TensorFlow cannot convert the graph to TFLite: {fault}")
    return plan


class Converted(NamedTuple):
    plan: plan_pb2.ClientOnlyPlan
    fault: str | None
    """What the converter said, if it failed. The plan then has its GraphDef alone."""


def converted_plan(graph: Any, phase: plan_pb2.ClientPhase) -> Converted:
    graph_def = self_contained(graph)
    try:
        tflite, fault = _with_real_flex_ops(_convert(graph, graph_def, phase.tensorflow_spec)), None
    except converter_process.ConverterError as error:
        tflite, fault = b"", first_error(error)
    put_real_nodes(graph_def)
    serialized = graph_def.SerializeToString(deterministic=True)
    return Converted(plan_pb2.ClientOnlyPlan(phase=phase, graph=serialized, tflite_graph=tflite), fault)


def first_error(error: Exception) -> str:
    """The first complaint in the converter's message, without the place in the graph."""
    found = re.search(r"error: (?:loc\(.*\): )?(.+)", str(error))
    return (found[1] if found else str(error).strip().partition("\n")[0])[:300].rstrip(".") or "it gave no reason"


def _convert(graph: Any, graph_def: Any, spec: plan_pb2.TensorflowSpec) -> bytes:
    # The public converter keeps no op without an output, and rewrites tensor lists. FCP's builder bypasses it too.
    feeds = [
        spec.dataset_token_tensor_name,
        *(tensor.name for tensor in spec.input_tensor_specs),
        *sorted(spec.constant_inputs),
    ]
    model_flags = lite_convert.build_model_flags()
    for name in filter(None, feeds):
        shape = graph.get_tensor_by_name(name).shape.as_list()
        model_flags.input_arrays.add(name=name.removesuffix(":0"), shape={"dims": shape})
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
                output_names[node.name] = OUTPUT_NAMES.get(node.op, "")
        if function is not None:
            rename_references(nodes, function, functools.partial(_real_output, output_names))


def _real_output(output_names: dict[str, str], reference: str) -> str:
    name, *rest = reference.split(":")
    return f"{name}:{output_names[name]}:0" if rest and name in output_names else reference


def _with_real_flex_ops(flatbuffer: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(bytearray(flatbuffer), 0)
    codes = model.operatorCodes
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators or ()]
    real_codes: dict[str, int] = {}
    for operator in operators:
        if codes[operator.opcodeIndex].customCode != f"{FLEX_PREFIX}PyFunc".encode():
            continue
        py_func = flexbuffers.GetRoot(bytes(operator.customOptions)).AsVector[1].AsStringBytes
        if (real := real_node(tf.compat.v1.NodeDef.FromString(bytes(py_func)))) is not None:
            if real.op not in real_codes:
                real_codes[real.op] = len(codes)
                codes.append(flex_operator_code(real.op))
            operator.opcodeIndex, operator.customOptions = real_codes[real.op], flex_options(real)
    # A runtime resolves every code that a model lists, so PyFunc's must go.
    used = sorted({operator.opcodeIndex for operator in operators})
    model.operatorCodes = [codes[index] for index in used]
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)
    return pack(model)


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
