"""Loading a Keras model, and how its variables appear in checkpoints."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fl_client import checkpoints
from fl_client.authoring.front_end import SEED_PREFIX, WEIGHT_PREFIX
from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, describe


def load(model: Any) -> Any:
    """The built Keras model that `model` is, or is the path of."""
    if keras.backend.backend() != "tensorflow":
        raise InvalidArgumentError("Keras must use its TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if isinstance(model, str | os.PathLike):
        if not Path(model).exists():
            raise InvalidArgumentError(f"There is no model at {os.fspath(model)}. Save one with model.save().")
        try:
            model = keras.saving.load_model(Path(model).absolute(), compile=False)
        except Exception as error:
            raise InvalidArgumentError(
                f"Keras cannot load {os.fspath(model)}: {summary(error)} "
                "For a model with custom layers, load it yourself and use the Python API."
            ) from error
    if not isinstance(model, keras.Model):
        raise InvalidArgumentError(f"The model must be a keras.Model or a path, not {type(model).__name__}.")
    if not model.built:
        raise InvalidArgumentError("The model has no weights yet. Start it with keras.Input, or call it once.")
    return model


def summary(error: Exception) -> str:
    """An error's cause, without the stack and the dump of arguments that Keras and TensorFlow wrap it in."""
    lines = [line.strip() for line in str(error).split("Arguments received")[0].splitlines() if line.strip()]
    line = lines[-1] if lines and lines[0].startswith("in user code") else " ".join(lines[:2])
    return (line[:400].replace("\x1b[1m", "").replace("\x1b[0m", "").rstrip(".") or type(error).__name__) + "."


def look_up(get: Callable[[Any], Any], identifier: Any, what: str, examples: str) -> Any:
    """What Keras's `get` finds for a name, or an error that lists some `examples` of names."""
    try:
        return get(identifier)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(
            f"Cannot use {identifier!r} as a {what}: {summary(error)} Use one of Keras's names, such as {examples}."
        ) from error


def named_variables(model: Any) -> dict[str, Any]:
    """The variables by their names in a checkpoint.

    Weights go by their position, which survives saving and freezing; layer names need not be unique.
    """
    weights = {f"{WEIGHT_PREFIX}{index}": weight for index, weight in enumerate(model.weights)}
    known = set(map(id, weights.values()))
    seeds = (variable for variable in model.non_trainable_variables if id(variable) not in known)
    return weights | {f"{SEED_PREFIX}{index}": variable for index, variable in enumerate(seeds)}


def stored_value(variable: Any) -> Tensor:
    """A variable's value for a checkpoint, which cannot hold the uint32 that some Keras versions use for seeds."""
    value = np.asarray(variable.numpy())
    return value.astype(np.int64) if value.dtype == np.uint32 else value


def export(source: Any, state: PathLike | bytes, output: PathLike | None) -> Any:
    if output is not None:
        if Path(output).suffix != ".keras":
            raise InvalidArgumentError(f"The output's name must end in .keras, unlike {os.fspath(output)}.")
        publishing.check_destination(output, is_directory=False)
    model, tensors = load(source), checkpoints.load(state, Limits())
    wanted = {name: weight for name, weight in named_variables(model).items() if name.startswith(WEIGHT_PREFIX)}
    stored = [name for name in tensors if name.startswith(WEIGHT_PREFIX)]
    fix = "Use the model that the plan was built from, and a server state of that plan."
    if set(stored) != set(wanted):
        raise InvalidArgumentError(f"The state holds {len(stored)} weights, but the model has {len(wanted)}. {fix}")
    for name, weight in wanted.items():
        found, expected = (describe(value.dtype, value.shape) for value in (tensors[name], stored_value(weight)))
        if found != expected:
            raise InvalidArgumentError(f"Tensor {name!r} is {found}, but weight {weight.path} is {expected}. {fix}")
    model.set_weights([tensors[name] for name in wanted])
    if output is not None:
        with tempfile.TemporaryDirectory() as scratch:
            model.save(saved := Path(scratch) / "model.keras")
            publishing.publish_file(output, saved.read_bytes())
    return model
