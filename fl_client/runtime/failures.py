"""The one place where a kernel's exception becomes an error that names its node."""

import errno
import math
import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from fl_client.common.errors import ComputationError, EndOfDataError, FlClientError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import describe
from fl_client.runtime.ir import Node

OUT_OF_MEMORY = "there is not enough memory, or an isolated run has reached the limit memory_bytes"
_MAX_LISTED_INPUTS = 12
# NumPy quotes values in some messages ("index 7 is out of bounds"). Those about shapes are safe.
_ABOUT_SHAPES = re.compile(r"broadcast|reshape|mismatch|dimension|same shape|axes don't|not aligned|zero-size")


class OutOfRangeError(ComputationError):
    """A graph read past the end of an iterator: TensorFlow's OUT_OF_RANGE, with which a GraphDef may end its run."""


def explain(error: Exception, node: Node, arguments: Sequence[Any], limits: Limits | None = None) -> FlClientError:
    """The error to raise `from None`: the original may hold values from examples."""
    if isinstance(error, FlClientError) and not isinstance(error, KernelError):
        return error  # already explained further down, or not the node's doing
    inputs = [describe(getattr(value, "dtype", None), getattr(value, "shape", None)) for value in arguments]
    if len(inputs) > _MAX_LISTED_INPUTS:
        inputs[_MAX_LISTED_INPUTS:] = [f"and {len(inputs) - _MAX_LISTED_INPUTS} more"]
    kind = OutOfRangeError if isinstance(error, EndOfDataError) else ComputationError
    reason = _safe_reason(error, limits)
    return kind(f"Node {node.origin.name!r} ({node.origin.op}) failed on ({', '.join(inputs)}): {reason}.")


def _safe_reason(error: Exception, limits: Limits | None) -> str:
    if isinstance(error, KernelError):
        return str(error).rstrip(".")
    if isinstance(error, DecodeError):
        return "an input is not the serialized message, such as a tf.Example, that the op parses"
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        shape, dtype = getattr(error, "shape", ()), getattr(error, "dtype", None)  # NumPy's has them
        if limits and dtype is not None and math.prod(shape) * dtype.itemsize > limits.tensor_bytes:
            return f"a tensor {limits.exceeded('tensor_bytes')}"
        return OUT_OF_MEMORY
    if isinstance(error, RecursionError):
        return "its datasets or lists nest too deep"
    if isinstance(error, ValueError) and _ABOUT_SHAPES.search(text := str(error)) and "b'" not in text:
        return text.strip().rstrip(".")
    if isinstance(error, IndexError):
        return "an index is out of range"
    return f"the op cannot take these inputs and attributes ({type(error).__name__})"
