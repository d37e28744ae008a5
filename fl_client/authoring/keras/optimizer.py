"""A Keras optimizer that works in a stateless scope, which on TensorFlow it otherwise cannot."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.front_end import Adjustments, State
from fl_client.authoring.keras.optimizer_choice import fresh_optimizer, parts_of
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError

_log = logging.getLogger(__name__)


def for_fit(recipe: Recipe, weights: Sequence[Any]) -> Any:
    """An ordinary optimizer, with which `fit` trains as a plan does in its first round."""
    rate = recipe.learning_rate
    return fresh_optimizer(recipe.optimizer, float(rate(tf.constant(0))) if callable(rate) else rate, weights)


class StatelessOptimizer:
    def __init__(self, recipe: Recipe, weights: Mapping[str, Any], *, is_float16: bool = False) -> None:
        """`weights` are the trainable ones, by their names in the checkpoint."""
        if overwritten := [weight.path for weight in weights.values() if weight.overwrite_with_gradient]:
            raise InvalidArgumentError(
                f"A plan cannot train {overwritten[0]}, which has overwrite_with_gradient set, as float8 layers do. "
                "Use a model without it."
            )
        self._weights = weights
        rate = 1.0 if callable(recipe.learning_rate) else recipe.learning_rate  # a schedule comes as a factor
        optimizer = self.keras_optimizer = fresh_optimizer(recipe.optimizer, rate, list(weights.values()))
        optimizer.build(list(weights.values()))
        if is_float16 and not (optimizer.loss_scale_factor or hasattr(optimizer, "dynamic_scale")):
            # Every round would search for the scale anew, and a device with few batches might skip them all.
            _log.warning(
                "The plan does not scale the loss: it trains as Keras does with auto_scale_loss=False. "
                "To scale it, give the optimizer a loss_scale_factor, or wrap it in a LossScaleOptimizer."
            )
        self._parts = parts_of(optimizer)
        if any(callable(part._learning_rate) for part in self._parts):
            _log.warning(
                "The optimizer's own schedule counts a device's steps, and starts again in each round. "
                "For one that counts rounds, give it as `learning_rate=`."
            )
        for part in self._parts:
            part.__class__ = _stateless(part.__class__)
        self.variables = optimizer.variables
        self._initial = [(each.shape, each.numpy().flat[0]) for each in self.variables]

    def initial_state(self) -> tuple[Any, ...]:
        """The optimizer's variables as each round starts. Slots are uniform, so a fill spares the plan their size."""
        return tuple(tf.fill(shape, first) for shape, first in self._initial)

    def scale_loss(self, loss: Any) -> Any:
        return self.keras_optimizer.scale_loss(loss)

    def apply(self, gradients: Sequence[Any], adjustments: Adjustments) -> None:
        """Updates the weights and the optimizer's variables, in the current stateless scope."""
        if all(gradient is None for gradient in gradients):
            raise InvalidArgumentError(
                "The loss has no gradient for any trainable weight, so nothing would be learned."
            )
        gradients = [
            self._with_term(gradient, adjustments.gradients.get(name))
            for name, gradient in zip(self._weights, gradients, strict=True)
        ]
        for weight, gradient in zip(self._weights.values(), gradients, strict=True):
            if self.keras_optimizer.loss_scale_factor and isinstance(gradient, tf.IndexedSlices):
                raise InvalidArgumentError(
                    f"Keras cannot use loss_scale_factor on {weight.path}, whose gradient is sparse. "
                    "Wrap the optimizer in a LossScaleOptimizer instead."
                )
        for part in self._parts:
            part.rate_factor = adjustments.rate_factor
        optimizer, weights = self.keras_optimizer, list(self._weights.values())
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            _apply_with_dynamic_scale(optimizer, gradients, weights)
        else:
            optimizer.apply(gradients, weights)

    def _with_term(self, gradient: Any, term: Any) -> Any:
        if gradient is None or term is None:
            return gradient
        return tf.convert_to_tensor(gradient) + self.scale_loss(term)

    def final_state(self, state: State) -> State:
        """The state after what `fit` does last, which is to replace weights by their moving averages."""
        weights = list(self._weights.values())
        values = [(weight, state.variables[name]) for name, weight in self._weights.items()]
        with keras.StatelessScope([*values, *zip(self.variables, state.optimizer, strict=True)]) as scope:
            if any(part.use_ema for part in self._parts):
                # Before any step, the averages are zeros.
                has_trained = tf.convert_to_tensor(self.keras_optimizer.iterations) > 0
                _only_if(has_trained, weights, lambda: self.keras_optimizer.finalize_variable_values(weights))
        final = {name: scope.get_current_value(weight) for name, weight in self._weights.items()}
        return state._replace(variables=state.variables | final)


def _only_if(condition: Any, variables: Sequence[Any], assign: Callable[[], None]) -> None:
    """Keeps what `assign` does to `variables` where the condition holds. No assignment can leave a `tf.cond`."""
    before = [variable.value for variable in variables]
    assign()
    for variable, old in zip(variables, before, strict=True):
        if variable.value is not old:
            variable.assign(tf.where(condition, variable.value, old))


def _apply_with_dynamic_scale(optimizer: Any, gradients: Sequence[Any], weights: Sequence[Any]) -> None:
    """A step whose gradients overflow is skipped, and halves the scale. A long run of good steps doubles it."""
    inner, scale, good_steps = optimizer.inner_optimizer, optimizer.dynamic_scale, optimizer.step_counter
    is_finite = optimizer.check_finite(gradients)
    unscaled = [None if gradient is None else keras.ops.divide(gradient, scale) for gradient in gradients]
    _only_if(is_finite, [*weights, *inner.variables], lambda: inner.apply(unscaled, weights))
    is_due = tf.equal(good_steps + 1, optimizer.dynamic_growth_steps)
    scale.assign(scale * tf.where(is_finite, tf.where(is_due, 2.0, 1.0), 0.5))
    good_steps.assign(tf.where(is_finite & ~is_due, good_steps + 1, 0))


@functools.cache
def _stateless(kind: type) -> type:
    """The class with `_StatelessBackend` below it, so that its own methods still come first."""
    return type(kind.__name__, (kind, _StatelessBackend), {})


class _StatelessBackend(keras.Optimizer):  # type: ignore[misc]
    """Replaces each method that, on TensorFlow, reaches past the scope for a real variable or assigns in a branch."""

    rate_factor: Any = None

    def assign(self, variable: Any, value: Any) -> None:
        variable.assign(tf.cast(tf.convert_to_tensor(value), variable.dtype))

    def assign_add(self, variable: Any, value: Any) -> None:
        self.assign(variable, variable + tf.cast(tf.convert_to_tensor(value), variable.dtype))

    def assign_sub(self, variable: Any, value: Any) -> None:
        self.assign(variable, variable - tf.cast(tf.convert_to_tensor(value), variable.dtype))

    def _var_key(self, variable: Any) -> Any:
        return super()._var_key(variable._value)

    def _get_current_learning_rate(self) -> Any:
        rate = tf.convert_to_tensor(super()._get_current_learning_rate())
        return rate if self.rate_factor is None else rate * tf.cast(self.rate_factor, rate.dtype)

    def _backend_apply_gradients(self, gradients: Sequence[Any], weights: Sequence[Any]) -> None:
        if steps := self.gradient_accumulation_steps:
            sums = [self._accumulated_gradients[self._get_variable_index(weight)] for weight in weights]
            for total, gradient in zip(sums, gradients, strict=True):
                self.assign_add(total, gradient)

            def take_step() -> None:
                self._take_step([total / steps for total in sums], weights)
                for total in sums:
                    total.assign(tf.zeros_like(total))

            _only_if(tf.equal((self._iterations + 1) % steps, 0), [*weights, *self.variables], take_step)
        else:
            self._take_step(gradients, weights)
        if self.use_ema:
            everything = self._trainable_variables
            self._update_model_variables_moving_average(everything)
            if self.ema_overwrite_frequency:
                is_due = tf.equal((self.iterations + 1) % self.ema_overwrite_frequency, 0)
                _only_if(is_due, everything, lambda: self._overwrite_model_variables_with_average_value(everything))

    def _take_step(self, gradients: Sequence[Any], weights: Sequence[Any]) -> None:
        gradients = self._clip_gradients(gradients)
        # An embedding's gradient has a slice for each use of an id. Keras clips and squares those one by one,
        # so only SGD, whose rule is linear, may have them added up first.
        if isinstance(self, keras.optimizers.SGD):
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        self._apply_weight_decay(weights)
        self._backend_update_step(gradients, weights, self.learning_rate)

    def _backend_update_step(self, gradients: Sequence[Any], weights: Sequence[Any], rate: Any) -> None:
        for gradient, weight in zip(gradients, weights, strict=True):
            self.update_step(gradient, weight, rate)

    def _apply_weight_decay(self, weights: Sequence[Any]) -> None:
        for weight in filter(self._use_weight_decay, weights) if self.weight_decay else ():
            self.assign_sub(weight, weight * self.weight_decay * tf.cast(self.learning_rate, weight.dtype))

    def _overwrite_model_variables_with_average_value(self, weights: Sequence[Any]) -> None:
        for weight, average in zip(weights, self._model_variables_moving_average, strict=True):
            self.assign(weight, average)
