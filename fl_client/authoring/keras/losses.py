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


def resolve(identifier: Any, from_logits: bool | None, analysis: OutputAnalysis) -> Any:
    """The `loss` for `model.compile`."""
    if isinstance(identifier, str) and (kind := _CROSS_ENTROPIES.get(identifier.lower().replace("_", ""))):
        return _InferringCrossEntropy(kind, analysis) if from_logits is None else kind(from_logits=from_logits)
    if from_logits is not None:
        raise InvalidArgumentError(
            "--from-logits (from_logits=) goes only with a cross-entropy that is given by name. Leave it out."
        )
    examples = "sparse_categorical_crossentropy, binary_crossentropy, mse, huber"
    return look_up(keras.losses.get, identifier, "loss", examples)


def is_sparse(loss: Any) -> bool:
    return "sparse" in _names(loss)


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
    return f"{type(loss).__name__} {getattr(loss, 'name', '')} {getattr(loss, '__name__', '')}".lower()


class _InferringCrossEntropy(keras.losses.Loss):  # type: ignore[misc]
    """A cross-entropy that sets `from_logits` by what it is called with, which `compute_loss` may have changed."""

    def __init__(self, kind: Any, analysis: OutputAnalysis) -> None:
        super().__init__(name=kind.__name__)
        self._kind = kind
        self._analysis = analysis
        self.from_logits = False

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        bounds = self._analysis.bounds(y_pred)
        self.from_logits = bounds.are_logits(binary="binary" in _names(self))
        if not (self.from_logits or bounds.are_probabilities):
            raise InvalidArgumentError(
                "Cannot tell whether the model gives logits or probabilities. Say which: --from-logits "
                "(from_logits=True) for logits, or --no-from-logits (from_logits=False) for probabilities."
            )
        return self._kind(from_logits=self.from_logits)(y_true, y_pred, sample_weight)
