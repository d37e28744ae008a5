"""Loads a plan together with its checkpoint, and checks that the two belong together."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from fl_client import checkpoints
from fl_client.common.errors import CheckpointError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, describe, dtype_from_number, shape_from_proto
from fl_client.plan.loading import Plan, load_plan
from fl_client.plan.model_spec import model_spec
from fl_client.plan.state_names import DIGEST, is_weight
from fl_client.plan.validation import invalid
from fl_client.proto.plan_pb2 import ModelSpec

Tensors: TypeAlias = PathLike | bytes | Mapping[str, npt.ArrayLike]

_ATTEMPTS = 20
_FIX = "Use the checkpoint that belongs to this plan."


def files_of(place: Path) -> tuple[Path, Path]:
    """The plan at `place`, which may be its folder, and the checkpoint beside it."""
    plan = place / "plan.pb" if place.is_dir() else place
    return plan, plan.parent / "checkpoint.ckp"


def load_with_checkpoint(
    plan: PathLike | bytes | Plan, checkpoint: Tensors, limits: Limits
) -> tuple[Plan, dict[str, Tensor]]:
    """If their folder is switched to a new pair meanwhile, as a check-in does, both are read again."""
    for _ in range(_ATTEMPTS):
        before = _identity(plan)
        try:
            loaded = load_plan(plan, limits=limits)
            spec, tensors = model_spec(loaded), read_tensors(checkpoint, "checkpoint", limits)
            _check_fit(spec, tensors)
        except InvalidArgumentError:
            if _identity(plan) == before:
                raise
            continue
        if _identity(plan) == before:
            return loaded, tensors
    raise InvalidArgumentError("The plan's file keeps changing while it is read. Try again later.")


def _identity(plan: object) -> tuple[int, int] | None:
    """What tells a plan's file from one that has taken its place."""
    try:
        status = Path(plan).stat() if isinstance(plan, str | os.PathLike) and Path(plan).is_file() else None
    except OSError:
        return None
    return None if status is None else (status.st_ino, status.st_ctime_ns)


def read_tensors(source: Tensors, argument: str, limits: Limits) -> dict[str, Tensor]:
    """Copies, which nothing that happens to the source later can change."""
    if isinstance(source, Mapping):
        return checkpoints.copied(checkpoints.as_tensors(source))
    if not isinstance(source, bytes | str | os.PathLike):
        raise InvalidArgumentError(f"{argument} must be a path, bytes or a dict, not {type(source).__name__}.")
    return checkpoints.read_checkpoint(source, limits=limits)


def _check_fit(spec: ModelSpec, tensors: Mapping[str, Tensor]) -> None:
    """A server's state fits too: what it has beside the weights is ignored."""
    try:
        expected = {x.name: describe(dtype_from_number(x.dtype), shape_from_proto(x.shape)) for x in spec.weights}
    except ValueError as error:
        raise invalid(f"its list of weights cannot be read ({error})") from error
    for name, wanted in expected.items():
        if name not in tensors:
            raise CheckpointError(f"The checkpoint has no tensor {name!r}, which the plan's model has. {_FIX}")
        if (found := describe(tensors[name].dtype, tensors[name].shape)) != wanted:
            raise CheckpointError(f"Checkpoint tensor {name!r} is {found}, but the plan's model has {wanted}. {_FIX}")
    if strangers := [name for name in tensors if is_weight(name) and name not in expected]:
        raise CheckpointError(f"The checkpoint has a weight {strangers[0]!r}, which the plan does not read. {_FIX}")
    if DIGEST in tensors and not np.array_equal(tensors[DIGEST], spec.frozen_digest):
        raise CheckpointError(f"The checkpoint is of a model with other frozen weights than the plan holds. {_FIX}")
