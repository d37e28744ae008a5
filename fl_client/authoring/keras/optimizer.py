"""A Keras optimizer that works in a stateless scope, which on TensorFlow it otherwise cannot."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.clipping import clip_jointly
from fl_client.common.errors import InvalidArgumentError

# Those whose whole rule is in `update_step`.
_KINDS = {
    name.lower(): getattr(keras.optimizers, name)
    for name in ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop", "Ftrl", "Lamb", "Lion")
}
_MOMENTUM = 0.9


class StatelessOptimizer:
    def __init__(self, identifier: Any, learning_rate: float | None, weights: Sequence[Any]) -> None:
        if overwritten := [weight.path for weight in weights if weight.overwrite_with_gradient]:
            raise InvalidArgumentError(
                f"A plan cannot train {overwritten[0]}, which has overwrite_with_gradient set, as float8 layers do. "
                "Use a model without it."
            )
        self._weights = weights
        optimizer = self.keras_optimizer = _fresh_copy(_as_optimizer(identifier), learning_rate)
        optimizer._var_key = id  # it would look for a real variable behind each weight
        optimizer.build(weights)
        self._initial = [(variable.shape, variable.numpy().flat[0]) for variable in optimizer.variables]
        # On TensorFlow these three reach for the real variable, past Keras's stateless scope.
        optimizer.assign = lambda variable, value: variable.assign(tf.convert_to_tensor(value))
        optimizer.assign_add = lambda variable, value: variable.assign_add(tf.convert_to_tensor(value))
        optimizer.assign_sub = lambda variable, value: variable.assign_sub(tf.convert_to_tensor(value))

    def initial_state(self) -> tuple[Any, ...]:
        """The optimizer's variables as each round starts. Slots are uniform, so a fill spares the plan their size."""
        return tuple(tf.fill(shape, first) for shape, first in self._initial)

    def apply(self, gradients: Sequence[Any]) -> None:
        """Updates the weights and the optimizer's variables, in the current stateless scope."""
        optimizer = self.keras_optimizer
        weights = [weight for weight, gradient in zip(self._weights, gradients, strict=True) if gradient is not None]
        if not weights:
            raise InvalidArgumentError(
                "The loss has no gradient for any trainable weight, so nothing would be learned."
            )
        gradients = self._clipped([gradient for gradient in gradients if gradient is not None])
        # An embedding's gradient has a slice for each use of an id. Keras clips and squares those one by one,
        # so only SGD, whose rule is linear, may have them added up first.
        if isinstance(optimizer, keras.optimizers.SGD):
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        rate = tf.convert_to_tensor(optimizer.learning_rate)
        for weight, gradient in zip(weights, gradients, strict=True):
            if optimizer.weight_decay:
                weight.assign_sub(weight * optimizer.weight_decay * rate)
            optimizer.update_step(gradient, weight, rate)
        for weight in weights:
            if weight.constraint is not None:
                weight.assign(weight.constraint(weight))
        optimizer.iterations.assign_add(1)

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        optimizer = self.keras_optimizer
        values = [each.values if isinstance(each, tf.IndexedSlices) else each for each in gradients]
        if optimizer.clipnorm:
            values = [tf.clip_by_norm(value, optimizer.clipnorm) for value in values]
        elif optimizer.global_clipnorm:
            values = clip_jointly(values, optimizer.global_clipnorm)
        elif optimizer.clipvalue:
            values = [tf.clip_by_value(value, -optimizer.clipvalue, optimizer.clipvalue) for value in values]
        return [
            tf.IndexedSlices(value, each.indices, each.dense_shape) if isinstance(each, tf.IndexedSlices) else value
            for each, value in zip(gradients, values, strict=True)
        ]


def _fresh_copy(optimizer: Any, learning_rate: float | None) -> Any:
    config = optimizer.get_config()
    if learning_rate is not None:
        config["learning_rate"] = float(learning_rate)
    elif callable(optimizer._learning_rate):  # a schedule's own config may leave out its settings
        config["learning_rate"] = optimizer._learning_rate
    return optimizer.from_config(config)


def _as_optimizer(identifier: Any) -> Any:
    name = identifier.lower() if isinstance(identifier, str) else None
    if name == "momentum":
        return keras.optimizers.SGD(momentum=_MOMENTUM)
    if name in _KINDS:
        return _KINDS[name]()
    if type(identifier) not in _KINDS.values():
        given = (
            f"the class {type(identifier).__name__}" if isinstance(identifier, keras.Optimizer) else repr(identifier)
        )
        raise InvalidArgumentError(f"The optimizer must be one of momentum, {', '.join(_KINDS)}; not {given}.")
    if replaced := [name for name in vars(identifier) if inspect.isfunction(getattr(type(identifier), name, None))]:
        raise InvalidArgumentError(
            f"The optimizer overrides {replaced[0]}, which a plan would not run. Use a plain one."
        )
    if identifier.use_ema or identifier.gradient_accumulation_steps or identifier.loss_scale_factor:
        raise InvalidArgumentError("A plan's optimizer cannot average weights, accumulate gradients or scale the loss.")
    if any(value for name, value in vars(identifier).items() if name.startswith("_exclude_from_weight_decay")):
        raise InvalidArgumentError("A plan's optimizer cannot exclude weights from decay. Use a regularizer instead.")
    return identifier
