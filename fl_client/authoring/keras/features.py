"""The batches that a model takes, parsed from serialized examples."""

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from fl_client.authoring.defaults import default_values
from fl_client.authoring.graphs.graph import Spec
from fl_client.authoring.keras.outputs import Outputs
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.text_labels import TextLabel
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import dtype_name

_AUTOMATIC_NAME = re.compile(r"(input_layer|input|keras_tensor)(_\d+)?")
_ONLY_FOR_DEFAULT_PARSING = ("sample_weight", "label_shape")


def preprocessed(examples: Any, recipe: Recipe) -> Any:
    """The user's own batches."""
    assert recipe.preprocess is not None
    for name in _ONLY_FOR_DEFAULT_PARSING:
        if getattr(recipe, name) is not None:
            raise InvalidArgumentError(
                f"`preprocess=` does all the parsing, so `{name}=` has no use. "
                "Leave it out, and return (inputs, labels, sample_weights) batches."
            )
    if recipe.defaults:
        raise InvalidArgumentError(
            "`preprocess=` does all the parsing, so `defaults=` has no use. Give its features a default_value instead."
        )
    dataset = recipe.preprocess(examples)
    if isinstance(dataset, tf.data.Dataset):
        spec = dataset.element_spec
        parts = len(spec) if isinstance(spec, tuple) else 1
        if parts in (2, 3) or (parts == 1 and recipe.loss is None):
            return dataset
    raise InvalidArgumentError(
        "`preprocess=` must return a tf.data.Dataset of (inputs, labels) or (inputs, labels, sample_weights) batches."
    )


class DefaultParser:
    """Parses a feature for each input, for each label, and for the sample weights."""

    def __init__(self, model: Any, recipe: Recipe, outputs: Outputs, labels: Sequence[Spec | TextLabel | None]) -> None:
        """`labels` has an entry for each output."""
        self._model = model
        self._inputs = inputs_by_feature(model)
        self._features = {name: _feature(name, each.shape[1:], each.dtype) for name, each in self._inputs.items()}
        names = outputs.names if len(outputs) > 1 else [recipe.label]
        self._labels = [None if label is None else name for name, label in zip(names, labels, strict=True)]
        self._weights = outputs.each(recipe.sample_weight, "sample_weight")
        self.label_texts: dict[str, Sequence[str]] = {}
        for name, label in zip(names, labels, strict=True):
            if isinstance(label, TextLabel):
                self.label_texts[name], label = label.classes.names, label.feature
            if label is not None:
                self._add(name, _feature(name, label.shape or (), dtype_name(label.dtype)), len(outputs))
        for name in dict.fromkeys(filter(None, self._weights)):
            if not isinstance(name, str) or name in self._features:
                raise InvalidArgumentError("`sample_weight=` must name a feature that is neither an input nor a label.")
            self._features[name] = _feature(name, (), "float32")
        specs = {name: _spec(feature) for name, feature in self._features.items()}
        for name, value in default_values(recipe.defaults, specs, self.label_texts).items():
            self._features[name] = self._features[name]._replace(default_value=value)

    def _add(self, label: str, feature: Any, outputs: int) -> None:
        if label in self._features:
            fix = "Name the label with `label=`." if outputs == 1 else "Return the outputs as a dict, with other names."
            raise InvalidArgumentError(f"A label and another feature are both called {label!r}. {fix}")
        self._features[label] = feature

    def parse(self, serialized: Any) -> Any:
        """The features by name."""
        return tf.io.parse_example(serialized, self._features)

    def inputs(self, parsed: Any) -> Any:
        return as_argument(self._model, [tf.cast(parsed[name], each.dtype) for name, each in self._inputs.items()])

    def labels(self, parsed: Any) -> list[Any]:
        return [parsed.get(name) for name in self._labels]

    def weights(self, parsed: Any) -> list[Any]:
        return [parsed.get(name) for name in self._weights]

    @property
    def optional_labels(self) -> list[str]:
        """Those of varying length, which parse as empty where an example lacks them."""
        return [
            name for name in self._labels if name and isinstance(self._features[name], tf.io.FixedLenSequenceFeature)
        ]


def inputs_by_feature(model: Any) -> dict[str, Any]:
    if _takes_dict(model):
        return dict(model.input)
    if len(model.inputs) == 1 and _AUTOMATIC_NAME.fullmatch(model.inputs[0].name):
        return {"x": model.inputs[0]}
    return {tensor.name: tensor for tensor in model.inputs}


def as_argument(model: Any, values: Sequence[Any]) -> Any:
    """What to call the model with, from a value for each of `inputs_by_feature`."""
    if _takes_dict(model):
        return dict(zip(model.input, values, strict=True))
    return tuple(values) if len(values) > 1 else values[0]


def _takes_dict(model: Any) -> bool:
    return isinstance(getattr(model, "input", None), dict)  # a Sequential model has no `input`


def _feature(name: str, shape: Sequence[int | None], dtype: str) -> Any:
    parsed = tf.string if dtype == "string" else tf.float32 if "float" in dtype else tf.int64
    if None in shape[1:]:
        raise InvalidArgumentError(
            f"Only the first dimension of {name!r} may vary. Fix its shape, or give `preprocess=`."
        )
    if None in shape:  # padded with zeros to the longest in the batch
        return tf.io.FixedLenSequenceFeature(shape[1:], parsed, allow_missing=True)
    return tf.io.FixedLenFeature(shape, parsed)


def _spec(feature: Any) -> Spec:
    varying = (None,) if isinstance(feature, tf.io.FixedLenSequenceFeature) else ()
    return Spec(feature.dtype.as_numpy_dtype, (*varying, *feature.shape))
