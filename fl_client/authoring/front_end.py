"""What the recipe needs from a framework, and the names that the two share."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Graph, Symbol
from fl_client.common.tensors import Tensor
from fl_client.proto import plan_pb2

NOTES_PREFIX = "notes/"
SEED_PREFIX = "seed/"
ONLY_OUTPUT = ""
LOSS_TOTAL = "totals/loss"
EXAMPLE_COUNT = "totals/examples"


class State(NamedTuple):
    """The tensors that one step hands to the next."""

    variables: dict[str, Any]
    """By their names in the checkpoint."""
    optimizer: tuple[Any, ...]
    totals: dict[str, Any]
    """The sums behind the metrics, among them `LOSS_TOTAL` and `EXAMPLE_COUNT`. The server adds up its clients'."""


class Adjustments(NamedTuple):
    """How the recipe changes a training step."""

    gradients: dict[str, Any]
    """To add to the loss's gradients before the optimizer sees them, by the weights' names. It may be empty."""
    rate_factor: Any
    """A scalar to multiply the optimizer's learning rate by, or None."""


class Converted(NamedTuple):
    plan: plan_pb2.ClientOnlyPlan
    fault: str | None = None
    """What TFLite's converter said, if it failed. The plan then has its GraphDef alone."""


class FrontEnd(Protocol):
    """A model with its loss, metrics and optimizer. Its methods add their ops to the current graph."""

    checkpoint: Mapping[str, Tensor]
    """The model's weights and random seeds before the first round."""
    trainable: Set[str]
    """The weights that gradients train. Other weights that change are statistics."""
    variances: Set[str]
    """The weights that the server's noise must not make negative."""
    channel_axes: Mapping[str, int]
    """The axis of a weight's channels, where that is not its last: an embedding's channels are its rows."""
    notes: Mapping[str, Tensor]
    """What the server's state is to keep for an export."""
    label_texts: Mapping[str, Sequence[str]]
    """For each feature that is known to hold a label as text, the classes."""

    def batches(self, examples: Dataset) -> Dataset:
        """A dataset of batches, from one of serialized examples."""

    def frozen(self) -> Set[str]:
        """The weights that are not trainable and that training leaves alone, even if this plan only evaluates."""

    def initial_state(self, restored: Mapping[str, Symbol]) -> State:
        """The state before a round's first step, from the checkpoint's tensors."""

    def step(self, state: State, batch: Any, adjustments: Adjustments) -> State:
        """The state after one batch. A variable that does not change keeps the very same tensor."""

    def final_state(self, state: State) -> State:
        """The state to report, from that after a round's last step."""

    def metrics(self, totals: Mapping[str, Symbol]) -> dict[str, Symbol]:
        """The metrics for totals, be they one client's or the sum of a round's."""

    def predictions(self, weights: Mapping[str, Symbol], batch: Any) -> dict[str, Symbol]:
        """The model's outputs in inference mode, by name. One that is all that it returns is called `ONLY_OUTPUT`."""

    def classes(self) -> Mapping[str, plan_pb2.InferenceSpec.Classes]:
        """For each of those outputs that is known to score classes."""

    def scheduled(self, schedule: Callable[[Any], Any], finished_rounds: Symbol) -> Symbol:
        """The float32 scalar that a user's function makes of an int32 one."""

    def client_plan(self, graph: Graph, phase: plan_pb2.ClientPhase) -> Converted:
        """The finished graph, in each form that this front end can give it."""
