"""Scores a state on held-out examples, as one client that has them all."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from fl_client.common.errors import ComputationError
from fl_client.common.files import PathLike
from fl_client.common.tensors import Tensor
from fl_client.plan.loading import load_plan
from fl_client.result import Outcome, RunResult
from fl_client.runner import run_plan
from fl_client.server import ServerPhase, load_server_plan, open_phase


@contextlib.contextmanager
def open_evaluation(
    source: PathLike | bytes, examples: Any, training: ServerPhase
) -> Iterator[Callable[[bytes], dict[str, Tensor]]]:
    """A server plan reports its own metrics. A client plan gets the training's checkpoint, and reports its scalars."""
    plan = load_plan(source)

    def run(checkpoint: bytes) -> RunResult:
        result = run_plan(plan, examples=examples, checkpoint=checkpoint)
        if result.outcome is not Outcome.SUCCESS:
            raise ComputationError(f"The evaluation failed: {result.message}")
        return result

    def through_its_own_phase(state: bytes) -> dict[str, Tensor]:
        server.add(run(server.start_round(state)).update_bytes or b"")
        return server.finish_round()[1]

    if plan.has_server_part:
        with open_phase(load_server_plan(source)) as server:
            yield through_its_own_phase
    else:
        yield lambda state: {name: x for name, x in run(training.start_round(state)).update.items() if not x.ndim}
