"""Keras's own `train_step` and `test_step`, run on the real model, for the build's check."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fl_client.authoring.checking import MOST_STEPS, NoBatch, Nudge, Unusable
from fl_client.authoring.keras.model import epsilon, layers_of, stored_value, summary
from fl_client.authoring.keras.objective import Batch
from fl_client.authoring.keras.optimizer import for_fit
from fl_client.authoring.keras.trainer import Trainer, example_count
from fl_client.authoring.local_data import batches_of_round
from fl_client.authoring.recipe import Recipe
from fl_client.common.tensors import Tensor
from fl_client.plan.state_names import WEIGHT_PREFIX
from fl_client.plan.update_names import DELTA_PREFIX, METRICS_PREFIX

_FEW_EXAMPLES = 3
_WORDS_PER_LAYER = 4


class KerasReference:
    """A `checking.Reference`."""

    name = "Keras"

    def __init__(self, trainer: Trainer, recipe: Recipe, replaced: Mapping[str, Tensor]) -> None:
        self._trainer = trainer
        self._model = trainer.model
        self._recipe = recipe
        self._replaced = replaced
        trainer.objective.analysis.is_finished = True
        self.epsilon = epsilon(self._model)
        lookups = layers_of(self._model, keras.layers.StringLookup)
        self.words: Sequence[str] = [word for each in lookups for word in each.get_vocabulary(False)[:_WORDS_PER_LAYER]]
        if recipe.preprocess is not None and (classes := trainer.objective.class_names):
            self.words = classes[0]  # there is no telling which of its features is the label
        last_batch = trainer.objective.batch_size or min(_FEW_EXAMPLES, recipe.batch_size)
        optimizer = getattr(recipe.optimizer, "inner_optimizer", recipe.optimizer)
        batches_per_step = getattr(optimizer, "gradient_accumulation_steps", None) or 1
        self.example_count = (batches_per_step - 1) * recipe.batch_size + last_batch

    def describe(self, weight: str) -> str:
        return self._trainer.variables[weight].path

    def round(self, examples: Sequence[bytes], nudge: Nudge | None, *, is_hasty: bool) -> dict[str, Tensor]:
        with self._explaining():
            dataset = tf.data.Dataset.from_tensor_slices(tf.constant(examples, tf.string))
            elements = _first_elements(batches_of_round(dataset, self._trainer.batches, self._recipe, 0, _shuffled))
            with self._borrowed_model(nudge) as start:
                metrics = self._run(list(map(self._trainer.objective.unpack, elements)), eagerly=is_hasty)
                return self._deltas(start) | {METRICS_PREFIX + name: np.asarray(x) for name, x in metrics.items()}

    def predictions(self, examples: Sequence[bytes], *, is_hasty: bool) -> dict[str, Tensor]:
        with self._explaining():
            dataset = tf.data.Dataset.from_tensor_slices(tf.constant(examples, tf.string))
            (element,) = _first_elements(self._trainer.batches(dataset).take(1))
            outputs = self._trainer.outputs if is_hasty else tf.function(self._trainer.outputs, autograph=False)
            with self._borrowed_model(None):
                return {name: np.asarray(x.numpy()) for name, x in outputs(element).items()}

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Unusable:
            raise
        except Exception as error:  # the model and `preprocess` are the user's code
            is_private = self._recipe.check_examples is not None  # TensorFlow quotes the values that it rejects
            raise Unusable(f"Keras fails: {f'{type(error).__name__}.' if is_private else summary(error)}") from None

    @contextlib.contextmanager
    def _borrowed_model(self, nudge: Nudge | None) -> Iterator[Mapping[str, Tensor]]:
        """Sets the variables as a round finds them, and yields the weights. Afterwards all are as they were."""
        trainer = self._trainer
        start = {name: x for name, x in trainer.checkpoint.items() if name.startswith(WEIGHT_PREFIX)} | {
            **self._replaced
        }
        if nudge:
            start = {name: nudge(x) if x.dtype.kind == "f" else x for name, x in start.items()}
        states = [each for name, each in trainer.variables.items() if name not in trainer.checkpoint]
        states += [each for metric in trainer.named_metrics.values() for each in metric.variables]
        saved = [(each, each.numpy()) for each in states]
        saved += [(trainer.variables[name], value) for name, value in trainer.checkpoint.items()]
        attributes = dict(vars(self._model))
        try:
            for variable in states:
                variable.assign(tf.zeros(variable.shape, variable.dtype))
            for name, value in start.items():
                if value is not trainer.checkpoint[name]:
                    trainer.variables[name].assign(value)
            yield start
        finally:
            vars(self._model).clear()
            vars(self._model).update(attributes)
            for variable, value in saved:
                variable.assign(value)

    def _deltas(self, start: Mapping[str, Tensor]) -> dict[str, Tensor]:
        deltas = {}
        for name, before in start.items():
            if not np.array_equal(after := stored_value(self._trainer.variables[name]), before):
                deltas[DELTA_PREFIX + name] = np.subtract(
                    after, before, dtype=None if before.dtype.kind == "f" else np.int64
                )
        return deltas

    def _run(self, batches: Sequence[Batch], *, eagerly: bool) -> dict[str, Any]:
        model, objective = self._model, self._trainer.objective
        # The plan's metrics may take probabilities where Keras's would get logits.
        vars(model)["compute_metrics"] = lambda x, y, y_pred, sample_weight: objective.update_metrics(
            Batch(x, y, sample_weight), y_pred
        )
        trains = self._recipe.kind == "train"
        if trains:
            vars(model)["optimizer"] = for_fit(self._recipe, model.trainable_weights)
            self._add_proximal_term(model.optimizer)
        model._loss_tracker.reset_state()

        def step(batch: Batch) -> None:
            objective.weigh_output_losses(example_count(batch.inputs), example_count(batches[0].inputs))
            (model.train_step if trains else model.test_step)(tuple(batch))

        # `fit` traces its step. That takes longer, but a few layers, such as AugMix, act differently without it.
        take_step = step if eagerly else tf.function(step, autograph=False, reduce_retracing=True)
        for batch in batches:
            take_step(batch)
        if trains:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        results = {name: metric.result() for name, metric in self._trainer.named_metrics.items()}
        return {"loss": model._loss_tracker.result()} | results

    def _add_proximal_term(self, optimizer: Any) -> None:
        if not (mu := self._recipe.proximal_mu):
            return
        anchors = [tf.identity(weight.value) for weight in self._model.trainable_weights]

        def apply_gradients(pairs: Any) -> None:
            gradients, weights = zip(*pairs, strict=True)
            pulled = [
                None
                if gradient is None
                else tf.convert_to_tensor(gradient) + optimizer.scale_loss(mu * (weight - anchor))
                for gradient, weight, anchor in zip(gradients, weights, anchors, strict=True)
            ]
            optimizer.apply(pulled, weights)

        optimizer.apply_gradients = apply_gradients


def _shuffled(examples: Any, **options: Any) -> Any:
    # Not Dataset.shuffle, which takes only one of the two seeds.
    shuffled = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(examples), output_types=[tf.string], output_shapes=[[]], **options
    )
    return tf.data.experimental.from_variant(shuffled, examples.element_spec)


def _first_elements(batches: Any) -> list[Any]:
    # Optimizing the pipeline would take longer than running it.
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    elements = list(itertools.islice(batches.with_options(options), MOST_STEPS + 1))
    if not elements:
        raise NoBatch("there is no batch.")
    if len(elements) > MOST_STEPS:
        raise Unusable(f"a round has over {MOST_STEPS:,} steps.")
    return elements
