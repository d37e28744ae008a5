"""Scores a state on held-out examples, as one client that has them all. The coordinator has devices do it otherwise."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from fl_client import runner
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.tensors import Tensor
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from fl_client.result import Outcome
from fl_client.server.phase import BadUpdateError, ServerPhase
from fl_client.server.server_plan import load_server_plan

_log = logging.getLogger(__name__)

Evaluate: TypeAlias = Callable[[bytes], Mapping[str, Tensor]]
"""From a state to its scores."""


@attrs.frozen
class Evaluation:
    plan: PathLike | bytes
    examples: Any
    """None has the devices run the plan on their own."""

    @classmethod
    def if_given(cls, plan: PathLike | bytes | None, examples: Any) -> "Evaluation | None":
        if plan is None and examples is not None:
            raise InvalidArgumentError("Held-out examples need a plan to score them with: `eval_plan=`.")
        return None if plan is None else cls(plan, examples)


@contextlib.contextmanager
def open_held_out(held_out: Evaluation, training: ServerPhase, options: RunOptions) -> Iterator[Evaluate]:
    """A server plan reports its own metrics. A client plan gets the training's checkpoint, and reports its scalars."""
    plan = load_plan(held_out.plan, limits=options.limits)
    if plan.phase.tensorflow_spec.output_tensor_specs:
        raise InvalidArgumentError(
            "A plan with secure aggregation cannot score held-out examples, which are one device's. "
            "Build the evaluation plan without `secure_aggregation=`."
        )

    def update_for(checkpoint: bytes) -> dict[str, Tensor]:
        result = runner.run(plan, options, examples=held_out.examples, checkpoint=checkpoint)
        if result.outcome is not Outcome.SUCCESS or not result.example_count:
            raise ComputationError(f"The evaluation failed: {result.message or ' '.join(result.warnings)}")
        for warning in result.warnings:
            _log.warning("In the evaluation on held-out examples: %s", warning)
        return result.update

    def through_its_own_phase(state: bytes) -> Mapping[str, Tensor]:
        try:
            own.add(update_for(own.start_round(state)))
        except (BadUpdateError, KeyError) as error:
            raise ComputationError(f"The evaluation's update does not fit its own server phase: {error}") from None
        return own.finish_round().metrics

    if plan.has_server_part:
        with load_server_plan(held_out.plan, options.limits).open_phase() as own:
            yield through_its_own_phase
    else:
        yield lambda state: {name: x for name, x in update_for(training.start_round(state)).items() if not x.ndim}
