"""A plan's graph as IR, kept so that a plan that comes again is neither read nor compiled again."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from fl_client.common import limits
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.tensors import Tensor, describe
from fl_client.plan.loading import Plan
from fl_client.plan.routers import input_checkpoint_feed
from fl_client.runtime.analysis import Analysis, CheckpointTensor, analyse
from fl_client.runtime.ir import Graph
from fl_client.runtime.readers.graphdef import read_graph_def
from fl_client.runtime.readers.tflite import read_tflite
from fl_client.stores.needs import Needs

CACHED_PLANS = 8


@functools.lru_cache(CACHED_PLANS)
def _read(reader: Callable[..., Graph], _: limits.Limits, *arguments: Any) -> Graph:
    """What was read under one set of limits may not pass another."""
    return reader(*arguments)


def tflite_graph(content: bytes) -> Graph:
    return _read(read_tflite, limits.current(), content)


_analysis = functools.lru_cache(CACHED_PLANS)(analyse)


def graph_of(plan: Plan, engine: str) -> Graph:
    if engine == "lite":
        return tflite_graph(plan.tflite_graph)
    spec = plan.phase.tensorflow_spec
    feeds = (
        spec.dataset_token_tensor_name,
        *(tensor.name for tensor in spec.input_tensor_specs),
        *spec.constant_inputs,
    )
    wanted = (*(tensor.name for tensor in spec.output_tensor_specs), *spec.target_node_names)
    return _read(read_graph_def, limits.current(), plan.graph_def, tuple(filter(None, feeds)), wanted)


def analysis_of(plan: Plan, engine: str) -> Analysis:
    return _analysis(graph_of(plan, engine))


def needs_of(plan: Plan, engine: str, stop: threading.Event) -> Needs:
    if engine == "example_query":
        queries = list(plan.phase.example_query_spec.example_queries)
        uris = dict.fromkeys(query.example_selector.collection_uri for query in queries)
        return Needs(collections=list(uris), queries=queries, stop=stop)
    analysis = analysis_of(plan, engine)
    return Needs(collections=analysis.collections, features=analysis.features, stop=stop)


def required_tensors(plan: Plan, analysis: Analysis) -> list[CheckpointTensor]:
    """What the plan is sure to restore from its input checkpoint."""
    feed = input_checkpoint_feed(plan).removesuffix(":0")
    return [tensor for tensor in analysis.restored if feed and tensor.path_feed == feed]


def check_input_checkpoint(plan: Plan, analysis: Analysis, checkpoint: Mapping[str, Tensor] | None) -> None:
    """Left to the graph, a wrong shape would fail far from its cause, or be broadcast without a word."""
    fix = "Use the checkpoint that belongs to this plan."
    for wanted in required_tensors(plan, analysis):
        if checkpoint is None:
            raise InvalidArgumentError(
                "The plan restores a checkpoint. Give one: --checkpoint FILE, or checkpoint= in Python."
            )
        expected = describe(wanted.dtype, wanted.shape)
        if wanted.name not in checkpoint:
            raise ComputationError(
                f"The checkpoint has no tensor {wanted.name!r}, which RestoreV2 reads as {expected}. {fix}"
            )
        found = checkpoint[wanted.name]
        if found.dtype != wanted.dtype or not wanted.accepts(found.shape):
            actual = describe(found.dtype, found.shape)
            raise ComputationError(
                f"Checkpoint tensor {wanted.name!r} is {actual}, but RestoreV2 reads it as {expected}. {fix}"
            )
