"""Keras's training step as a pure function, so that its variables can be a loop's state."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Set
from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.front_end import EXAMPLE_COUNT, LOSS_TOTAL, State
from fl_client.authoring.keras import features, losses, metrics
from fl_client.authoring.keras.logits import OutputAnalysis
from fl_client.authoring.keras.model import load, named_variables, stored_value, summary
from fl_client.authoring.keras.optimizer import StatelessOptimizer
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import FlClientError, InvalidArgumentError

_log = logging.getLogger(__name__)

# The methods through which `fit` and `evaluate` go, and a plan does not.
_BYPASSED_BY_ANY_PLAN = ("compile", "compute_metrics", "get_metrics_result", "_make_function")
_BYPASSED = {
    "train": ("train_step", "make_train_function", "fit", *_BYPASSED_BY_ANY_PLAN),
    "eval": ("test_step", "make_test_function", "evaluate", *_BYPASSED_BY_ANY_PLAN),
}


@contextlib.contextmanager
def front_end(source: Any, recipe: Recipe) -> Iterator["Trainer"]:
    """The front end for a model or its path. Afterwards the model is compiled as it was before."""
    model = load(source)
    _check_supported(model, recipe)
    attributes = dict(vars(model))
    vars(model).update(compiled=False, loss=None, _compile_loss=None, _compile_metrics=None)
    try:
        yield Trainer(model, recipe)
    except FlClientError:
        raise
    except Exception as error:
        raise InvalidArgumentError(
            f"The model cannot be traced with this loss and these metrics: {summary(error)}"
        ) from error
    finally:
        vars(model).clear()
        vars(model).update(attributes)


def _overrides(model: Any, method: str) -> bool:
    return getattr(getattr(model, method, None), "__func__", None) is not getattr(keras.Model, method, None)


def _check_supported(model: Any, recipe: Recipe) -> None:
    if overridden := [method for method in _BYPASSED[recipe.kind] if _overrides(model, method)]:
        raise InvalidArgumentError(
            f"{type(model).__name__} overrides {' and '.join(overridden)}, which a plan would not run. "
            "Build from a class without that: call, compute_loss and the metrics that they update do go into a plan."
        )
    if len(getattr(model, "outputs", None) or ()) > 1:
        raise InvalidArgumentError("The model has several outputs, but a plan trains one. Keep one of them.")
    if recipe.loss is None and not _overrides(model, "compute_loss"):
        raise InvalidArgumentError("A loss is required, unless the model overrides compute_loss.")
    if recipe.kind == "train" and not model.trainable_weights:
        raise InvalidArgumentError("The model has no trainable weights. Unfreeze some, or use --kind eval.")
    if recipe.kind == "train" and model.dtype_policy.name == "mixed_float16":
        _log.warning("The plan does not scale the loss: it trains as Keras does with auto_scale_loss=False.")


class Trainer:
    """A `FrontEnd` that takes the step of `train_step` or `test_step`."""

    def __init__(self, model: Any, recipe: Recipe) -> None:
        self._model = model
        self._recipe = recipe
        self._trains = recipe.kind == "train"
        self._analysis = OutputAnalysis()
        self._loss = losses.resolve(recipe.loss, recipe.from_logits, self._analysis)
        names = {id(v): n for n, v in named_variables(model).items()}
        trainable = {names[id(w)]: w for w in model.trainable_weights}
        self.trainable = set(trainable)
        self.channel_axes = {n: 0 for n, v in named_variables(model).items() if v.name == "embeddings"}
        self._optimizer = None
        if self._trains:
            self._optimizer = StatelessOptimizer(recipe, trainable)
        self._own_metrics = list({id(metric): metric for metric in model.metrics}.values())
        optimizer = self._optimizer.keras_optimizer if self._optimizer else None
        model.compile(optimizer, self._loss, jit_compile=False, auto_scale_loss=False)
        self._requested_metrics: list[Any] = []
        self._metrics: dict[str, Any] = {}
        self._variables = named_variables(model)
        self.checkpoint: Mapping[str, Any] = {name: stored_value(each) for name, each in self._variables.items()}
        self.variances: Set[str] = {name for name, each in self._variables.items() if each.name == "moving_variance"}

    def batches(self, examples: Any) -> Any:
        return features.batches(examples, self._model, self._recipe, sparse_labels=losses.is_sparse(self._loss))

    def initial_state(self, restored: Mapping[str, Any], batch_spec: Any) -> State:
        with tf.init_scope():  # metrics make variables, which cannot be done in a graph
            self._resolve_metrics(*batch_spec)
        totals = {name: tf.zeros(each.shape, each.dtype) for name, each in self._metric_variables().items()}
        return State(
            variables={name: tf.cast(value, self._variables[name].dtype) for name, value in restored.items()},
            optimizer=self._optimizer.initial_state() if self._optimizer else (),
            totals={LOSS_TOTAL: tf.constant(0.0), EXAMPLE_COUNT: tf.constant(0.0), **totals},
        )

    def final_state(self, state):
        return self._optimizer.final_state(state) if self._optimizer else state

    def frozen(self, spec):
        changed = set()
        def forward(values, batch):
            with keras.StatelessScope([(v, values[n]) for n, v in self._variables.items()]) as scope:
                self._model(batch[0], training=True)
            changed.update(n for n, v in self._variables.items() if scope.get_current_value(v) is not values[n])
        tf.function(forward, autograph=False).get_concrete_function({n: tf.TensorSpec(v.shape, v.dtype) for n, v in self._variables.items()}, spec)
        return {n for n in self._variables if n.startswith("model/")} - changed - self.trainable

    def step(self, state: State, batch: Any, adjustments) -> State:
        inputs, labels = batch
        self._analysis.mark_weights(state.variables.values())
        optimizer_variables = self._model.optimizer.variables if self._optimizer else []
        values = [
            *((variable, state.variables[name]) for name, variable in self._variables.items()),
            *((variable, state.totals[name]) for name, variable in self._metric_variables().items()),
            *zip(optimizer_variables, state.optimizer, strict=True),
        ]
        with _VariableScope(values, collect_losses=True) as scope:
            weights = [scope.get_current_value(weight) for weight in self._model.trainable_weights]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                output = self._call(inputs)
                loss = self._model._compute_loss(x=inputs, y=labels, y_pred=output, training=self._trains)
                scaled = self._optimizer.scale_loss(loss) if self._optimizer else loss
            scope.is_differentiating = False
            if self._optimizer:
                self._optimizer.apply(tape.gradient(scaled, weights), adjustments)
            self._update_metrics(labels, output)
        count = tf.cast(tf.shape(tf.nest.flatten(inputs)[0])[0], tf.float32)
        return State(
            variables={name: scope.get_current_value(variable) for name, variable in self._variables.items()},
            optimizer=tuple(map(scope.get_current_value, optimizer_variables)),
            totals={
                LOSS_TOTAL: state.totals[LOSS_TOTAL] + tf.cast(tf.reduce_mean(loss), tf.float32) * count,
                EXAMPLE_COUNT: state.totals[EXAMPLE_COUNT] + count,
                **{name: scope.get_current_value(variable) for name, variable in self._metric_variables().items()},
            },
        )

    def metrics(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        loss = totals[LOSS_TOTAL] / tf.maximum(totals[EXAMPLE_COUNT], 1.0)
        with keras.StatelessScope([(variable, totals[name]) for name, variable in self._metric_variables().items()]):
            # As in Keras, a model's own metric called "loss" replaces ours.
            return {"loss": loss} | {name: tf.convert_to_tensor(each.result()) for name, each in self._metrics.items()}

    def _call(self, inputs: Any) -> Any:
        if self._model._call_has_training_arg:
            return self._model(inputs, training=self._trains)
        return self._model(inputs)

    def _resolve_metrics(self, inputs: Any, labels: tf.TensorSpec) -> None:
        requested = []
        if self._recipe.metrics:
            output = self._output_spec(inputs)
            requested = [metrics.resolve(identifier, labels, output) for identifier in self._recipe.metrics]
        self._requested_metrics = [metric for _, metric in requested]
        self._metrics = metrics.by_name([*requested, *((metric.name, metric) for metric in self._own_metrics)])

    def _output_spec(self, inputs: Any) -> tf.TensorSpec:
        """A subclassed model declares no outputs, so it is traced for them."""
        outputs = getattr(self._model, "outputs", None)
        if not outputs:
            with keras.StatelessScope():
                traced = tf.function(self._call, autograph=False).get_concrete_function(inputs)
            outputs = tf.nest.flatten(traced.structured_outputs)
        if len(outputs) > 1:
            raise InvalidArgumentError("The model has several outputs, but metrics take one. Keep one of them.")
        return tf.TensorSpec(outputs[0].shape, outputs[0].dtype)

    def _metric_variables(self) -> dict[str, Any]:
        return {
            f"totals/{name}/{index}": variable
            for name, metric in self._metrics.items()
            for index, variable in enumerate(metric.variables)
        }

    def _update_metrics(self, labels: Any, outputs: Any) -> None:
        if not self._requested_metrics:
            return
        (output,) = tf.nest.flatten(outputs)
        probabilities = losses.probabilities(self._loss, output) if self._are_logits(output) else output
        for metric in self._requested_metrics:
            metric.update_state(labels, probabilities if metrics.takes_probabilities(metric) else output)

    def _are_logits(self, output: Any) -> bool:
        if self._recipe.from_logits is not None:
            return self._recipe.from_logits
        # `compute_loss` may have made the loss's logits from an output that is probabilities already.
        return getattr(self._loss, "from_logits", False) and not self._analysis.bounds(output).are_probabilities


class _VariableScope(keras.StatelessScope):  # type: ignore[misc]
    """A stateless scope whose gradients are those of real variables, even if the model assigns to them."""

    is_differentiating = True

    def add_update(self, update: tuple[Any, Any]) -> None:
        variable, value = update
        if self.is_differentiating and value.dtype.is_floating:
            value = tf.stop_gradient(value)  # no gradient passes through an assignment
            if variable.trainable:  # but what reads the new value adds to the same variable's gradient
                old = self.get_current_value(variable)
                value += old - tf.stop_gradient(old)
        super().add_update((variable, value))
