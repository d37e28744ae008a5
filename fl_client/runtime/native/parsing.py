"""Parses fixed-length features in C."""

import math
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import FLOAT32, INT64, STRING, DType, Shape, Tensor, strings
from fl_client.runtime import native
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels.parsing import parse_fixed_length
from fl_client.runtime.kernels.registry import computes

_FIRST_DEFAULT = 5
_KEYS = 3


@attrs.frozen(eq=False)
class _Request:
    features: tuple[tuple[bytes, str, int, bytes], ...]
    results: tuple[tuple[Shape, DType], ...]
    has_strings: bool
    node: Node


def parse_in_c(graph: Graph) -> Graph:
    return graph.with_nodes([_replacement(node) or node for node in graph.nodes])


def _replacement(node: Node) -> Node | None:
    if node.op != "_ParseFixedLength" or any(value.constant is None for value in node.inputs[1:]):
        return None
    keys, shapes = node.inputs[_KEYS].constant.ravel().tolist(), node.attributes["dense_shapes"]
    features, results = [], []
    for key, shape, default, output in zip(keys, shapes, node.inputs[_FIRST_DEFAULT:], node.outputs, strict=False):
        if output.shape is None or 0 in shape or output.dtype not in (FLOAT32, INT64, STRING):
            return None
        fallback = b"" if output.dtype == STRING else default.constant.tobytes()
        features.append((key, output.dtype.kind, math.prod(shape), fallback))
        results.append((output.shape, output.dtype))
    if not keys or len(set(keys)) != len(keys):
        return None
    request = _Request(tuple(features), tuple(results), any(dtype == STRING for _, dtype in results), node)
    return attrs.evolve(node, op="_ParseInC", inputs=node.inputs[:1], attributes={"request": request})


@computes("_ParseInC", takes=["request"], returns_many=True)
def parse(serialized: Tensor, *, request: _Request) -> list[Any]:
    outputs = [
        [b""] * math.prod(shape) if dtype.hasobject else np.empty(shape, dtype) for shape, dtype in request.results
    ]
    if not native.module.parse_examples(tuple(serialized.ravel().tolist()), request.features, tuple(outputs)):
        return parse_fixed_length(
            serialized, *(value.constant for value in request.node.inputs[1:]), **request.node.attributes
        )
    if not request.has_strings:
        return outputs
    return [
        strings(each, shape) if isinstance(each, list) else each
        for each, (shape, _) in zip(outputs, request.results, strict=True)
    ]
