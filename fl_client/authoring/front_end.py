"""What the recipe needs from a framework, and the names that the two share."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple, Protocol

from fl_client.common.tensors import Tensor

WEIGHT_PREFIX = "model/"
SEED_PREFIX = "seed/"
LOSS_TOTAL = "totals/loss"
EXAMPLE_COUNT = "totals/examples"


class State(NamedTuple):
    """The tensors that one step hands to the next."""

    variables: dict[str, Any]
    """By their names in the checkpoint."""
    optimizer: tuple[Any, ...]
    totals: dict[str, Any]
    """The sums behind the metrics, among them `LOSS_TOTAL` and `EXAMPLE_COUNT`. The server adds up its clients'."""


class FrontEnd(Protocol):
    """A model with its loss, metrics and optimizer. Each method adds its ops to the default graph."""

    checkpoint: Mapping[str, Tensor]
    """The model's weights and random seeds before the first round."""
    variances: Set[str]
    """The weights that the server's noise must not make negative."""

    def batches(self, examples: Any) -> Any:
        """A dataset of batches, from one of serialized examples."""

    def initial_state(self, restored: Mapping[str, Any], batch_spec: Any) -> State:
        """The state before a round's first step, from the checkpoint's tensors."""

    def step(self, state: State, batch: Any) -> State:
        """The state after one batch. A variable that does not change keeps the very same tensor."""

    def metrics(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics for totals, be they one client's or the sum of a round's."""
