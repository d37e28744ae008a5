"""From a server's state back to a model."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fl_client import checkpoints
from fl_client.authoring.frozen import MISMATCH_FIX, check_digest
from fl_client.authoring.keras import litert
from fl_client.authoring.keras.model import load, named_variables, stored_dtype, stored_value
from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, describe
from fl_client.plan.state_names import DIGEST, WEIGHT_PREFIX


def export(source: Any, state: PathLike | bytes, output: PathLike | None) -> Any:
    if output is not None:
        if Path(output).suffix not in _WRITERS:
            raise InvalidArgumentError(f"The output's name must end in .keras or .tflite, unlike {os.fspath(output)}.")
        publishing.check_destination(output, is_directory=False)
    model = load(source)
    for weight, value in _trained_weights(model, checkpoints.load(state, Limits())):
        weight.assign(value)
    if output is not None:
        publishing.publish_file(output, _WRITERS[Path(output).suffix](model))
    return model


def _trained_weights(model: Any, state: Mapping[str, Tensor]) -> list[tuple[Any, Tensor]]:
    """The model's weights that the state holds, with their values. The others were embedded in the plan."""
    weights = {name: weight for name, weight in named_variables(model).items() if name.startswith(WEIGHT_PREFIX)}
    stored = {name: value for name, value in state.items() if name.startswith(WEIGHT_PREFIX)}
    missing = weights.keys() - stored.keys()
    if stored.keys() - weights.keys() or (missing and DIGEST not in state):
        raise InvalidArgumentError(
            f"The state holds {len(stored)} weights, but the model has {len(weights)}. {MISMATCH_FIX}"
        )
    for name, value in stored.items():
        found = describe(value.dtype, value.shape)
        expected = describe(np.dtype(stored_dtype(weights[name])), tuple(weights[name].shape))
        if found != expected:
            raise InvalidArgumentError(
                f"Tensor {name!r} is {found}, but weight {weights[name].path} is {expected}. {MISMATCH_FIX}"
            )
    check_digest(state, {name: stored_value(weights[name]) for name in missing})
    return [(weights[name], value) for name, value in stored.items()]


def _keras_file(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        model.save(saved := Path(scratch) / "model.keras")
        return saved.read_bytes()


_WRITERS = {".keras": _keras_file, ".tflite": litert.flatbuffer}
