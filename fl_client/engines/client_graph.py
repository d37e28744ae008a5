"""A plan's client graph: the engine for it, and what it needs from the device."""

import threading
from collections.abc import Mapping

import attrs

from fl_client.checkpoints.slices import TensorType
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.tensors import Tensor, describe
from fl_client.engines import graphs
from fl_client.engines.choice import Choice, choose
from fl_client.engines.graphs import SerializedGraph, Signature
from fl_client.engines.interface import Environment
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.plan.routers import input_checkpoint_feed
from fl_client.stores.needs import Needs


@attrs.frozen
class ClientGraph:
    plan: Plan
    choice: Choice
    signature: Signature
    subgraph: graphs.Subgraph

    @classmethod
    def of(cls, plan: Plan, options: RunOptions) -> "ClientGraph":
        spec = plan.phase.tensorflow_spec
        feeds = [
            spec.dataset_token_tensor_name,
            *(each.name for each in spec.input_tensor_specs),
            *spec.constant_inputs,
        ]
        fetches = tuple(each.name for each in spec.output_tensor_specs)
        signature = Signature(list(filter(None, feeds)), fetches, tuple(spec.target_node_names))
        graph_def = SerializedGraph.graph_def(plan.graph_def, plan.session_config)
        choice = choose(options, [signature], graph_def, plan.tflite_graph)
        return cls(plan, choice, signature, graphs.load(choice.graph, options.limits).subgraph(signature))

    def run(self, feeds: Mapping[str, Tensor], environment: Environment) -> list[Tensor]:
        with self.choice.open(environment) as session:
            return session.run(feeds, self.signature.fetches, self.signature.targets)

    def check_input_checkpoint(self, checkpoint: Mapping[str, TensorType] | None) -> None:
        """Refuses a checkpoint that does not fit. In the graph, a wrong shape would fail late, or be broadcast."""
        feed = input_checkpoint_feed(self.plan).removesuffix(":0")
        fix = "Use the checkpoint that belongs to this plan."
        for wanted in self.subgraph.analysis.restored:
            if not feed or wanted.path_feed != feed:
                continue  # the graph is not sure to restore it from there
            if checkpoint is None:
                raise InvalidArgumentError("The plan restores a checkpoint. Give one: `checkpoint=FILE`.")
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


def needs_of(plan: Plan, options: RunOptions, stop: threading.Event | None = None) -> Needs:
    """What a plan of any kind wants from the stores."""
    needs = Needs(limits=options.limits, stop=stop or threading.Event())
    if plan.kind == "example_query":
        queries = list(plan.phase.example_query_spec.example_queries)
        uris = dict.fromkeys(query.example_selector.collection_uri for query in queries)
        return attrs.evolve(needs, collections=list(uris), queries=queries)
    analysis = ClientGraph.of(plan, options).subgraph.analysis
    return attrs.evolve(needs, collections=analysis.collections, features=analysis.features)
