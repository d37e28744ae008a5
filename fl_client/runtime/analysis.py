"""Finds out, without running a graph, which examples and tensors it reads and writes."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import attrs

from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, INT64, STRING, DType, Shape, Tensor, fits
from fl_client.datasets.features import FeatureSpec
from fl_client.datasets.provider import parse_selector
from fl_client.runtime.ir import BRANCH_OPS, CALL_OPS, WHILE_OPS, Graph, Node, Value
from fl_client.runtime.parsed_features import parsed_features

_PASSES_THROUGH = ("Identity", "IdentityN", "StopGradient", "EnsureShape")
SAVE_OPS = {"Save": 2, "SaveSlices": 3, "SaveV2": 3, "AppendSlices": 3}  # and the position of the first tensor
_TELLING = {
    *_PASSES_THROUGH,
    *SAVE_OPS,
    *("AssignVariableOp", "ExternalDataset", "MakeIterator", "RestoreV2", "VarHandleOp"),
}
_NO_URIS: frozenset[str] = frozenset()


@attrs.define(eq=False)
class CheckpointTensor:
    name: str
    dtype: DType | None
    shape: Shape | None = None
    """None where the graph does not say."""
    reshaped: bool = False
    """Whether `shape` is only what the graph reshapes the tensor to."""
    path_feed: str = ""
    """The input that names its file, if the graph always restores it from there."""

    def accepts(self, shape: Shape) -> bool:
        if self.reshaped and self.shape is not None and len(shape) != len(self.shape):
            return math.prod(shape) == math.prod(self.shape)
        return fits(shape, self.shape)


@attrs.define
class Analysis:
    collections: list[str | None] = attrs.Factory(list)
    """The URIs it reads; None stands for selectors that it computes while running."""
    features: list[FeatureSpec] = attrs.Factory(list)
    restored: list[CheckpointTensor] = attrs.Factory(list)
    saved: list[CheckpointTensor] = attrs.Factory(list)


@attrs.frozen
class _Facts:
    """What is known about a value."""

    constant: Tensor | None = None
    collections: frozenset[str] = frozenset()
    feed: str = ""
    restored: CheckpointTensor | None = None
    variable_shape: Shape | None = None


def analyse(main: Graph) -> Analysis:
    walker = _Walker()
    walker.walk(main, [_Facts(feed=value.name.removesuffix(":0")) for value in main.inputs], always=True)
    found = walker.found
    return attrs.evolve(
        found, collections=list(dict.fromkeys(found.collections)), features=list(dict.fromkeys(found.features))
    )


class _Walker:
    def __init__(self) -> None:
        self.found = Analysis()
        self._results: dict[tuple[Graph, frozenset[str]], list[_Facts]] = {}

    def walk(self, graph: Graph, arguments: Sequence[_Facts], *, always: bool) -> list[_Facts]:
        """`always` says that the graph runs in every run."""
        key = (graph, _collections(arguments))
        if key in self._results:
            return [_Facts(collections=facts.collections) for facts in self._results[key]]
        known = dict(zip(graph.inputs, arguments, strict=False))
        for value, facts in known.items():
            _expect_shape(facts, value.declared_shape)
        uses = collections.Counter(itertools.chain.from_iterable(node.inputs for node in graph.nodes))

        def about(value: Value) -> _Facts:
            return known.get(value) or _Facts(value.constant)

        for node in graph.nodes:
            if _only_carries_examples(node, known):  # nearly every node of a large graph
                known.update(dict.fromkeys(node.outputs, _carrying(_collections(map(known.get, node.inputs)))))
                continue
            inputs = list(map(about, node.inputs))
            outputs: Sequence[_Facts] = []
            # A malformed node is for the engine to report.
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, KernelError):
                if node.op == "MakeIterator":
                    known[node.inputs[1]] = _Facts(collections=inputs[0].collections)
                if node.op == "Reshape" and uses[node.inputs[0]] == 1:
                    _expect_reshape(*inputs)
                outputs = self._visit(node, inputs, always)
            known.update(dict.fromkeys(node.outputs, _carrying(_collections(inputs))))
            known.update(zip(node.outputs, outputs, strict=False))
        self._results[key] = list(map(about, graph.outputs))
        return self._results[key]

    def _visit(self, node: Node, inputs: list[_Facts], always: bool) -> Sequence[_Facts]:
        if node.op in _PASSES_THROUGH:
            _expect_shape(inputs[0], node.attributes.get("shape", node.outputs[0].declared_shape))
            return inputs
        if node.op == "Reshape" and inputs[0].constant is not None and inputs[1].constant is not None:
            return [_Facts(inputs[0].constant.reshape(inputs[1].constant.tolist()))]  # as a parser's defaults are
        if node.op == "ExternalDataset":
            uri = None if inputs[1].constant is None else parse_selector(inputs[1].constant.item()).collection_uri
            self.found.collections.append(uri)
            return [_Facts(collections=frozenset([] if uri is None else [uri]))]
        if node.op == "RestoreV2":
            return self._restore(node, inputs, always)
        if node.op == "VarHandleOp":
            return [_Facts(variable_shape=node.attributes.get("shape"))]
        if node.op == "AssignVariableOp":
            _expect_shape(inputs[1], inputs[0].variable_shape)
        if node.op in SAVE_OPS:
            self._save(node, inputs)
        for feature in parsed_features(node, [facts.constant for facts in inputs]):
            if feature.dtype in (FLOAT32, INT64, STRING):  # an example holds no other, and the kernel will say so
                self.found.features.append(attrs.evolve(feature, collections=inputs[0].collections))
        returned: list[_Facts] = []
        for callee in node.callees():
            results = self.walk(callee, _arguments(node, callee, inputs), always=always and node.op in CALL_OPS)
            if node.op in CALL_OPS:
                return results
            returned += results
        return [_Facts(collections=_collections([*inputs, *returned]))] * len(node.outputs)

    def _restore(self, node: Node, inputs: list[_Facts], always: bool) -> list[_Facts]:
        path, names, slices = inputs
        results = []
        for position, (name, dtype) in enumerate(zip(_texts(names), node.attributes["dtypes"], strict=True)):
            tensor = CheckpointTensor(name, dtype, path_feed=path.feed if always else "")
            self.found.restored.append(tensor)
            is_whole = slices.constant is not None and not any(_texts(slices))
            results.append(_Facts(restored=tensor if is_whole else None))
            if position < len(node.outputs):
                _expect_shape(results[-1], node.outputs[position].declared_shape)
        return results

    def _save(self, node: Node, inputs: list[_Facts]) -> None:
        for name, value in zip(_texts(inputs[1]), node.inputs[SAVE_OPS[node.op] :], strict=True):
            self.found.saved.append(CheckpointTensor(name, value.dtype, value.shape or value.declared_shape))


def _arguments(node: Node, callee: Graph, inputs: list[_Facts]) -> list[_Facts]:
    if node.op in CALL_OPS:
        return inputs
    if node.op in BRANCH_OPS:
        return [attrs.evolve(facts, restored=None) for facts in inputs[1:]]  # the branch may not be taken
    if node.op in WHILE_OPS:
        return list(map(_as_loop_state, inputs))
    # A dataset's function takes its state, then the element, then what it captured.
    state_end = 1 + len(node.attributes.get("Tstate", ()))
    state, captured = inputs[1:state_end], inputs[state_end : state_end + len(node.attributes.get("Targuments", ()))]
    element = [_Facts(collections=inputs[0].collections)] * (len(callee.inputs) - len(state) - len(captured))
    return [*map(_as_loop_state, state), *element, *captured]


def _as_loop_state(facts: _Facts) -> _Facts:
    """Only an empty tensor or a string, such as a parser's defaults and keys, is taken to stay as it is."""
    stays = facts.constant is not None and (not facts.constant.size or facts.constant.dtype.hasobject)
    return facts if stays else attrs.evolve(facts, constant=None)


def _only_carries_examples(node: Node, known: Mapping[Value, _Facts]) -> bool:
    """Whether all there is to say of the node's outputs is from which collections they come."""
    if node.op == "Reshape" and node.inputs:
        facts = known.get(node.inputs[0], node.inputs[0])
        return facts.constant is None and not (isinstance(facts, _Facts) and facts.restored)
    return not (node.op in _TELLING or node.op.startswith("Parse") or (node.attributes and any(node.callees())))


@functools.lru_cache(64)
def _carrying(uris: frozenset[str]) -> _Facts:
    return _Facts(collections=uris)


def _collections(facts: Iterable[_Facts | None]) -> frozenset[str]:
    uris = _NO_URIS
    for item in facts:
        if item is not None and not item.collections <= uris:
            uris = uris | item.collections if uris else item.collections
    return uris


def _texts(facts: _Facts) -> list[str]:
    return [] if facts.constant is None else [text.decode(errors="replace") for text in facts.constant.ravel().tolist()]


def _expect_shape(facts: _Facts, shape: Shape | None) -> None:
    if facts.restored is not None and facts.restored.shape is None:
        facts.restored.shape = shape


def _expect_reshape(tensor: _Facts, shape: _Facts) -> None:
    if tensor.restored and tensor.restored.shape is None and shape.constant is not None and (shape.constant >= 0).all():
        tensor.restored.shape, tensor.restored.reshaped = tuple(shape.constant.tolist()), True
