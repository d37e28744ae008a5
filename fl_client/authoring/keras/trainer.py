"""Keras's training step as a pure function, so that its variables can be a loop's state."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from fl_client.authoring.capturing import new_graph
from fl_client.authoring.custom_ops import custom_op
from fl_client.authoring.front_end import EXAMPLE_COUNT, LOSS_TOTAL, SEED_PREFIX, Adjustments, State
from fl_client.authoring.keras.model import (
    channel_axes,
    layers_of,
    load,
    named_variables,
    overrides,
    stored_dtype,
    stored_value,
    summary,
)
from fl_client.authoring.keras.objective import Batch, Objective
from fl_client.authoring.keras.optimizer import StatelessOptimizer
from fl_client.authoring.keras.outputs import named_outputs
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.plan.state_names import WEIGHT_PREFIX

# The methods through which `fit` and `evaluate` go, and a plan does not.
_BYPASSED_BY_ANY_PLAN = ("compile", "compute_metrics", "get_metrics_result", "_make_function")
_BYPASSED = {
    "train": ("train_step", "make_train_function", "fit", *_BYPASSED_BY_ANY_PLAN),
    "eval": ("test_step", "make_test_function", "evaluate", *_BYPASSED_BY_ANY_PLAN),
}
_FOREIGN_LAYERS = (keras.layers.JaxLayer, keras.layers.TFSMLayer, keras.layers.TorchModuleWrapper)
"""They run another framework's program, or a saved one that reaches past Keras for its variables."""
_STATE_PREFIX = "state/"
"""Before what lasts from step to step, but starts from zero in each round and never leaves the device."""
_FIRST_BATCH_SIZE = f"{_STATE_PREFIX}first_batch_size"


@contextlib.contextmanager
def trainer_for(source: Any, recipe: Recipe) -> Iterator["Trainer"]:
    """The trainer for a model or its path. Afterwards the model is compiled as it was before."""
    model = load(source)
    _check_supported(model, recipe)
    attributes = dict(vars(model))
    vars(model).update(compiled=False, loss=None, _compile_loss=None, _compile_metrics=None)
    try:
        yield Trainer(model, recipe)
    except FlClientError:
        raise
    except Exception as error:
        if "No loss to compute" in str(error):
            raise InvalidArgumentError(
                "A loss is required, unless the model overrides compute_loss or calls add_loss."
            ) from error
        raise InvalidArgumentError(
            f"The model cannot be traced with this loss and these metrics: {summary(error)}"
        ) from error
    finally:
        vars(model).clear()
        vars(model).update(attributes)


def _check_supported(model: Any, recipe: Recipe) -> None:
    if overridden := [method for method in _BYPASSED[recipe.kind] if overrides(model, method)]:
        raise InvalidArgumentError(
            f"{type(model).__name__} overrides {' and '.join(overridden)}, which a plan would not run. "
            "Build from a class without that: call, compute_loss and the metrics that they update do go into a plan."
        )
    if foreign := layers_of(model, _FOREIGN_LAYERS):
        raise InvalidArgumentError(
            f"Layer {foreign[0].name} is a {type(foreign[0]).__name__}, whose program a plan cannot hold. "
            "Write that part with Keras layers."
        )
    if recipe.kind == "train" and not model.trainable_weights:
        raise InvalidArgumentError("The model has no trainable weights. Unfreeze some, or use `kind='eval'`.")


class _Forward(NamedTuple):
    batch: Batch
    returned: Any
    loss: Any


class Trainer:
    """The methods of a `FrontEnd`, on TensorFlow's tensors. Its step is that of `train_step` or `test_step`."""

    def __init__(self, model: Any, recipe: Recipe) -> None:
        self.model = model
        self._recipe = recipe
        self._trains = recipe.kind == "train"
        self.variables = named_variables(model)
        """Those of the checkpoint, and the states of recurrent layers."""
        names = {id(variable): name for name, variable in self.variables.items()}
        trainable = {names[id(weight)]: weight for weight in model.trainable_weights}
        self.trainable: Set[str] = trainable.keys()
        self.channel_axes: Mapping[str, int] = channel_axes(model)
        self.variances: Set[str] = {name for name, each in self.variables.items() if each.name == "moving_variance"}
        self._optimizer = None
        if self._trains:
            self._optimizer = StatelessOptimizer(
                recipe, trainable, is_float16=model.dtype_policy.name == "mixed_float16"
            )
        self.objective = Objective(model, recipe, self._optimizer.keras_optimizer if self._optimizer else None)
        self._trial, batch = self._try_out(training=self._trains)
        self.named_metrics = self.objective.make_metrics(batch)
        self._constants = self._adopt(self._trial.strangers.values())
        self.checkpoint: Mapping[str, Any] = {
            name: stored_value(each) for name, each in self.variables.items() if not name.startswith(_STATE_PREFIX)
        }

    def _try_out(self, *, training: bool) -> tuple["_VariableScope", Batch]:
        """Traces the model and its loss in a graph of their own, to see which variables they read and assign."""
        with tf.init_scope(), keras.StatelessScope(), new_graph():  # the scope makes new variables when it ends
            specs = self.batches(tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string))).element_spec
            # With a known batch size, shapes that do not fit fail here, and not on a device.
            size = self._recipe.batch_size if self._recipe.preprocess is None else None
            element = tf.nest.map_structure(lambda spec: _placeholder(spec, size), specs)
            values = [(each, tf.compat.v1.placeholder(each.dtype, each.shape)) for each in self.variables.values()]
            self.objective.analysis.mark_weights(value for _, value in values)
            with _VariableScope(values) as scope:
                return scope, self._forward(element, training=training).batch

    def _adopt(self, strangers: Iterable[Any]) -> list[Any]:
        """Takes in the variables that the model uses but does not list. Returns those that are constants."""
        known = set(map(id, [*self._metric_variables().values(), *self._optimizer_variables]))
        constants = []
        for variable in (each for each in strangers if id(each) not in known):
            if prefix := {"seed_generator_state": SEED_PREFIX, "rnn_state": _STATE_PREFIX}.get(variable.name):
                self.variables[f"{prefix}{sum(name.startswith(prefix) for name in self.variables)}"] = variable
            elif id(variable) not in self._trial.assigned:
                constants.append(variable)
            else:
                raise InvalidArgumentError(
                    f"The model changes {variable.path}, which is not among its weights or metrics. "
                    "Make it an attribute of a layer, or create it with add_weight."
                )
        return constants

    @property
    def _optimizer_variables(self) -> list[Any]:
        return self._optimizer.variables if self._optimizer else []

    def batches(self, examples: Any) -> Any:
        return self.objective.batches(examples)

    def frozen(self) -> Set[str]:
        trial = self._trial if self._trains else self._try_out(training=True)[0]
        return {
            name
            for name, variable in self.variables.items()
            if name.startswith(WEIGHT_PREFIX) and name not in self.trainable and id(variable) not in trial.assigned
        }

    def initial_state(self, restored: Mapping[str, Any]) -> State:
        states = {name: each for name, each in self.variables.items() if name not in restored}
        variables = {**restored, **{name: tf.zeros(each.shape, stored_dtype(each)) for name, each in states.items()}}
        if self.objective.output_losses:
            variables[_FIRST_BATCH_SIZE] = tf.constant(0.0)
        totals = {name: tf.zeros(each.shape, each.dtype) for name, each in self._metric_variables().items()}
        return State(
            variables=variables,
            optimizer=self._optimizer.initial_state() if self._optimizer else (),
            totals={LOSS_TOTAL: tf.constant(0.0), EXAMPLE_COUNT: tf.constant(0.0), **totals},
        )

    def step(self, state: State, batch: Any, adjustments: Adjustments) -> State:
        before = self._in_own_dtypes(state.variables)
        self.objective.analysis.mark_weights(before.values())
        values = [
            *((variable, before[name]) for name, variable in self.variables.items()),
            *((variable, state.totals[name]) for name, variable in self._metric_variables().items()),
            *zip(self._optimizer_variables, state.optimizer, strict=True),
        ]
        values += self._constant_values()
        count = example_count(self.objective.inputs(batch))
        for name in self.objective.optional_labels:
            count += _zero_if_present(name, batch[name])
        variables = dict(state.variables)
        if _FIRST_BATCH_SIZE in variables:
            first = variables[_FIRST_BATCH_SIZE] = tf.where(
                state.totals[EXAMPLE_COUNT] > 0, variables[_FIRST_BATCH_SIZE], count
            )
            self.objective.weigh_output_losses(count, first)
        with _VariableScope(values) as scope:
            weights = [scope.get_current_value(weight) for weight in self.model.trainable_weights]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                forward = self._forward(batch, training=self._trains)
                scaled = self._optimizer.scale_loss(forward.loss) if self._optimizer else None
            scope.is_differentiating = False
            if self._optimizer:
                terms = self._in_own_dtypes(adjustments.gradients)
                self._optimizer.apply(tape.gradient(scaled, weights), adjustments._replace(gradients=terms))
            self.objective.update_metrics(forward.batch, forward.returned)
        after = {name: scope.get_current_value(variable) for name, variable in self.variables.items()}
        return State(
            variables=variables | self._changes(before, after),
            optimizer=tuple(map(scope.get_current_value, self._optimizer_variables)),
            totals={
                LOSS_TOTAL: state.totals[LOSS_TOTAL] + tf.cast(tf.reduce_mean(forward.loss), tf.float32) * count,
                EXAMPLE_COUNT: state.totals[EXAMPLE_COUNT] + count,
                **{name: scope.get_current_value(variable) for name, variable in self._metric_variables().items()},
            },
        )

    def final_state(self, state: State) -> State:
        if self._optimizer is None:
            return state
        before = self._in_own_dtypes({name: state.variables[name] for name in self.trainable})
        after = self._optimizer.final_state(state._replace(variables=before)).variables
        return state._replace(variables=state.variables | self._changes(before, after))

    def metrics(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        loss = totals[LOSS_TOTAL] / tf.maximum(totals[EXAMPLE_COUNT], 1.0)
        with keras.StatelessScope([(variable, totals[name]) for name, variable in self._metric_variables().items()]):
            results = {name: tf.convert_to_tensor(each.result()) for name, each in self.named_metrics.items()}
        return {"loss": loss} | results  # as in Keras, a model's own metric called "loss" replaces ours

    def predictions(self, weights: Mapping[str, Any], element: Any) -> dict[str, Any]:
        """A recurrent layer's state starts from zero in each batch."""
        given = self._in_own_dtypes(weights)
        variables = {**self.variables, **self._metric_variables()}
        values = [(x, given[name] if name in given else tf.zeros(x.shape, x.dtype)) for name, x in variables.items()]
        with keras.StatelessScope([*values, *self._constant_values()]):
            return self.outputs(element)

    def outputs(self, element: Any) -> dict[str, Any]:
        """The model's, in inference mode and by name."""
        outputs = named_outputs(self.model, self._call(element, training=False))
        if not all(isinstance(x, tf.Tensor) for x in outputs.values()):
            raise InvalidArgumentError("The model returns a ragged or sparse tensor. Make it dense.")
        return {name: tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for name, x in outputs.items()}

    def _constant_values(self) -> list[tuple[Any, Any]]:
        with tf.init_scope():
            return [(variable, variable.numpy()) for variable in self._constants]

    def _call(self, element: Any, *, training: bool) -> Any:
        mode = {"training": training} if self.model._call_has_training_arg else {}
        return self.model(self.objective.inputs(element), **mode)

    def _forward(self, element: Any, *, training: bool) -> _Forward:
        returned = self._call(element, training=training)
        batch = self.objective.unpack(element, returned)
        loss = self.model._compute_loss(batch.inputs, batch.labels, returned, batch.weights, training=training)
        return _Forward(batch, returned, loss)

    def _in_own_dtypes(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tf.cast(x, self.variables[name].dtype) for name, x in stored.items() if name in self.variables}

    def _changes(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors that are new, in the checkpoint's dtypes."""
        return {
            name: tf.cast(x, stored_dtype(self.variables[name])) for name, x in after.items() if x is not before[name]
        }

    def _metric_variables(self) -> dict[str, Any]:
        return {
            f"totals/{name}/{index}": variable
            for name, metric in self.named_metrics.items()
            for index, variable in enumerate(metric.variables)
        }


def example_count(inputs: Any) -> Any:
    return tf.cast(tf.shape(tf.nest.flatten(inputs)[0])[0], tf.float32)


def _zero_if_present(label: str, values: Any) -> Any:
    message = f"A whole batch lacks the label {label!r}. Check that the examples have that feature"
    # The converter drops Assert and CheckNumerics, unless it does not see them.
    with tf.name_scope("labels_missing"):
        zero_or_nan = tf.where(tf.size(values) > 0, 0.0, math.nan)
        zero = custom_op("CheckNumerics", [zero_or_nan], tf.float32, message=message.encode(), T=tf.float32)
    return tf.reshape(zero, [])


def _placeholder(spec: Any, batch_size: int | None) -> Any:
    """A stand-in for a tensor, which may be ragged or sparse."""
    if batch_size is not None:
        spec = tf.TensorSpec([batch_size, *spec.shape[1:]], spec.dtype)
    return tf.nest.map_structure(
        lambda part: tf.compat.v1.placeholder(part.dtype, part.shape), spec, expand_composites=True
    )


class _VariableScope(keras.StatelessScope):  # type: ignore[misc]
    """A stateless scope whose gradients are those of real variables, even if the model assigns to them."""

    def __init__(self, values: Iterable[tuple[Any, Any]]) -> None:
        super().__init__(values, collect_losses=True)
        self.is_differentiating = True
        self.assigned: set[int] = set()
        self.strangers: dict[int, Any] = {}
        """The variables that were used, but had no value in the scope. Both go by `id`."""

    def get_current_value(self, variable: Any) -> Any:
        if id(variable) not in self.state_mapping:
            self.strangers[id(variable)] = variable
        return super().get_current_value(variable)

    def add_update(self, update: tuple[Any, Any]) -> None:
        variable, value = update
        old = self.get_current_value(variable)
        self.assigned.add(id(variable))
        if self.is_differentiating and value.dtype.is_floating:
            value = tf.stop_gradient(value)  # no gradient passes through an assignment
            if variable.trainable and old is not None:  # but what reads the new value adds to the variable's gradient
                value += old - tf.stop_gradient(old)
        super().add_update((variable, value))
