"""What a simulation gives back."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from fl_client import checkpoints
from fl_client.tensors import Tensor


@attrs.frozen(kw_only=True)
class RoundResult:
    round: int
    """From 1."""
    metrics: Mapping[str, Any]
    """Numbers, or lists of them, by the plan's own names. Empty if the round was not applied."""
    outcomes: Mapping[str, int]
    """How many clients had each `Outcome`, or were `DROPPED` out, or had their update `REJECTED` by the server."""
    applied: bool
    """False if there were too few results, which leaves the state as it was."""
    message: str = ""
    evaluation: Mapping[str, Any] = attrs.Factory(dict)
    seconds: float = 0.0


@attrs.frozen(kw_only=True, slots=False)
class SimulationResult:
    rounds: Sequence[RoundResult]
    """All of them, also those from before it was resumed."""
    state_bytes: bytes = attrs.field(repr=False)

    @functools.cached_property
    def state(self) -> dict[str, Tensor]:
        return checkpoints.read_checkpoint(self.state_bytes)


def plain(metrics: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: value.tolist() for name, value in metrics.items() if value.dtype.kind in "biuf"}
