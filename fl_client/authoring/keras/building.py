"""From a Keras model to a plan's files."""

import functools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import structure

from fl_client.authoring.building import Built, build
from fl_client.authoring.conversion import converted_plan
from fl_client.authoring.custom_ops import put_stand_ins
from fl_client.authoring.front_end import Adjustments, Converted, State
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Graph, Symbol
from fl_client.authoring.keras import bridge
from fl_client.authoring.keras.model import summary
from fl_client.authoring.keras.reference import KerasReference
from fl_client.authoring.keras.trainer import Trainer, trainer_for
from fl_client.authoring.recipe import Recipe
from fl_client.common import progress
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.proto import plan_pb2


def build_files(model: Any, recipe: Recipe) -> Built:
    with trainer_for(model, recipe) as trainer:
        return build(_FrontEnd(trainer), functools.partial(KerasReference, trainer, recipe), recipe)


class _FrontEnd:
    """The trainer's methods, on the recipe's symbols."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.checkpoint, self.trainable = trainer.checkpoint, trainer.trainable
        self.variances, self.channel_axes = trainer.variances, trainer.channel_axes
        self.notes: Mapping[str, Tensor] = {}
        self.label_texts = trainer.objective.label_texts
        self._batch_spec: Any = None
        """As TensorFlow sees a batch. To the recipe it is a flat list, in which a ragged tensor is one handle."""

    def batches(self, examples: Dataset) -> Dataset:
        def batched(handle: Any) -> Any:
            batches = self._trainer.batches(tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.string)))
            self._batch_spec = batches.element_spec
            return tf.data.experimental.to_variant(batches)

        handle = bridge.inline(batched, examples.handle)
        return Dataset(handle, list(map(bridge.spec_of, structure.get_flat_tensor_specs(self._batch_spec))))

    def frozen(self) -> Set[str]:
        return self._trainer.frozen()

    def initial_state(self, restored: Mapping[str, Symbol]) -> State:
        return bridge.inline(self._trainer.initial_state, restored)

    def step(self, state: State, batch: Any, adjustments: Adjustments) -> State:
        def step(state: State, parts: Sequence[Any], adjustments: Adjustments) -> State:
            new = self._trainer.step(state, structure.from_compatible_tensor_list(self._batch_spec, parts), adjustments)
            tf.nest.map_structure(lambda after, before: after.set_shape(before.shape), new, state)
            return new

        return bridge.call(step, state, batch, adjustments)

    def final_state(self, state: State) -> State:
        return bridge.inline(self._trainer.final_state, state)

    def metrics(self, totals: Mapping[str, Symbol]) -> dict[str, Symbol]:
        return bridge.inline(self._trainer.metrics, totals)

    def predictions(self, weights: Mapping[str, Symbol], batch: Any) -> dict[str, Symbol]:
        def predictions(weights: Mapping[str, Any], parts: Sequence[Any]) -> dict[str, Any]:
            return self._trainer.predictions(weights, structure.from_compatible_tensor_list(self._batch_spec, parts))

        try:
            return bridge.call(predictions, weights, batch)
        except FlClientError:
            raise
        except Exception as error:  # the model is the user's code
            raise InvalidArgumentError(f"The model cannot be traced in inference mode: {summary(error)}") from error

    def classes(self) -> Mapping[str, plan_pb2.InferenceSpec.Classes]:
        return self._trainer.objective.classes()

    def scheduled(self, schedule: Callable[[Any], Any], finished_rounds: Symbol) -> Symbol:
        return bridge.inline(lambda rounds: tf.reshape(tf.cast(schedule(rounds), tf.float32), []), finished_rounds)

    def client_plan(self, graph: Graph, phase: plan_pb2.ClientPhase) -> Converted:
        graph_def = tf.compat.v1.GraphDef.FromString(graph.graph_def().SerializeToString())
        put_stand_ins(node for node in graph_def.node if not node.name.startswith(bridge.SCOPE))
        in_functions = (node for function in graph_def.library.function for node in function.node_def)
        put_stand_ins(node for node in in_functions if node.name.startswith(bridge.OWN_SCOPE))
        progress.step("Converting the graph to TFLite")
        return converted_plan(graph_def, phase)
