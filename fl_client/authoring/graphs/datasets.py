"""Datasets, and the examples in them."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from fl_client.authoring.graphs import functions, nest
from fl_client.authoring.graphs.graph import Spec, Symbol, convert, op, operation
from fl_client.common.tensors import STRING, Tensor, zeros


@attrs.frozen
class Dataset:
    handle: Symbol
    element_spec: Any
    """A structure of specs."""

    def batch(self, size: int) -> "Dataset":
        """The last batch may be short."""
        batched = nest.map_structure(lambda x: Spec(x.dtype, (None, *x.shape)), self.element_spec)
        return self._then("BatchDatasetV2", batched, size, False)

    def take(self, count: Any) -> "Dataset":
        return self._then("TakeDataset", self.element_spec, count)

    def repeat(self, count: Any) -> "Dataset":
        return self._then("RepeatDataset", self.element_spec, count)

    def shuffle(self, buffer_size: int, seed: Any, seed2: Any, *, reshuffle_each_iteration: bool) -> "Dataset":
        return self._then(
            "ShuffleDataset",
            self.element_spec,
            buffer_size,
            seed,
            seed2,
            reshuffle_each_iteration=reshuffle_each_iteration,
        )

    def map(self, function: Callable[[Any], Any]) -> "Dataset":
        """`function` takes a whole element."""
        traced = functions.trace(function, self.element_spec)
        defined = traced.define("map", traced.arguments, traced.captures, nest.flatten(traced.result))
        return self._then("MapDataset", nest.map_structure(lambda x: x.spec, traced.result), traced.captures, f=defined)

    def reduce(self, state: Any, function: Callable[[Any, Any], Any]) -> Any:
        """The last state, from `function(state, element)`. The state keeps its shapes.

        The loop carries only what changes. A tensor that `function` hands back comes out as the very same symbol.
        """
        state = nest.map_structure(convert, state)
        leaves = nest.flatten(state)
        body = functions.trace(function, state, self.element_spec)
        before, element = body.arguments[: len(leaves)], body.arguments[len(leaves) :]
        after = functions.next_state(body, leaves)
        changed = [at for at, (old, new) in enumerate(zip(before, after, strict=True)) if old.name != new.name]
        used = {name for node in body.graph.nodes for name in node.inputs} | {after[at].name for at in changed}
        only_read = [at for at, old in enumerate(before) if old.name == after[at].name and old.name in used]
        arguments = [*(before[at] for at in changed), *element, *(before[at] for at in only_read)]
        last = operation(
            "ReduceDataset",
            self.handle,
            [leaves[at] for at in changed],
            [*(leaves[at] for at in only_read), *body.captures],
            f=body.define("reduce", arguments, body.captures, [after[at] for at in changed]),
            **_element_attributes([leaves[at] for at in changed]),
        )
        for at, output in zip(changed, last.outputs, strict=True):
            leaves[at] = output.with_shape(leaves[at].shape)
        return nest.pack_as(state, leaves)

    def single_element(self) -> Any:
        """The run fails if there is another number of them."""
        outputs = operation("DatasetToSingleElement", self.handle, **_element_attributes(self.element_spec)).outputs
        specs = nest.flatten(self.element_spec)
        return nest.pack_as(self.element_spec, (x.with_shape(y.shape) for x, y in zip(outputs, specs, strict=True)))

    def _then(self, kind: str, element_spec: Any, *inputs: Any, **attributes: Any) -> "Dataset":
        handle = op(kind, self.handle, *inputs, **attributes, **_element_attributes(element_spec))
        return Dataset(handle.with_shape(()), element_spec)


def _element_attributes(element: Any) -> dict[str, Any]:
    leaves = nest.flatten(element)
    return {"output_types": [each.dtype for each in leaves], "output_shapes": [each.shape for each in leaves]}


def parse_examples(
    serialized: Symbol, features: Mapping[str, Spec], defaults: Mapping[str, Tensor] | None = None
) -> dict[str, Symbol]:
    """A batch of features, each float32, int64 or string.

    One whose first size is None is padded with zeros to the longest. Any other is required, unless it has a default.
    """
    names = sorted(features)
    shapes = [features[name].shape or () for name in names]
    nothing = zeros([0], STRING)
    # An empty default makes a feature required, and a scalar one is the padding.
    fillers = [
        (defaults or {}).get(name, zeros([] if None in shape else [0], features[name].dtype))
        for name, shape in zip(names, shapes, strict=True)
    ]
    parsed = operation(
        "ParseExampleV2",
        *(serialized, nothing, nothing, np.array([name.encode() for name in names], STRING), nothing, fillers),
        dense_shapes=shapes,
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[],
        ragged_split_types=[],
    )
    return {name: x.with_shape((None, *shape)) for name, x, shape in zip(names, parsed.outputs, shapes, strict=True)}
