"""The server's side of one round, whether its clients are simulated or real."""

import collections
import time
from collections.abc import Mapping
from typing import Any

import attrs

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor
from fl_client.server.phase import RejectedUpdateError, ServerPhase

DROPPED = "DROPPED"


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


class OpenRound:
    def __init__(self, server: ServerPhase, number: int, state: bytes) -> None:
        self._started = time.perf_counter()
        self._server, self._number, self._state = server, number, state
        self._outcomes = collections.Counter({"SUCCESS": 0})
        try:
            self.checkpoint = server.start_round(state)
        except ComputationError as error:
            raise ComputationError(f"{error} Check that the state was built with this plan.") from None

    def receive(self, outcome: str, message: str = "", update: bytes | None = None) -> tuple[str, str]:
        """Folds in one client's update, if it has one. Returns what became of it."""
        if update is not None:
            try:
                self._server.add(update)
            except RejectedUpdateError as error:
                outcome, message = "BAD_UPDATE", str(error)
        self._outcomes[outcome] += 1
        return outcome, message

    def finish(self, min_results: int, note: str) -> tuple[RoundResult, bytes, dict[str, Tensor]]:
        """Also the new state, and the metrics in their own dtypes."""
        results = self._outcomes["SUCCESS"]
        state, metrics = self._server.finish_round() if results >= min_results else (self._state, {})
        if results < min_results:
            note = f"Too few results ({results} of {min_results}), so the state is unchanged. {note}".strip()
        result = RoundResult(
            round=self._number,
            metrics=plain(metrics),
            outcomes=dict(self._outcomes),
            applied=results >= min_results,
            message=note,
            seconds=time.perf_counter() - self._started,
        )
        return result, state, metrics


def plain(metrics: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: value.tolist() for name, value in metrics.items() if value.dtype.kind in "biuf"}


def brief(result: RoundResult) -> str:
    numbers = [
        f"{prefix}{name.rpartition('/')[2]} {x:.4g}"
        for prefix, group in (("", result.metrics), ("eval ", result.evaluation))
        for name, x in group.items()
        if isinstance(x, float)
    ]
    return ", ".join([*numbers, f"{result.outcomes['SUCCESS']} of {sum(result.outcomes.values())} clients"])
