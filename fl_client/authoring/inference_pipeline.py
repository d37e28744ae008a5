"""Turns the pipeline of datasets that a plan trains on into one that takes each example once, in order, unlabelled."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from fl_client.authoring.graphs.attributes import encode
from fl_client.authoring.graphs.pruning import (
    Narrowed,
    Pruner,
    constant_value,
    data_inputs,
    edited,
    keep_entries,
)
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto.graph_pb2 import GraphDef, NodeDef
from fl_client.runtime.kernels import is_pure_op
from fl_client.runtime.readers.node_list import Endpoint

_LEFT_OUT = (
    *("ShuffleDataset", "ShuffleAndRepeatDataset", "RepeatDataset", "TakeDataset", "TakeWhileDataset", "SkipDataset"),
    *("ShardDataset", "FilterDataset", "SamplingDataset", "IgnoreErrorsDataset", "CacheDataset", "PrefetchDataset"),
    *("OptionsDataset", "AssertCardinalityDataset", "Identity"),
)
"""The beginnings of the names of ops that choose or order elements, and change none."""
_MAPS = ("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
_BATCHES = ("BatchDatasetV2", "ParallelBatchDataset", "PaddedBatchDatasetV2")
_RANDOM = ("Random", "TruncatedNormal", "Multinomial", "SampleDistortedBoundingBox")
_ELEMENT = "output_types output_shapes Toutput_types"


class InferencePruner(Pruner):
    """For a graph that reads the single element of the dataset `predictions`, a map of batches from `source`."""

    def __init__(self, graph_def: GraphDef, source: str, predictions: str) -> None:
        super().__init__(graph_def)
        self._source, self._predictions = Endpoint.parse(source).node, Endpoint.parse(predictions).node
        self._nodes = {node.name: node for node in graph_def.nodes}
        self._made: dict[str, NodeDef] = {}
        self._copies = itertools.count()
        self._batch_sizes: list[int] = []
        self.needs_full_batches = False

    @property
    def batch_size(self) -> int:
        """The pipeline's last. One that never batches makes a batch of each example."""
        return self._batch_sizes[0] if self._batch_sizes else 1

    def narrow(self, node: NodeDef, used: Collection[Endpoint], nodes: Mapping[str, NodeDef]) -> Narrowed | None:
        if node.op != "DatasetToSingleElement" or Endpoint.parse(node.inputs[0]).node != self._predictions:
            return super().narrow(node, used, nodes)
        parts = sorted({each.position for each in used})
        element = edited(node, [self._dataset(node.inputs[0], parts)])
        keep_entries(element, _ELEMENT, parts)
        return Narrowed([element, *self._made.values()], {"": parts})

    def _producer(self, reference: str) -> NodeDef:
        node = self._nodes[Endpoint.parse(reference).node]
        return self._producer(node.inputs[0]) if node.op.startswith(_LEFT_OUT) else node

    def _width(self, dataset: str) -> int:
        """The number of tensors in its elements."""
        return len(self._producer(dataset).attributes["output_shapes"].list.shapes)

    def _dataset(self, reference: str, parts: Sequence[int]) -> str:
        """Adds a copy of a dataset whose elements have only these parts, and returns its name."""
        original = self._producer(reference)
        inputs = data_inputs(original)
        node = edited(original, inputs)
        keep_entries(node, _ELEMENT, parts)
        if node.op in _MAPS:
            inputs = self._map(node, parts)
        elif node.op in _BATCHES:
            inputs = self._batch(node, parts)
        elif node.op == "UnbatchDataset":
            inputs = [self._dataset(inputs[0], parts)]
        elif node.op == "ZipDataset":
            inputs = self._zip(node, parts)
        elif node.name != self._source:
            raise InvalidArgumentError(
                f"preprocess uses {node.op}, after which there may not be one row for each example, in their order. "
                "Prepare the inputs with map, batch, padded_batch, unbatch and zip alone."
            )
        node.name = f"{node.name}/for_inference{next(self._copies)}"
        node.inputs[:] = inputs
        self._made[node.name] = self._shortened(node)
        return node.name

    def _shortened(self, node: NodeDef) -> NodeDef:
        """The node together with the one before it, where one can do the work of both. Each costs a small model more
        time than its arithmetic."""
        before = self._made.get(node.inputs[0])
        if before is None:
            return node
        if (before.op, node.op, len(self._batch_sizes)) == ("TensorSliceDataset", "BatchDatasetV2", 1):
            # The graph is fed one batch at a time.
            attributes = {
                "Toutput_types": node.attributes["output_types"],
                "output_shapes": node.attributes["output_shapes"],
            }
            del self._made[before.name]
            return NodeDef(name=node.name, op="TensorDataset", inputs=before.inputs, attributes=attributes)
        # The runtime traces a function with effects anew in each run, which must not happen to the model.
        if before.op == node.op == "MapDataset" and all(map(_is_pure, self._ops_under(before))):
            del self._made[before.name]
            node.attributes["f"].function.name = self.compose(
                *(x.attributes["f"].function.name for x in (before, node))
            )
            captured = [dtype for each in (before, node) for dtype in each.attributes["Targuments"].list.dtypes]
            node.attributes["Targuments"].list.dtypes[:] = captured
            node.inputs[:] = [*before.inputs, *node.inputs[1:]]
        return node

    def _map(self, node: NodeDef, parts: Sequence[int]) -> list[str]:
        source, *rest = data_inputs(node)
        width, count = self._width(source), len(node.attributes["Targuments"].list.dtypes)
        arguments = self.narrow_function(node, parts)
        if node.name != self._predictions:
            self._refuse_augmentation(node)
        if not (read := [at for at in arguments if at < width]):
            raise InvalidArgumentError("An input of the model does not come from the examples. Parse it from them.")
        captured = [at - width for at in arguments if at >= width]
        keep_entries(node, "Targuments", captured)
        node.op = "MapDataset"  # a parallel one may be allowed to change the order
        for name in node.attributes.keys() - {"f", "Targuments", *_ELEMENT.split()}:
            del node.attributes[name]
        return [self._dataset(source, read), *(rest[:count][at] for at in captured)]

    def _ops_under(self, node: NodeDef) -> list[str]:
        return [each.op for function in self.functions_under([node]) for each in function.nodes]

    def _refuse_augmentation(self, node: NodeDef) -> None:
        if random := next((op for op in self._ops_under(node) if any(word in op for word in _RANDOM)), None):
            raise InvalidArgumentError(
                f"preprocess changes the inputs at random, with {random}, which cannot be switched off. "
                "Augment with Keras's random layers inside the model."
            )

    def _batch(self, node: NodeDef, parts: Sequence[int]) -> list[str]:
        source, size, *rest, drops_remainder = data_inputs(node)
        self._batch_sizes.append(int(constant_value(self._producer(size))))
        # Later ops may count on the size, so a short batch is filled up instead.
        self.needs_full_batches |= bool(constant_value(self._producer(drops_remainder)))
        if node.op == "PaddedBatchDatasetV2":
            shapes, values = rest[: len(rest) // 2], rest[len(rest) // 2 :]
            rest = [*(shapes[at] for at in parts), *(values[at] for at in parts)]
            node.attributes["N"].CopyFrom(encode("N", len(parts)))
        return [self._dataset(source, parts), size, *rest, drops_remainder]

    def _zip(self, node: NodeDef, parts: Sequence[int]) -> list[str]:
        sources = data_inputs(node)
        bounds = itertools.pairwise([0, *itertools.accumulate(map(self._width, sources))])
        shares = [[at - start for at in parts if start <= at < end] for start, end in bounds]
        inputs = [self._dataset(source, share) for source, share in zip(sources, shares, strict=True) if share]
        node.attributes["N"].CopyFrom(encode("N", len(inputs)))
        return inputs


def _is_pure(op: str) -> bool:
    return op in ("Const", "Assert", "StatefulPartitionedCall") or is_pure_op(op)
