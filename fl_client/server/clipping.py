"""Finds the clipping in a client graph, so that the server can hold updates to it.

No field of a plan states the norm. But a graph that clips saves `x * scale` for several tensors `x`, with one of two
formulas for the scale, in which `norm` is their joint L2 norm and `bound` a constant or a scalar of the checkpoint:

    bound / max(norm, bound)                 as build-plan writes it
    bound * min(1 / norm, 1 / bound)         as tf.clip_by_global_norm does, and so TensorFlow Federated
"""

import collections
from collections.abc import Mapping

import attrs

from fl_client.common.tensors import Tensor
from fl_client.runtime.analysis import SAVE_OPS
from fl_client.runtime.ir import Graph, Value

ADD, _DIVIDE = ("Add", "AddV2"), ("Div", "RealDiv")


@attrs.frozen
class Clipping:
    names: tuple[str, ...]
    """The update's tensors that are clipped together."""
    bound: float | str
    """The norm, or the name of the checkpoint's tensor that holds it."""

    def norm(self, checkpoint: Mapping[str, Tensor]) -> float:
        return float(checkpoint[self.bound].item()) if isinstance(self.bound, str) else self.bound


def find_clipping(graph: Graph) -> list[Clipping]:
    patterns, groups = Patterns(graph), collections.defaultdict(list)
    for node in graph.nodes:
        if node.op in SAVE_OPS and (names := node.inputs[1].constant) is not None:
            for name, saved in zip(names.flat, node.inputs[SAVE_OPS[node.op] :], strict=False):
                for tensor, scale in patterns.either_way(saved, "Mul"):
                    if (clip := patterns.clip(scale)) and patterns.source(tensor) in patterns.normed(clip.norm):
                        groups[clip].append(name.decode())
    return [Clipping(tuple(names), clip.bound) for clip, names in groups.items()]


@attrs.frozen
class _Clip:
    norm: Value
    bound: float | str


class Patterns:
    """Reads formulas off a graph."""

    def __init__(self, graph: Graph) -> None:
        self._producers = {value: node for node in graph.nodes for value in node.outputs}

    def source(self, value: Value) -> Value:
        """The value, before any ops that hand it on."""
        while (node := self._producers.get(value)) and node.op in ("Identity", "Cast", "Reshape"):
            value = node.inputs[0]
        return value

    def operands(self, value: Value, *ops: str) -> list[Value]:
        """Empty unless one of `ops` computes the value."""
        node = self._producers.get(self.source(value))
        return list(map(self.source, node.inputs)) if node and node.op in ops else []

    def either_way(self, value: Value, *ops: str) -> list[tuple[Value, Value]]:
        """Both orders of the operands of a commutative op."""
        pair = self.operands(value, *ops)
        return [(pair[0], pair[1]), (pair[1], pair[0])] if len(pair) == 2 else []

    def scalar(self, value: Value) -> float | str | None:
        """A constant's value, or the name under which a value is restored."""
        if value.constant is not None:
            return (
                float(value.constant.item()) if value.constant.size == 1 and value.constant.dtype.kind == "f" else None
            )
        node = self._producers.get(value)
        if node and node.op == "RestoreV2" and (names := node.inputs[1].constant) is not None:
            return names.flat[node.outputs.index(value)].decode()
        return None

    def clip(self, scale: Value) -> _Clip | None:
        for term, other in self.either_way(scale, *ADD):
            if len(set(self.operands(other, "Sub"))) == 1:  # TensorFlow adds norm - norm, to pass on a NaN
                return self.clip(term)
        if (quotient := self.operands(scale, *_DIVIDE)) and (bound := self.scalar(quotient[0])):
            for norm, other in self.either_way(quotient[1], "Maximum"):
                if self.scalar(other) == bound:
                    return _Clip(norm, bound)
        for factor, minimum in self.either_way(scale, "Mul"):
            for inverse, _ in self.either_way(minimum, "Minimum"):
                one, norm = self.operands(inverse, *_DIVIDE) or (minimum, minimum)
                if (bound := self.scalar(factor)) and self.scalar(one) == 1 and self.normed(norm):
                    return _Clip(norm, bound)
        return None

    def normed(self, norm: Value) -> list[Value]:
        """The tensors of which `norm` is the joint L2 norm, if that is what it is."""
        tensors, pending = [], [(term, 1.0) for term in self.operands(norm, "Sqrt")]
        for value, factor in pending:
            doubled = [term for term, two in self.either_way(value, "Mul") if self.scalar(two) == 2]
            if terms := self.operands(value, *ADD, "AddN", "Pack") or self.operands(value, "Sum")[:1] or doubled:
                pending += [(term, 2 * factor if doubled else factor) for term in terms]
            elif squared := self.operands(value, {1.0: "Square", 2.0: "L2Loss"}.get(factor, "")):
                tensors += squared
            else:
                return []
            if len(pending) > 2 * len(self._producers):  # a graph that reuses its sums could take for ever
                return []
        return tensors
