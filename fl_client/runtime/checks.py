"""What every call of a kernel must satisfy, so that a wrong result goes no further than its node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import ComputationError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, STRING, DType, dtype_name
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.registry import EVERY_INPUT

_SAME_DTYPE = {
    *(name for name, kernel in KERNELS.items() if kernel.overwrites is EVERY_INPUT),
    *("Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "MatMul", "_FullyConnected", "_Prelu"),
    *("MatrixSetDiag", "Select", "SelectV2"),
}
"""Ops whose last two inputs NumPy would promote, taking int8 weights that have lost their scale for plain integers."""


def check_argument_count(graph: Graph, arguments: Sequence[Any]) -> None:
    if len(arguments) != len(graph.inputs):
        raise ComputationError(f"Function {graph.name!r} takes {len(graph.inputs)} inputs but gets {len(arguments)}.")


def check_call(node: Node, arguments: Sequence[Any], results: Sequence[Any], limits: Limits) -> None:
    if node.op in _SAME_DTYPE and len(arguments) > 1 and arguments[-2].dtype != arguments[-1].dtype:
        raise KernelError("its operands must have the same dtype")
    if len(results) != len(node.outputs):
        raise KernelError(f"it gives {len(results)} outputs where the plan expects {len(node.outputs)}")
    for result, value in zip(results, node.outputs, strict=True):
        if result.dtype is not value.dtype:
            check_dtype(result.dtype, value.dtype)
        # A view allocates nothing, but takes for ever to read.
        if result.size * result.dtype.itemsize > limits.tensor_bytes:
            raise KernelError(f"a tensor {limits.exceeded('tensor_bytes')}")


def check_dtype(dtype: DType, declared: DType | None) -> None:
    if not is_declared_as(dtype, declared):
        raise KernelError(
            f"it gives {dtype_name(dtype)} where the plan declares {dtype_name(declared)}. "
            "Rebuild the plan with other dtypes for this op"
        )


def is_declared_as(dtype: DType | None, declared: DType | None) -> bool:
    """Whether the two agree, as far as they are known. An array of variants holds objects, as one of strings does."""
    return dtype is None or declared is None or dtype == declared or (dtype == STRING and declared == HANDLE)


def check_numerics(arguments: Sequence[Any], results: Sequence[Any]) -> None:
    if _is_finite(arguments) and not _is_finite(results):
        raise KernelError("it is the first op to produce NaN or infinity")


def _is_finite(values: Sequence[Any]) -> bool:
    return all(np.isfinite(value).all() for value in values if value.dtype.kind in "fc")
