"""Turns TensorFlow's errors into ours, without the example values that they often quote."""

import re
from typing import Any

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import describe, dtype_from_number
from fl_client.engines.interface import Environment
from fl_client.engines.tensorflow import size_guards
from fl_client.engines.tensorflow.numerics import MARK
from fl_client.runtime.failures import OUT_OF_MEMORY

_NODE = re.compile(r"\[\[\{\{node ([^}]+)\}\}\]\]")
_PREAMBLE = re.compile(r"\{\{function_node [^}]*\}\}|Error in user-defined function passed to .*? with iterator: \S+: ")
_NOT_FINITE = re.compile(rf"{MARK}(\S+) (\S+) ")
_SHAPE = r"\[[\d,]*\]"
_NAME = r"[\w./-]+"
# Messages that speak of shapes and of the plan's own names. They must open the message.
_SAFE = re.compile(
    "|".join(
        [
            rf"Incompatible shapes: {_SHAPE} vs\. {_SHAPE}",
            rf"Matrix size-incompatible: In\[0\]: {_SHAPE}, In\[1\]: {_SHAPE}",
            r"Input to reshape is a tensor with \d+ values, but the requested shape (has|requires a multiple of) \d+",
            r"Cannot batch tensors with different shapes",
            rf"Feature: {_NAME} \(data type: \w+\) is required but could not be found",
            rf"(Name: <unknown>, )?Key: {_NAME}(, Index: \d+)?\.\s+"
            r"(Can't parse serialized Example|Data types don't match|Number of \w+ values != expected)",
            r"Could not parse example input",
            r"StringToNumberOp could not correctly convert string",
            r"assertion failed",
            rf"Could not find variable {_NAME}",
            rf'Tensor name "{_NAME}" not found',
            r"Integer division by zero",
            r"GetNext\(\) failed because the iterator has not been initialized",
        ]
    )
)
_OUT_OF_RANGE = re.compile(
    r"(Received a label value|indices\S* =|segment_ids\S* =).*?(range of|is not in|out of range) (\[0, \d+\))"
)


def first_line(error: Exception) -> str:
    text = _PREAMBLE.sub("", _message(error)).strip()
    return text.partition("\n")[0]


def is_end_of_data(error: Any) -> bool:
    """Whether an iterator ran out. Other faults, such as a short read, are OUT_OF_RANGE too."""
    return "End of sequence" in _message(error)


def explain(error: Exception, graph: Any, environment: Environment) -> ComputationError:
    message = _message(error)
    if f"{size_guards.SENTINEL_INDEX} is not in [0, 1)" in message:
        name, reason = "", f"a tensor {environment.options.limits.exceeded('tensor_bytes')}"
    elif not_finite := _NOT_FINITE.match(first_line(error)):
        name, reason = not_finite[1], "it is the first op to produce NaN or infinity"
    else:
        name = named[1] if (named := _NODE.search(message)) else ""
        reason = _safe_reason(error) if environment.has_given_private_data() else first_line(error)
    operation = _find_operation(graph, name)
    if operation is None:
        return ComputationError(f"TensorFlow failed{f' in node {name!r}' if name else ''}: {reason.rstrip('.')}.")
    inputs = ", ".join(map(_declared_type, operation.inputs))
    return ComputationError(f"Node {operation.name!r} ({operation.type}) failed on ({inputs}): {reason.rstrip('.')}.")


def _message(error: Exception) -> str:
    """The kernel's own message, which Session.run wraps in pages of Python stack."""
    original = error.__context__ if isinstance(error.__context__, type(error)) else error
    return str(getattr(original, "message", original))


def _safe_reason(error: Exception) -> str:
    line = first_line(error)
    if type(error).__name__ == "ResourceExhaustedError":
        return OUT_OF_MEMORY
    if safe := _SAFE.match(line):
        return safe[0]
    if out_of_range := _OUT_OF_RANGE.match(line):
        return f"a label or index is outside the range {out_of_range[3]}"
    return f"{type(error).__name__}, whose text is withheld because it may quote examples"


def _find_operation(graph: Any, name: str) -> Any:
    """The operation that an error names. Inlining puts callers' names in front, so the longest matching end wins."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    def overlap(node: Any) -> int:
        return len(node.name) if f"/{name}".endswith(f"/{node.name}") else 0

    graph_def = graph.as_graph_def()
    candidates = [(node, None) for node in graph_def.node]
    candidates += [(node, function) for function in graph_def.library.function for node in function.node_def]
    node, function = max(candidates, key=lambda pair: overlap(pair[0]))
    if not overlap(node):
        return None
    try:
        with graph.as_default():
            return (graph if function is None else function_def_to_graph(function)).get_operation_by_name(node.name)
    except (ValueError, KeyError):
        return None


def _declared_type(tensor: Any) -> str:
    shape = None if tensor.shape.rank is None else [-1 if size is None else size for size in tensor.shape]
    try:
        return describe(dtype_from_number(tensor.dtype.base_dtype.as_datatype_enum), shape)
    except ValueError:
        return tensor.dtype.name
