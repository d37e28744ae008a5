"""The batches that a model takes, parsed from serialized examples."""

import re
from typing import Any

import tensorflow as tf

from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError

_AUTOMATIC_NAME = re.compile(r"(input_layer|input|keras_tensor)(_\d+)?")


def batches(examples: Any, model: Any, recipe: Recipe, *, sparse_labels: bool) -> Any:
    """A dataset of (inputs, labels). Sparse labels are class numbers, so they lack the output's last dimension."""
    if recipe.preprocess is not None:
        dataset = recipe.preprocess(examples)
        if not isinstance(dataset, tf.data.Dataset) or not _is_pair(dataset.element_spec):
            raise InvalidArgumentError("preprocess must return a tf.data.Dataset of (inputs, labels) batches.")
        return dataset
    inputs, label = _inputs_by_feature(model), recipe.label
    if label in inputs:
        raise InvalidArgumentError(f"The label and an input are both called {label!r}. Name the label with --label.")
    features = {name: _feature(name, tensor.shape[1:], tensor.dtype) for name, tensor in inputs.items()}
    output_shape = model.outputs[0].shape[1:]
    if sparse_labels:
        features[label] = _feature(label, output_shape[:-1], recipe.label_dtype or "int64")
    else:
        features[label] = _feature(label, output_shape, recipe.label_dtype or "float32")

    def parse(serialized: Any) -> tuple[Any, Any]:
        parsed = tf.io.parse_example(serialized, features)
        values = [tf.cast(parsed[name], tensor.dtype) for name, tensor in inputs.items()]
        if _takes_dict(model):
            return dict(zip(inputs, values, strict=True)), parsed[label]
        return tuple(values) if len(values) > 1 else values[0], parsed[label]

    return examples.batch(recipe.batch_size).map(parse)


def _takes_dict(model: Any) -> bool:
    return isinstance(getattr(model, "input", None), dict)  # a Sequential model has no `input`


def _inputs_by_feature(model: Any) -> dict[str, Any]:
    inputs = getattr(model, "inputs", None)
    if not inputs:
        raise InvalidArgumentError("The model declares no inputs. Start it with keras.Input, or pass preprocess=.")
    if _takes_dict(model):
        return dict(model.input)
    if len(inputs) == 1 and _AUTOMATIC_NAME.fullmatch(inputs[0].name):
        return {"x": inputs[0]}
    return {tensor.name: tensor for tensor in inputs}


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
