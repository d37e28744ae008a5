"""A plan's inference graph: the engine for it, and what it takes and gives."""

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import DType, Shape, dtype_from_number, shape_from_proto
from fl_client.datasets.features import FeatureSpec
from fl_client.engines import graphs
from fl_client.engines.choice import Choice, choose
from fl_client.engines.graphs import SerializedGraph, Signature
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.plan.model_spec import inference_spec, model_spec
from fl_client.plan.validation import invalid
from fl_client.proto.plan_pb2 import InferenceSpec
from fl_client.runtime import resolver

_BYTES_PER_EXAMPLE = 8
"""In a batch, which holds a pointer to each."""


@attrs.frozen
class Output:
    name: str
    """Empty if it is all that the model returns."""
    dtype: DType
    shape: Shape | None
    """Of one example's row; -1 where the size varies."""
    classes: InferenceSpec.Classes | None


@attrs.frozen
class InferenceGraph:
    spec: InferenceSpec
    choice: Choice
    signature: Signature
    subgraph: graphs.Subgraph
    outputs: list[Output]

    @classmethod
    def of(cls, plan: Plan, options: RunOptions) -> "InferenceGraph":
        spec, limits = inference_spec(plan), options.limits
        _validate(spec, plan)
        limits.check("tensor_bytes", spec.batch_size * _BYTES_PER_EXAMPLE, "The plan's batch", InvalidArgumentError)
        content = limits.gunzip(spec.graph, "plan_bytes", "The plan's inference graph", InvalidArgumentError)
        feeds = [spec.examples_tensor_name, *spec.weight_feeds, *spec.constant_feeds]
        signature = Signature(feeds, tuple(output.tensor.name for output in spec.outputs))
        choice = choose(options, [signature], SerializedGraph.graph_def(content))
        subgraph = graphs.load(choice.graph, limits).subgraph(signature)
        return cls(spec, choice, signature, subgraph, list(map(_output, spec.outputs)))

    @property
    def features(self) -> list[FeatureSpec]:
        return self.subgraph.analysis.features

    def supports(self) -> dict[str, resolver.Support]:
        return self.choice.engine.survey(self.subgraph.graph)

    def obstacle(self) -> str | None:
        """Why it cannot run on this device."""
        if not (lacking := {op: support for op, support in self.supports().items() if not support.can_run}):
            return None
        listed = ", ".join(f"{op} ({support.value})" for op, support in lacking.items())
        fix = resolver.install_command(lacking.values())
        return f"The plan's inference graph has ops that cannot run here: {listed}. " + (
            f"Try this: {fix}" if fix else "Rebuild the plan without them."
        )


def _validate(spec: InferenceSpec, plan: Plan) -> None:
    names = [output.name for output in spec.outputs]
    if spec.batch_size < 1 or not names or len(set(names)) < len(names):
        raise invalid("its inference graph needs a batch size, and outputs of different names")
    has_weights = set(spec.weight_feeds.values()) <= {weight.name for weight in model_spec(plan).weights}
    if not (has_weights and set(spec.constant_feeds) <= set(plan.phase.tensorflow_spec.constant_inputs)):
        raise invalid("its inference graph takes a weight that the plan does not have")


def _output(output: InferenceSpec.Output) -> Output:
    try:
        dtype, shape = dtype_from_number(output.tensor.dtype), shape_from_proto(output.tensor.shape)
    except ValueError as error:
        raise invalid(f"an output of its inference graph cannot be read ({error})") from error
    return Output(output.name, dtype, shape and shape[1:], output.classes if output.HasField("classes") else None)
