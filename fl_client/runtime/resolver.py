"""Finds a kernel for every op before anything runs."""

import enum
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from fl_client.common import extras
from fl_client.common.errors import ComputationError
from fl_client.common.tensors import STRING
from fl_client.runtime import adapters, tensorflow_fallback
from fl_client.runtime.allowed_ops import is_allowed
from fl_client.runtime.ir import Graph, Node
from fl_client.runtime.kernels import KERNELS, Kernel, decoding, find_kernel, pretrained
from fl_client.runtime.litert_fallback import LiteRtOp


class Support(enum.Enum):
    """Where an op's kernel comes from, in order of preference."""

    NATIVE = "fl-client"
    PILLOW = "Pillow"
    TOKENIZERS = "tokenizers"
    LITERT = "LiteRT"
    TENSORFLOW = "TensorFlow"
    NEEDS_IMAGES = "needs the images extra"
    NEEDS_TEXT = "needs the text extra"
    NEEDS_EXTRA = "needs the tensorflow extra"
    MISSING = "missing"
    FORBIDDEN = "not on the allow-list"

    @property
    def can_run(self) -> bool:
        return self in (Support.NATIVE, Support.PILLOW, Support.TOKENIZERS, Support.LITERT, Support.TENSORFLOW)


_EXTRAS = {Support.NEEDS_IMAGES: "images", Support.NEEDS_TEXT: "text", Support.NEEDS_EXTRA: "tensorflow"}


def install_command(supports: Iterable[Support]) -> str | None:
    """The command that installs the extras that these lack, if they lack any."""
    lacking = sorted({_EXTRAS[support] for support in supports if support in _EXTRAS})
    return extras.install_command(",".join(lacking)) if lacking else None


def support_for_own(op: str) -> Support:
    """For an op that only fl-client has, on either engine."""
    if op == pretrained.TOKENIZE_TEXT:
        return Support.TOKENIZERS if extras.is_installed("tokenizers") else Support.NEEDS_TEXT
    return Support.PILLOW if extras.is_installed("PIL") else Support.NEEDS_IMAGES


def support_for(node: Node) -> Support:
    if isinstance(op := node.attributes.get("op"), LiteRtOp):
        return Support.LITERT if op.is_runnable() else Support.MISSING
    if node.op in pretrained.OPS:
        return support_for_own(node.op)
    names_a_primitive = node.op.startswith("_") and "node_def" in node.attributes
    if node.op in decoding.OPS:
        if extras.is_installed("PIL") and not _has_foreign_dtype(node):
            return Support.PILLOW
        if not extras.is_installed("tensorflow"):
            return Support.NEEDS_IMAGES
    elif not names_a_primitive and find_kernel(node.op, adapters.channels_last_attributes(node)):
        return Support.MISSING if _has_foreign_dtype(node) else Support.NATIVE
    if not is_allowed(node.op):
        return Support.FORBIDDEN
    if not tensorflow_fallback.could_run(node):
        return Support.MISSING
    if not extras.is_installed("tensorflow"):
        return Support.NEEDS_EXTRA
    return Support.TENSORFLOW if tensorflow_fallback.is_pure(node) and not _has_foreign_dtype(node) else Support.MISSING


def _has_foreign_dtype(node: Node) -> bool:
    """Whether one of TensorFlow's ops gives a dtype that we lack, such as int4."""
    return "node_def" in node.attributes and any(value.dtype is None for value in node.outputs)


def survey(main: Graph) -> dict[str, Support]:
    """For each op, by the plan's name for it, the support of its least supported node."""
    return _worst_by_op((node, support_for(node)) for node in main.all_nodes())


def resolve(main: Graph) -> Graph:
    """A graph in which each node names a kernel and has just the attributes that it takes."""
    supports = {node: support_for(node) for node in main.all_nodes()}
    _refuse_unsupported(_worst_by_op(pair for pair in supports.items() if pair[1] is not Support.NATIVE))
    return _Resolver(supports).graph(main)


def _worst_by_op(supports: Iterable[tuple[Node, Support]]) -> dict[str, Support]:
    ranked = sorted(supports, key=lambda pair: (pair[0].origin.op, list(Support).index(pair[1])))
    return {node.origin.op: support for node, support in ranked}


def _refuse_unsupported(supports: dict[str, Support]) -> None:
    if unsupported := [op for op, support in supports.items() if not support.can_run]:
        fix = "Rebuild the plan without them, or run its GraphDef with the tensorflow engine: `engine='tensorflow'`."
        if with_extra := [op for op in unsupported if supports[op] in _EXTRAS]:
            lacking = sorted({_EXTRAS[supports[op]] for op in with_extra})
            supplier = "TensorFlow may supply" if "tensorflow" in lacking else f"The {' or '.join(lacking)} extra has"
            fix = f"{supplier} {', '.join(with_extra)}: {install_command(supports.values())}"
        if forbidden := [op for op in unsupported if supports[op] is Support.FORBIDDEN]:
            removal = f"Rebuild the plan without those that are not on the allow-list: {', '.join(forbidden)}."
            fix = f"{removal} {fix}" if with_extra else removal
        raise ComputationError(f"The plan uses ops that cannot run here: {', '.join(unsupported)}. {fix}")


class _Resolver:
    def __init__(self, supports: dict[Node, Support]) -> None:
        self._supports = supports
        self._graphs: dict[Graph, Graph] = {}

    def graph(self, graph: Graph) -> Graph:
        if graph not in self._graphs:
            self._graphs[graph] = graph.with_nodes([each for node in graph.nodes for each in self._nodes(node)])
        return self._graphs[graph]

    def _nodes(self, node: Node) -> list[Node]:
        if self._supports[node] is Support.TENSORFLOW:
            return [attrs.evolve(node, op="_TensorFlow", attributes={"op": _tensorflow_op(node)})]
        return [each for part in adapters.with_channels_last(node) for each in adapters.in_float32(self._node(part))]

    def _node(self, node: Node) -> Node:
        kernel = find_kernel(node.op, node.attributes)
        assert kernel is not None
        # A ufunc would take one input too many as the place for its result.
        if isinstance(kernel.function, np.ufunc) and len(node.inputs) != kernel.function.nin:
            raise ComputationError(
                f"Node {node.origin.name!r} ({node.origin.op}) must have {kernel.function.nin} inputs."
            )
        if not kernel.attribute_names:
            return Node(kernel.name, node.inputs, node.outputs, {}, node.origin)
        offered = {**_facts_about(node, kernel), **node.attributes}
        attributes = {name: offered[name] for name in kernel.attribute_names if name in offered}
        resolved = Node(kernel.name, node.inputs, node.outputs, attributes, node.origin)
        return _donate_loop_state(resolved.with_callees(self.graph)) if any(resolved.callees()) else resolved


def _tensorflow_op(node: Node) -> tensorflow_fallback.TensorFlowOp:
    dtypes = [value.dtype for value in node.inputs if value.dtype is not None]
    try:
        return tensorflow_fallback.TensorFlowOp(node.attributes["node_def"], dtypes, len(node.outputs))
    except ValueError as error:
        raise ComputationError(f"Node {node.origin.name!r} ({node.origin.op}) is malformed: {error}") from error


def _facts_about(node: Node, kernel: Kernel) -> dict[str, Any]:
    """What a kernel can ask for beside the op's attributes, unless the reader has supplied it."""
    facts: dict[str, Any] = {"site": node, "origin": node.origin}
    if "constant_text" in kernel.attribute_names:
        texts = (value.constant for value in node.inputs if value.constant is not None and value.dtype == STRING)
        facts["constant_text"] = " ".join(item.decode(errors="replace") for text in texts for item in text.flat)
    return facts


def _donate_loop_state(node: Node) -> Node:
    """Lets a loop's body overwrite the state that it replaces."""
    body_name = KERNELS[node.op].loop_body
    if body_name is None or body_name not in node.attributes:
        return node
    body: Graph = node.attributes[body_name]
    carried = frozenset(
        position for position, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=False)) if old is not new
    )
    body = attrs.evolve(body, donated=carried, exclusive=carried)
    return attrs.evolve(node, attributes={**node.attributes, body_name: body, "donated": carried})
