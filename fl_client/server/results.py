"""What rounds give back."""

import decimal
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from fl_client import checkpoints
from fl_client.common.tensors import Tensor

Row: TypeAlias = Mapping[str, Any]
ERROR = "_error"
"""Ends the name of the column with half the width of another's 95% interval."""


@attrs.frozen(kw_only=True)
class RoundResult:
    """One round, as the server saw it."""

    round: int
    """From 1."""
    metrics: Mapping[str, Any]
    """Numbers, or lists of them, by the plan's own names. Empty if the round was not applied."""
    outcomes: Mapping[str, int]
    """How many clients had each `Outcome`, or were `DROPPED` out, or had their update refused as `BAD_UPDATE`."""
    applied: bool
    """False if there were too few results, which leaves the state as it was."""
    message: str = ""
    evaluation: Mapping[str, Any] = attrs.Factory(dict)
    seconds: float = 0.0
    task: str = ""
    epsilon: float | None = None
    """For one device's whole data, of all the models up to this round's. None for a plan without noise."""
    delta: float | None = None
    metrics_withheld: bool = False
    """Whether the plan keeps back the exact metrics of training, which epsilon would not cover."""
    answer: Sequence[Row] | None = attrs.field(default=None, repr=False)
    """A query's groups, each with its keys, its sums, `devices` and, with noise, a `NAME_error` for each number."""


@attrs.frozen(kw_only=True, slots=False)
class SimulationResult:
    """The rounds, and the server's state after the last."""

    rounds: Sequence[RoundResult]
    """All of them, also those from before it was resumed."""
    state_bytes: bytes = attrs.field(repr=False)

    @functools.cached_property
    def state(self) -> dict[str, Tensor]:
        return {name: tensor.copy() for name, tensor in checkpoints.decode(self.state_bytes, "The state").items()}


def plain(metrics: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: value.tolist() for name, value in metrics.items() if value.dtype.kind in "biuf"}


def rounded_up(epsilon: float) -> str:
    """Four digits that never understate it."""
    return f"{float(decimal.Context(4, decimal.ROUND_CEILING).create_decimal(repr(epsilon))):.4g}"


def brief(result: RoundResult) -> str:
    numbers = [
        f"{prefix}{name.rpartition('/')[2]} {x:.4g}"
        for prefix, group in (("", result.metrics), ("eval ", result.evaluation))
        for name, x in group.items()
        if isinstance(x, float)
    ]
    if result.answer is not None:
        numbers.append(f"{len(result.answer):,} group{'' if len(result.answer) == 1 else 's'}")
    if result.epsilon is not None:
        numbers.append(f"epsilon {rounded_up(result.epsilon)} at delta {result.delta:g}")
    return ", ".join([*numbers, f"{result.outcomes['SUCCESS']} of {sum(result.outcomes.values())} devices"])
