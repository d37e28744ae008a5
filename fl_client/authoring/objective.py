"""A model's loss and metrics, and the features that they need."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.keras_model import summary
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError

_AUTOMATIC_NAME = re.compile(r"(input_layer|input|keras_tensor)(_\d+)?")
_CROSS_ENTROPIES = {
    "binarycrossentropy": keras.losses.BinaryCrossentropy,
    "binaryfocalcrossentropy": keras.losses.BinaryFocalCrossentropy,
    "categoricalcrossentropy": keras.losses.CategoricalCrossentropy,
    "categoricalfocalcrossentropy": keras.losses.CategoricalFocalCrossentropy,
    "sparsecategoricalcrossentropy": keras.losses.SparseCategoricalCrossentropy,
}


class Objective:
    def __init__(self, model: Any, recipe: Recipe) -> None:
        self._model = model
        self._recipe = recipe
        if len(getattr(model, "outputs", None) or ()) > 1:
            raise InvalidArgumentError("The model has several outputs, but a plan trains one. Keep one of them.")
        self.loss = _loss(recipe.loss, _gives_logits(model))
        self._has_class_labels = "sparse" in self.loss.name.lower()
        self.metrics: dict[str, Any] = {}
        for identifier in recipe.metrics:
            metric = self._metric(identifier)
            name = re.sub(r"[^\w.]", "_", identifier if isinstance(identifier, str) else metric.name, flags=re.ASCII)
            if name in self.metrics or name == "loss":
                raise InvalidArgumentError(f"Two metrics are called {name!r}. Name each once.")
            self.metrics[name] = metric

    def batches(self, examples: Any) -> Any:
        """A dataset of (inputs, labels)."""
        if self._recipe.preprocess is not None:
            batches = self._recipe.preprocess(examples)
            if not isinstance(batches, tf.data.Dataset) or not _is_pair(batches.element_spec):
                raise InvalidArgumentError("preprocess must return a tf.data.Dataset of (inputs, labels) batches.")
            return batches
        inputs, label = self._input_features(), self._recipe.label
        if label in inputs:
            raise InvalidArgumentError(
                f"The label and an input are both called {label!r}. Name the label with --label."
            )
        features = {name: _feature(name, tensor.shape[1:], tensor.dtype) for name, tensor in inputs.items()}
        features[label] = self._label_feature()

        def parse(serialized: Any) -> tuple[Any, Any]:
            parsed = tf.io.parse_example(serialized, features)
            values = [tf.cast(parsed[name], tensor.dtype) for name, tensor in inputs.items()]
            if self._inputs_by_key():
                return dict(zip(inputs, values, strict=True)), parsed[label]
            return tuple(values) if len(values) > 1 else values[0], parsed[label]

        return examples.batch(self._recipe.batch_size).map(parse)

    def probabilities(self, predictions: Any) -> Any:
        """Metrics such as AUC cannot take logits."""
        if not getattr(self.loss, "from_logits", False):
            return predictions
        result = tf.sigmoid(predictions) if "binary" in self.loss.name.lower() else tf.nn.softmax(predictions)
        if (mask := getattr(predictions, "_keras_mask", None)) is not None:
            result._keras_mask = mask
        return result

    def _inputs_by_key(self) -> dict[str, Any]:
        """Empty unless the model takes a dict. A Sequential model has no `input`."""
        declared = getattr(self._model, "input", None)
        return dict(declared) if isinstance(declared, dict) else {}

    def _input_features(self) -> dict[str, Any]:
        inputs = getattr(self._model, "inputs", None)
        if not inputs:
            raise InvalidArgumentError("The model declares no inputs. Start it with keras.Input, or pass preprocess=.")
        if by_key := self._inputs_by_key():
            return by_key
        if len(inputs) == 1 and _AUTOMATIC_NAME.fullmatch(inputs[0].name):
            return {"x": inputs[0]}
        return {tensor.name: tensor for tensor in inputs}

    def _label_feature(self) -> Any:
        shape = self._model.outputs[0].shape[1 : -1 if self._has_class_labels else None]
        dtype = self._recipe.label_dtype or ("int64" if self._has_class_labels else "float32")
        return _feature(self._recipe.label, shape, dtype)

    def _metric(self, identifier: Any) -> Any:
        if identifier in ("accuracy", "acc"):
            is_binary = "binary" in self.loss.name.lower() or self._model.outputs[0].shape[-1] == 1
            identifier = (
                "sparse_categorical" if self._has_class_labels else "binary" if is_binary else "categorical"
            ) + "_accuracy"
        with _looking_up("metric", identifier, "accuracy, auc, precision, recall, mae"):
            metric = keras.metrics.get(identifier)
        if isinstance(metric, keras.Metric):
            return metric.from_config(metric.get_config())  # the caller's own keeps its state
        return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)


def _is_pair(spec: Any) -> bool:
    return isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[1], tf.TensorSpec)


def _feature(name: str, shape: tuple[int | None, ...], dtype: str) -> Any:
    parsed = tf.string if dtype == "string" else tf.float32 if "float" in dtype else tf.int64
    if None in shape[1:]:
        raise InvalidArgumentError(
            f"Only the first dimension of {name!r} may vary. Fix its shape, or pass preprocess=."
        )
    if None in shape:  # padded with zeros to the longest in the batch
        return tf.io.FixedLenSequenceFeature(shape[1:], parsed, allow_missing=True)
    return tf.io.FixedLenFeature(shape, parsed)


def _gives_logits(model: Any) -> bool:
    layer = model.layers[-1] if model.layers else None
    if isinstance(layer, keras.layers.TimeDistributed):
        layer = layer.layer
    if isinstance(layer, keras.Model):
        return _gives_logits(layer)
    return getattr(layer, "activation", None) is keras.activations.linear


class _FunctionLoss(keras.losses.Loss):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(name=getattr(function, "__name__", "loss").strip("<>"))
        self.call = function


def _loss(identifier: Any, gives_logits: bool) -> Any:
    """A cross-entropy given by name would take logits for probabilities, and learn nothing."""
    if isinstance(identifier, str) and (kind := _CROSS_ENTROPIES.get(identifier.lower().replace("_", ""))):
        return kind(from_logits=gives_logits)
    with _looking_up("loss", identifier, "sparse_categorical_crossentropy, binary_crossentropy, mse, huber"):
        loss = keras.losses.get(identifier)
        if loss is None:
            raise ValueError("It is required")
    return loss if isinstance(loss, keras.losses.Loss) else _FunctionLoss(loss)


@contextlib.contextmanager
def _looking_up(what: str, identifier: Any, examples: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(
            f"Cannot use {identifier!r} as a {what}: {summary(error)} Use one of Keras's names, such as {examples}."
        ) from error
