"""From the optimizer that a user gives or names to an unused copy of it, or a refusal."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import keras

from fl_client.common.errors import InvalidArgumentError

_KINDS = {
    name.lower(): getattr(keras.optimizers, name)
    for name in (
        *("SGD", "Adam", "AdamW", "Adamax", "Nadam", "Adagrad", "Adadelta", "Adafactor"),
        *("RMSprop", "Ftrl", "Lamb", "Lion", "Muon"),
    )
}
"""Those whose plans are tested against `fit`. Another class may keep state where a plan does not see it."""
_MOMENTUM = 0.9


def fresh_optimizer(identifier: Any, learning_rate: float | None, weights: Sequence[Any]) -> Any:
    """An optimizer that is not built yet. The caller's own is left alone."""
    name = identifier.lower() if isinstance(identifier, str) else None
    if name in (*_KINDS, "momentum"):
        identifier = keras.optimizers.SGD(momentum=_MOMENTUM) if name == "momentum" else _KINDS[name]()
    if type(identifier) is keras.optimizers.LossScaleOptimizer:
        _check_is_plain(identifier)
        inner = fresh_optimizer(identifier.inner_optimizer, learning_rate, weights)
        return keras.optimizers.LossScaleOptimizer(inner, identifier.initial_scale, identifier.dynamic_growth_steps)
    if type(identifier) is getattr(keras.optimizers, "MultiOptimizer", None):
        _check_is_plain(identifier)
        copy = functools.cache(lambda part: _copy(part, learning_rate, weights))
        return type(identifier)(lambda weight: copy(identifier._optimizer_map(weight)), identifier.loss_scale_factor)
    return _copy(identifier, learning_rate, weights)


def parts_of(optimizer: Any) -> list[Any]:
    """A built optimizer, and all those that it wraps."""
    if hasattr(optimizer, "inner_optimizer"):
        return [optimizer, *parts_of(optimizer.inner_optimizer)]
    return [optimizer, *getattr(optimizer, "optimizers", ())]


def _copy(optimizer: Any, learning_rate: float | None, weights: Sequence[Any]) -> Any:
    if type(optimizer) not in _KINDS.values():
        given = f"the class {type(optimizer).__name__}" if isinstance(optimizer, keras.Optimizer) else repr(optimizer)
        raise InvalidArgumentError(f"The optimizer must be one of momentum, {', '.join(_KINDS)}; not {given}.")
    _check_is_plain(optimizer)
    config = optimizer.get_config()
    if learning_rate is not None:
        config["learning_rate"] = float(learning_rate)
    elif callable(optimizer._learning_rate):  # a schedule's own config may leave out its settings
        config["learning_rate"] = optimizer._learning_rate
    copy = optimizer.from_config(config)
    # No config holds the exclusions.
    vars(copy).update({name: x for name, x in vars(optimizer).items() if name.startswith("_exclude_from_weight_decay")})
    excluded = getattr(optimizer, "_exclude_from_weight_decay", None)
    if excluded and not any(optimizer._var_key(weight) in excluded for weight in weights):
        raise InvalidArgumentError(
            "None of the weights that the optimizer excludes from decay is a trainable weight of this model. "
            "Give the model that they belong to, not a path, or exclude them by var_names."
        )
    return copy


def _check_is_plain(optimizer: Any) -> None:
    if replaced := [name for name in vars(optimizer) if inspect.isfunction(getattr(type(optimizer), name, None))]:
        raise InvalidArgumentError(
            f"The optimizer overrides {replaced[0]}, which a plan would not run. Use a plain one."
        )
