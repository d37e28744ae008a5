"""Loading a Keras model, and how its variables appear in checkpoints."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from fl_client.authoring.front_end import SEED_PREFIX
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.plan.state_names import WEIGHT_PREFIX

_EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
_NOISE = re.compile(r"\x1b\[\dm|\[?\[?\{\{.*?\}\}\]?\]?|Error in user-defined function .*? Iterator::\S+|\[Op:\w+\].*")
"""Terminal codes, and TensorFlow's names for the node and the pipeline that failed."""
_CHANNEL_AXES = (
    (layers.Embedding, "embeddings", 0),
    ((layers.DepthwiseConv1D, layers.DepthwiseConv2D), "kernel", -2),
    ((layers.SeparableConv1D, layers.SeparableConv2D), "depthwise_kernel", -2),
    ((layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose), "kernel", -2),
)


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
    return (_NOISE.sub("", line).strip()[:400].rstrip(".") or type(error).__name__) + "."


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


def stored_dtype(variable: Any) -> str:
    """A checkpoint holds no bfloat16, nor the uint32 that some Keras versions use for seeds."""
    return {"bfloat16": "float32", "uint32": "int64"}.get(variable.dtype, variable.dtype)


def stored_value(variable: Any) -> Tensor:
    return np.asarray(variable.numpy(), stored_dtype(variable))


def channel_axes(model: Any) -> dict[str, int]:
    """For the weights whose channels are not their last axis, the axis."""
    axes = {}
    for layer in model._flatten_layers():
        for kinds, attribute, axis in _CHANNEL_AXES:
            if isinstance(layer, kinds):
                axes.update({id(weight): axis for weight in layer.weights if weight.name == attribute})
    return {name: axes[id(variable)] for name, variable in named_variables(model).items() if id(variable) in axes}


def overrides(model: Any, method: str) -> bool:
    return getattr(getattr(model, method, None), "__func__", None) is not getattr(keras.Model, method, None)


def layers_of(model: Any, kinds: Any) -> list[Any]:
    """The instances of a class, or of any in a tuple, at any depth."""
    return [layer for layer in model._flatten_layers() if isinstance(layer, kinds)]


def stateful_layers(model: Any) -> list[Any]:
    """The recurrent layers that keep their states from one batch to the next."""
    return [layer for layer in layers_of(model, layers.RNN) if layer.states]


def epsilon(model: Any) -> float:
    """The relative rounding of the coarsest type that a layer computes in."""
    return max(_EPSILONS.get(layer.compute_dtype, _EPSILONS["float32"]) for layer in model._flatten_layers())
