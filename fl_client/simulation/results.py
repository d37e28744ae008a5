"""What a simulation gives back."""

import functools
from collections.abc import Sequence

import attrs

from fl_client import checkpoints
from fl_client.common.tensors import Tensor
from fl_client.server.rounds import RoundResult


@attrs.frozen(kw_only=True, slots=False)
class SimulationResult:
    """The rounds, and the server's state after the last."""

    rounds: Sequence[RoundResult]
    """All of them, also those from before it was resumed."""
    state_bytes: bytes = attrs.field(repr=False)

    @functools.cached_property
    def state(self) -> dict[str, Tensor]:
        return checkpoints.read_checkpoint(self.state_bytes)
