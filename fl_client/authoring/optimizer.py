"""A Keras optimizer as a pure function, so that its state can be a loop's state."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from fl_client.common.errors import InvalidArgumentError

# Those whose whole rule is in `update_step`.
_KINDS = {
    name.lower(): getattr(keras.optimizers, name)
    for name in ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop", "Ftrl", "Lamb", "Lion")
}
_MOMENTUM = 0.9


class PureOptimizer:
    def __init__(self, identifier: Any, learning_rate: float | None, weights: Sequence[Any]) -> None:
        self._weights = weights
        original = _as_optimizer(identifier)
        config = original.get_config() | ({} if learning_rate is None else {"learning_rate": float(learning_rate)})
        optimizer = self._optimizer = original.from_config(config)
        optimizer._var_key = id  # it would look for a real variable behind each weight
        optimizer.build(weights)
        self._initial = [(variable.shape, variable.numpy().flat[0]) for variable in optimizer.variables]
        # On TensorFlow these three reach for the real variable, past Keras's stateless scope.
        for method in ("assign", "assign_add", "assign_sub"):
            setattr(optimizer, method, lambda variable, value, method=method: getattr(variable, method)(value))

    def initial_state(self) -> tuple[Any, ...]:
        """Each round starts afresh. Slots are uniform, so a fill spares the plan their size."""
        return tuple(tf.fill(shape, first) for shape, first in self._initial)

    def step(self, weights: Sequence[Any], state: Sequence[Any], gradients: Sequence[Any]) -> tuple[Any, Any]:
        """The new weights and the new state."""
        optimizer = self._optimizer
        mapping = [*zip(self._weights, weights, strict=True), *zip(optimizer.variables, state, strict=True)]
        used = [
            (weight, gradient)
            for weight, gradient in zip(self._weights, gradients, strict=True)
            if gradient is not None
        ]
        dense = self._clipped([tf.convert_to_tensor(gradient) for _, gradient in used])
        with keras.StatelessScope(mapping) as scope:
            rate = tf.convert_to_tensor(optimizer.learning_rate)
            for (weight, _), gradient in zip(used, dense, strict=True):
                if optimizer.weight_decay:
                    weight.assign_sub(weight * optimizer.weight_decay * rate)
                optimizer.update_step(gradient, weight, rate)
                if weight.constraint is not None:
                    weight.assign(weight.constraint(weight))
            optimizer.iterations.assign_add(1)
        return tuple(map(scope.get_current_value, self._weights)), tuple(
            map(scope.get_current_value, optimizer.variables)
        )

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        optimizer = self._optimizer
        if optimizer.clipnorm:
            return [tf.clip_by_norm(gradient, optimizer.clipnorm) for gradient in gradients]
        if optimizer.global_clipnorm:
            return clip_jointly(gradients, optimizer.global_clipnorm)
        if optimizer.clipvalue:
            return [tf.clip_by_value(gradient, -optimizer.clipvalue, optimizer.clipvalue) for gradient in gradients]
        return gradients


def clip_jointly(tensors: Sequence[Any], limit: float) -> list[Any]:
    """Like tf.clip_by_global_norm, but without passing through infinity when the norm is zero."""
    norm = tf.sqrt(tf.add_n([tf.cast(tf.reduce_sum(tf.square(tensor)), tf.float32) for tensor in tensors]))
    return [tensor * tf.cast(limit / tf.maximum(norm, limit), tensor.dtype) for tensor in tensors]


def _as_optimizer(identifier: Any) -> Any:
    name = identifier.lower() if isinstance(identifier, str) else None
    if name == "momentum":
        return keras.optimizers.SGD(momentum=_MOMENTUM)
    if name in _KINDS:
        return _KINDS[name]()
    if type(identifier) not in _KINDS.values():
        raise InvalidArgumentError(f"The optimizer must be one of momentum, {', '.join(_KINDS)}; not {identifier!r}.")
    if identifier.use_ema or identifier.gradient_accumulation_steps or identifier.loss_scale_factor:
        raise InvalidArgumentError("A plan's optimizer cannot average weights, accumulate gradients or scale the loss.")
    if any(value for name, value in vars(identifier).items() if name.startswith("_exclude_from_weight_decay")):
        raise InvalidArgumentError("A plan's optimizer cannot exclude weights from decay. Use a regularizer instead.")
    return identifier
