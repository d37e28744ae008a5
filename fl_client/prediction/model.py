"""A plan's model with its weights, which predicts batch by batch."""

import functools
import itertools
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from fl_client.common import mapping
from fl_client.common.errors import ComputationError, ExampleIteratorError, FlClientError, InvalidArgumentError
from fl_client.common.tensors import Tensor, describe, fits, strings
from fl_client.datasets.features import FeatureSpec
from fl_client.datasets.iterator import iterating
from fl_client.engines.client_graph import needs_of
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.plan.routers import constant_input
from fl_client.prediction import columns
from fl_client.prediction.graph import InferenceGraph
from fl_client.prediction.session import SharedSession
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories


class Batch(NamedTuple):
    examples: Sequence[bytes]
    outputs: list[Tensor]
    """In the order of the graph's outputs, each with a row for every example."""


class Model:
    def __init__(self, plan: Plan, weights: Mapping[str, Tensor], options: RunOptions) -> None:
        self._plan, self._options = plan, options
        self.graph = graph = InferenceGraph.of(plan, options)
        if obstacle := graph.obstacle():
            raise ComputationError(obstacle)
        # Read-only, so that no op works in place on them.
        self._feeds = {
            feed: np.broadcast_to(weights[name], weights[name].shape) for feed, name in graph.spec.weight_feeds.items()
        }
        self._feeds |= {name: constant_input(plan, name, options.limits) for name in graph.spec.constant_feeds}
        self._needs = Needs(collections=[graph.spec.collection_uri], features=graph.features, limits=options.limits)
        self._features = self._needs.features_of(graph.spec.collection_uri) or []
        self._names = {each.name for each in self._features}
        self._mapped = mapping.files_of(self._feeds.values())
        self._session = SharedSession(graph, options, self._mapped)

    def close(self) -> None:
        self._session.close()

    def examples_in(self, inputs: Any) -> Iterator[bytes]:
        """The serialized examples of a dict of arrays, of one array, or of any source that `run_plan` takes."""
        if isinstance(inputs, np.ndarray) and inputs.dtype.names is None and len(self._features) == 1:
            inputs = {self._features[0].name: inputs}
        if isinstance(inputs, Mapping):
            return self._examples_in_columns(inputs)
        is_list = isinstance(inputs, list | tuple) and inputs
        # Texts would be taken for paths, and an error would quote one.
        is_bare = is_list and not (isinstance(inputs[0], bytes | os.PathLike) or hasattr(inputs[0], "keys"))
        if inputs is None or is_bare or (isinstance(inputs, np.ndarray) and inputs.dtype.names is None):
            raise InvalidArgumentError(f"Give the inputs in a dict, by name. {columns.expectation(self._features)}")
        return self.read(inputs)

    def _examples_in_columns(self, inputs: Mapping[Any, Any]) -> Iterator[bytes]:
        # A misspelt name would otherwise go unnoticed where the feature has a default.
        if unknown := [name for name in inputs if name not in self._names and name not in self._training_features]:
            raise InvalidArgumentError(f"There is no feature {unknown[0]!r}. {columns.expectation(self._features)}")
        if (examples := columns.serialized(inputs, self._features)) is not None:
            yield from examples
            return
        try:
            yield from self.read({self.graph.spec.collection_uri: {x: inputs[x] for x in inputs if x in self._names}})
        except ExampleIteratorError as error:
            raise InvalidArgumentError(str(error)) from None

    @functools.cached_property
    def _training_features(self) -> set[str]:
        """With the labels and the examples' weights, which inputs may have too."""
        return {each.name for each in needs_of(self._plan, self._options).features or ()}

    def read(self, source: Any, more: Sequence[FeatureSpec] = ()) -> Iterator[bytes]:
        """A store's examples. From a table, they have the model's features and `more`."""
        selector = ExampleSelector(collection_uri=self.graph.spec.collection_uri)
        factories = as_factories(source, attrs.evolve(self._needs, features=[*self._features, *more]))
        if (factory := next((each for each in factories if each.can_handle(selector)), None)) is None:
            raise ExampleIteratorError(
                f"The plan reads collection {selector.collection_uri!r}, but no source serves that."
            )
        try:
            with iterating(factory.create_iterator(selector)) as examples:
                for example in examples:
                    if not isinstance(example, bytes):
                        raise ExampleIteratorError(f"An example must be bytes or a dict, not {type(example).__name__}.")
                    yield example
        except FlClientError:
            raise
        except Exception as error:  # its text may quote an example
            raise ExampleIteratorError(f"Reading the examples failed with {type(error).__name__}.") from error

    def batches(self, examples: Iterable[bytes]) -> Iterator[Batch]:
        timeout, spec, remaining = self._options.timeout, self.graph.spec, iter(examples)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while batch := list(itertools.islice(remaining, spec.batch_size)):
            self._options.limits.check("example_bytes", max(map(len, batch)), "An example", ExampleIteratorError)
            filler = batch[-1:] * (spec.batch_size - len(batch)) if spec.needs_full_batches else []
            outputs = self._session.run({**self._feeds, spec.examples_tensor_name: strings(batch + filler)}, deadline)
            for file in self._mapped:
                file.check_unchanged()
            self._check(outputs, len(batch) + len(filler))
            yield Batch(batch, [each[: len(batch)] for each in outputs])

    def _check(self, tensors: Sequence[Tensor], count: int) -> None:
        if len(tensors) != len(self.graph.outputs):
            raise ComputationError("The plan's inference graph ended without a result. Rebuild the plan.")
        for tensor, output in zip(tensors, self.graph.outputs, strict=True):
            if tensor.dtype != output.dtype or tensor.shape[:1] != (count,) or not fits(tensor.shape[1:], output.shape):
                raise ComputationError(
                    f"For {count} example(s), the plan's inference graph gives {describe(tensor.dtype, tensor.shape)}, "
                    "which is not one row of its output for each. Rebuild the plan."
                )
