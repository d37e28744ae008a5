"""A Keras model as a `.tflite` file for inference: builtin ops alone, and tried in LiteRT's interpreter."""

import logging
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from fl_client.authoring.conversion import first_error
from fl_client.authoring.keras.features import as_argument, inputs_by_feature
from fl_client.authoring.keras.model import epsilon, stateful_layers, summary
from fl_client.authoring.keras.outputs import declared_outputs
from fl_client.common.errors import InvalidArgumentError

_log = logging.getLogger(__name__)

_TOLERANCE = 2e-3
_VARYING_SIZE = 32
"""For the trial. It leaves an image enough to be halved five times."""


class _Unfit(Exception):  # noqa: N818
    """Why stock LiteRT does not run a model."""


def flatbuffer(model: Any) -> bytes:
    if not getattr(model, "inputs", None):
        raise InvalidArgumentError(
            "A .tflite file needs the inputs' shapes, which a subclassed model does not declare. "
            "Export keras.Model(inputs, model(inputs)), with inputs from keras.Input."
        )
    declared = model.inputs[0].shape[0]
    try:
        try:
            return _converted(model, declared)
        except _Unfit:
            if declared is not None:
                raise
        content = _converted(model, 1)  # a recurrent layer's loop has builtins only for a known batch size
    except _Unfit as error:
        raise InvalidArgumentError(
            f"Stock LiteRT cannot run this model: {error}. Replace that part of it, or export a .keras file."
        ) from error
    _log.warning("The .tflite file takes one example at a time: LiteRT cannot vary this model's batch size.")
    return content


def _converted(model: Any, batch_size: int | None) -> bytes:
    inputs = inputs_by_feature(model)
    specs = [tf.TensorSpec([batch_size, *x.shape[1:]], x.dtype, name) for name, x in inputs.items()]
    module = _Inference(model)
    try:
        function = tf.function(module.infer, autograph=False).get_concrete_function(*specs)
    except Exception as error:  # the model is the user's code
        raise _Unfit(f"it cannot be traced: {summary(error).rstrip('.')}") from error
    try:
        content = tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
    except Exception as error:  # the converter's own type is not public
        raise _Unfit(_lacking_ops(model, function.graph, error) or first_error(error)) from error
    _try_in_litert(content, _Inference(model), specs, max(_TOLERANCE, 8 * epsilon(model)))
    return content


class _Inference(tf.Module):  # type: ignore[misc]
    """The model with its weights as constants. Only the states of recurrent layers stay variables, from zero."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        states = keras.tree.flatten([layer.states for layer in stateful_layers(model)])
        self._states = [tf.Variable(tf.zeros(each.shape, each.dtype), trainable=False) for each in states]
        constants = [(each, tf.convert_to_tensor(each.value)) for each in model.variables]
        names = declared_outputs(model).names

        def infer(*inputs: Any) -> dict[str, Any]:
            current = [(each, value.read_value()) for each, value in zip(states, self._states, strict=True)]
            with keras.StatelessScope([*constants, *current]) as scope:
                outputs = keras.tree.flatten(model(as_argument(model, inputs), training=False))
            for each, value in zip(states, self._states, strict=True):
                value.assign(scope.get_current_value(each))
            are_usable = len(outputs) > 1 and len(set(names)) == len(outputs)
            return {names[index] if are_usable else f"output_{index}": x for index, x in enumerate(outputs)}

        self.infer = infer  # a closure, so that the converter does not find the model and save its variables too


def _lacking_ops(model: Any, graph: Any, error: Exception) -> str | None:
    """The ops that have no builtin, and the first layer that has one of them."""
    lacking = [op for listed in re.findall(r"(?:TF Select|Custom) ops: (.+)", str(error)) for op in listed.split(", ")]
    if not lacking:
        return None
    scopes = [
        scope for op in graph.get_operations() if op.type in lacking for scope in reversed(op.name.split("/")[:-1])
    ]
    names = {layer.name for layer in model._flatten_layers(include_self=False)}
    # TensorFlow numbers a scope that it has seen before.
    layer = next((name for scope in scopes for name in (scope.rpartition("_")[0], scope) if name in names), None)
    return f"it has no builtin op for {', '.join(lacking)}" + (f", in layer {layer}" if layer else "")


def _try_in_litert(content: bytes, module: _Inference, specs: list[Any], tolerance: float) -> None:
    rng = np.random.default_rng(0)
    inputs = [_made_up(spec, rng) for spec in specs]
    try:
        expected = module.infer(*map(tf.constant, inputs))
    except Exception as error:  # the model is the user's code
        _log.warning("The .tflite file was not tried, since Keras fails on made-up inputs: %s", summary(error))
        return
    try:
        run = Interpreter(model_content=content).get_signature_runner()
        got = run(**{spec.name: x for spec, x in zip(specs, inputs, strict=True)})
    except (RuntimeError, ValueError) as error:
        raise _Unfit(summary(error).rstrip(".")) from error
    for name, tensor in expected.items():
        if not _is_close(got[name], tensor.numpy(), tolerance):
            raise _Unfit(f"its {name} is not what Keras computes")


def _made_up(spec: tf.TensorSpec, rng: np.random.Generator) -> Any:
    shape = [spec.shape[0] or 2, *(size or _VARYING_SIZE for size in spec.shape[1:])]
    values = rng.uniform(size=shape) if spec.dtype.is_floating else rng.integers(2, size=shape)
    return values.astype(bytes if spec.dtype == tf.string else spec.dtype.as_numpy_dtype)


def _is_close(got: Any, expected: Any, tolerance: float) -> bool:
    if got.shape != expected.shape or expected.dtype.kind != "f":
        return bool(np.array_equal(got, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(got, expected, rtol=0, atol=tolerance * scale + 1e-5, equal_nan=True))
