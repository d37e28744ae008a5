"""The loss that a user asks for, and whether it takes logits."""

from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.keras.logits import OutputAnalysis
from fl_client.authoring.keras.model import look_up
from fl_client.common.errors import InvalidArgumentError

_CROSS_ENTROPIES = {
    "bce": keras.losses.BinaryCrossentropy,
    "binarycrossentropy": keras.losses.BinaryCrossentropy,
    "binaryfocalcrossentropy": keras.losses.BinaryFocalCrossentropy,
    "categoricalcrossentropy": keras.losses.CategoricalCrossentropy,
    "categoricalfocalcrossentropy": keras.losses.CategoricalFocalCrossentropy,
    "sparsecategoricalcrossentropy": keras.losses.SparseCategoricalCrossentropy,
}


def resolve(identifiers: Any, from_logits: bool | None, analysis: OutputAnalysis) -> Any:
    """The `loss` for `model.compile`: one, a list or a dict, as `identifiers` is."""
    if from_logits is not None and not any(map(_cross_entropy, keras.tree.flatten(identifiers))):
        raise InvalidArgumentError("`from_logits=` goes only with a cross-entropy that is given by name. Leave it out.")

    def resolve_one(identifier: Any) -> Any:
        if kind := _cross_entropy(identifier):
            return NamedCrossEntropy(identifier, kind, from_logits, analysis)
        examples = "sparse_categorical_crossentropy, binary_crossentropy, mse, huber"
        look_up(keras.losses.get, identifier, "loss", examples)
        return identifier

    return keras.tree.map_structure(resolve_one, identifiers)


def _cross_entropy(identifier: Any) -> Any:
    return _CROSS_ENTROPIES.get(identifier.lower().replace("_", "")) if isinstance(identifier, str) else None


def is_sparse(loss: Any) -> bool:
    return "sparse" in _names(loss)


def splits_at_zero(loss: Any) -> bool:
    """Whether it takes one score as the second class when that is positive, and not when it is above a half."""
    return loss is not None and (getattr(loss, "from_logits", False) or "hinge" in _names(loss))


def is_ctc(loss: Any) -> bool:
    loss = keras.losses.get(loss)
    return loss is keras.losses.ctc or isinstance(loss, keras.losses.CTC)


def takes_the_output_s_shape(loss: Any) -> bool:
    """Whether that is known without trying, of a loss that is not sparse."""
    return loss is None or isinstance(loss, NamedCrossEntropy)


def probabilities(loss: Any, logits: Any) -> Any:
    """What a loss with `from_logits` makes of its logits."""
    if "binary" in _names(loss) or logits.shape[-1] == 1:
        result = tf.sigmoid(logits)
    else:
        result = tf.nn.softmax(logits, getattr(loss, "axis", -1))
    if (mask := getattr(logits, "_keras_mask", None)) is not None:
        result._keras_mask = mask
    return result


def _names(loss: Any) -> str:
    loss = keras.losses.get(loss)
    kind = loss.kind if isinstance(loss, NamedCrossEntropy) else type(loss)
    return f"{kind.__name__} {getattr(loss, 'name', '')} {getattr(loss, '__name__', '')}".lower()


class NamedCrossEntropy(keras.losses.Loss):  # type: ignore[misc]
    """Unless it is told, it sets `from_logits` by what it is called with, which `compute_loss` may have changed."""

    def __init__(self, name: str, kind: Any, from_logits: bool | None, analysis: OutputAnalysis) -> None:
        super().__init__(name=name)
        self.kind = kind
        self.is_told = from_logits is not None
        self.from_logits = bool(from_logits)
        self._analysis = analysis

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if not (self.is_told or self._analysis.is_finished):
            bounds = self._analysis.bounds(y_pred)
            self.from_logits = bounds.are_logits(binary="binary" in _names(self))
            if not (self.from_logits or bounds.are_probabilities):
                raise InvalidArgumentError(
                    "Cannot tell whether the model gives logits or probabilities. Say which: "
                    "`from_logits=True` for logits, or `from_logits=False` for probabilities."
                )
        return self.kind(from_logits=self.from_logits)(y_true, y_pred, sample_weight)
