"""`apply_update`: from a checkpoint and a run's update to the weights that the run ended with."""

import math
from collections.abc import Mapping

import numpy as np

from fl_client import checkpoints
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits, or_default
from fl_client.common.tensors import Tensor
from fl_client.plan.loading import Plan
from fl_client.plan.model_spec import model_spec
from fl_client.plan.routers import is_secure
from fl_client.plan.state_names import CLIP_NORM
from fl_client.plan.update_names import DELTA_PREFIX, LOSS
from fl_client.prediction.weights import Tensors, load_with_checkpoint, read_tensors
from fl_client.result import Outcome, RunResult, view_of_update

_NORM_ROUNDING = 1e-3
"""A clipped update is as long as the clipping norm, but for the rounding of a long sum in float32."""
_DIVERGED = "Lower the learning rate, and look for NaN or very large values in the examples."


def apply_update(
    plan: PathLike | bytes | Plan,
    update: RunResult | Tensors,
    *,
    checkpoint: Tensors,
    output: PathLike | None = None,
    allow_clipped: bool = False,
    limits: Limits | None = None,
) -> dict[str, Tensor]:
    """Returns the checkpoint with the weights that a run of a plan from `build_plan` trained.

    Args:
        plan: A path, the plan's bytes, or what `load_plan` returned.
        update: What `run_plan` returned, or the update that it wrote.
        checkpoint: The one that the run began with: a path, a checkpoint's bytes, or arrays by name.
        output: Where to write the new checkpoint, atomically. It may be the old one's path.
        allow_clipped: Take an update that the plan has shortened to its clipping norm. The result then lies on the
            way to the trained weights.
        limits: How large the files may be.

    Raises:
        InvalidArgumentError: The run failed, diverged or changed nothing, its update is clipped or is meant for
            secure aggregation, or the three do not belong together. Nothing is written.
    """
    limits = or_default(limits)
    loaded, weights = load_with_checkpoint(plan, checkpoint, limits)
    if is_secure(loaded):
        raise InvalidArgumentError(
            "The plan's update is quantised for secure aggregation, and does not hold the trained weights. "
            "Personalise with a plan of the same model that is built without secure aggregation."
        )
    deltas = _deltas(_tensors_of(update, limits), weights)
    if not allow_clipped:
        _refuse_clipped(deltas, weights, model_spec(loaded).clip_norm)
    with np.errstate(all="ignore"):
        trained = {name: _moved(weights[name], delta) for name, delta in deltas.items()}
    if spoiled := [name for name, weight in trained.items() if not np.isfinite(weight).all()]:
        raise InvalidArgumentError(f"Training diverged: {spoiled[0]!r} would be NaN or infinite. {_DIVERGED}")
    if output is not None:
        checkpoints.write_checkpoint(output, weights | trained)
    return weights | trained


def _tensors_of(update: RunResult | Tensors, limits: Limits) -> Mapping[str, Tensor]:
    if not isinstance(update, RunResult):
        return read_tensors(update, "update", limits)
    if update.outcome is not Outcome.SUCCESS:
        raise InvalidArgumentError(f"The run ended as {update.outcome.name}, so it has no update. {update.message}")
    return view_of_update(update)


def _deltas(update: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """By their weights' names. A plan sends them as they are, and their weight in the server's mean beside them."""
    deltas = {name.removeprefix(DELTA_PREFIX): x for name, x in update.items() if name.startswith(DELTA_PREFIX)}
    if not deltas:
        raise InvalidArgumentError("The update holds no change to a weight. Give that of a training plan's run.")
    for name, delta in deltas.items():
        if name not in weights or delta.shape != weights[name].shape or delta.dtype.kind != "f":
            raise InvalidArgumentError(
                f"The update's change to {name!r} fits no weight of the checkpoint. Give the update of this plan's run."
            )
    if not np.isfinite(update.get(LOSS, 0)).all():
        raise InvalidArgumentError(f"Training diverged: its loss is NaN or infinite. {_DIVERGED}")
    # A plan sends zeros in place of changes that are not finite.
    if not any(delta.any() for delta in deltas.values()):
        raise InvalidArgumentError(f"The update is all zeros: the run had no examples, or it diverged. {_DIVERGED}")
    return deltas


def _refuse_clipped(deltas: Mapping[str, Tensor], weights: Mapping[str, Tensor], first_norm: float) -> None:
    if not first_norm:
        return
    bound = float(weights.get(CLIP_NORM, first_norm))
    floats = (delta for name, delta in deltas.items() if weights[name].dtype.kind == "f")
    if math.sqrt(sum(np.square(x, dtype=np.float64).sum() for x in floats)) >= bound * (1 - _NORM_ROUNDING):
        raise InvalidArgumentError(
            f"The plan clipped the update to a norm of {bound:g}, so it falls short of the trained weights. "
            "Pass `allow_clipped=True` to take that shorter step, or use a plan that is built without clipping."
        )


def _moved(weight: Tensor, delta: Tensor) -> Tensor:
    if weight.dtype.kind == "f":
        return np.asarray(weight + delta, weight.dtype)
    if not np.isfinite(delta).all():
        return delta  # for the caller to refuse: no integer would show it
    return np.asarray(weight.astype(np.int64) + np.rint(delta).astype(np.int64)).astype(weight.dtype)
