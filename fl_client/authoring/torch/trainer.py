"""The front end: a module's traced step, with an optimizer's update after it."""

import functools
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np
import torch

from fl_client.authoring.front_end import EXAMPLE_COUNT, LOSS_TOTAL, SEED_PREFIX, Adjustments, Converted, State
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Graph, Symbol, control_dependencies, op, operation
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch import optimizer_choice
from fl_client.authoring.torch.borrowing import in_mode
from fl_client.authoring.torch.task import Task
from fl_client.authoring.torch.tracing import Step, state_of, trace
from fl_client.authoring.torch.update_rules import RULES, Clock
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import FLOAT32, INT64, Tensor
from fl_client.plan.state_names import ROUND, is_free_name
from fl_client.plan.update_names import TOTALS_PREFIX
from fl_client.proto import plan_pb2

SEED = f"{SEED_PREFIX}0"
NEXT_SEED = np.array([0, 1], INT64)
"""What each step adds to it."""
FIRST_SEED = np.array([1, 0], INT64)


def stored_value(tensor: Any) -> Tensor:
    return tensor.contiguous().numpy(force=True)


class Trainer:
    """A `FrontEnd`. The loop holds each filter with its axes in the order that the step takes."""

    def __init__(self, module: Any, task: Task, recipe: Recipe, notes: Mapping[str, Tensor]) -> None:
        self.module, self.task, self._recipe, self.notes = module, task, recipe, notes
        self.label_texts = task.label_texts
        self._state = state_of(module)
        if taken := [key for key in self._state if not is_free_name(key)]:
            raise InvalidArgumentError(f"A plan has another use for the name {taken[0]!r}. Rename that in the module.")
        self._trains = recipe.kind == "train"
        self.optimizer = optimizer_choice.choose(recipe, self._state) if self._trains else None
        self._metrics: dict[str, tuple[int, ...]] = {}
        """With the shape of each one's totals."""
        self._step = self._trace(trains=self._trains, differentiate=self._trains)
        self._settings: dict[str, Mapping[str, Any]] = {}
        if self.optimizer is not None:
            self._rule = RULES[self.optimizer.kind.__name__]
            self._settings = {
                key: own for keys, own in self.optimizer.groups for key in keys if key in self._step.trained
            }
            if not self._settings:
                raise InvalidArgumentError(
                    "The loss has no gradient for any trainable weight, so nothing would be learned."
                )
        self.trainable: Set[str] = self._settings.keys()
        self.variances: Set[str] = {key for key in self._state if key.rpartition(".")[2] == "running_var"}
        self.channel_axes: Mapping[str, int] = {key: _channel_axis(module, key) for key in self._state}
        self.withheld = _unused_counters(module) if recipe.hides_counts else set()
        """The counts of batches that stay as they are, since they would tell how many examples a device has."""
        self.checkpoint: Mapping[str, Tensor] = {
            **{key: stored_value(tensor) for key, tensor in self._state.items()},
            **({SEED: FIRST_SEED} if self._step.is_random else {}),
        }

    def _trace(self, *, trains: bool, differentiate: bool) -> Step:
        def score(module: Any, batch: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
            loss, metrics = self.task.score(module, batch)
            self._metrics = {name: tuple(pair[0].shape) for name, pair in metrics.items()}
            return loss, {_total(name, at): x for name, pair in metrics.items() for at, x in enumerate(pair)}

        sample, lengths, size = self.task.sample, self.task.lengths, self._recipe.batch_size
        with in_mode(self.module, trains=trains):
            return trace(self.module, score, sample, batch_size=size, lengths=lengths, differentiate=differentiate)

    def batches(self, examples: Dataset) -> Dataset:
        return examples.batch(self._recipe.batch_size).map(self.task.parse)

    def frozen(self) -> Set[str]:
        fixed = {key for key, tensor in self._state.items() if not tensor.requires_grad}
        if self._trains or not fixed or next(self.module.buffers(), None) is None:
            return fixed - set(self._step.changed)
        return fixed - set(self._trace(trains=True, differentiate=False).changed)

    def initial_state(self, restored: Mapping[str, Symbol]) -> State:
        variables = {**restored, **{key: ops.transpose(restored[key], axes) for key, axes in self._step.orders.items()}}
        slots = {key: self._rule.first_slots(own, variables[key]) for key, own in self._settings.items()}
        totals = {_total(name, at): ops.zeros(shape) for name, shape in self._metrics.items() for at in (0, 1)}
        zero = ops.constant(0.0)
        return State(variables, (zero, slots), {LOSS_TOTAL: zero, EXAMPLE_COUNT: zero, **totals})

    def step(self, state: State, batch: Mapping[str, Symbol], adjustments: Adjustments) -> State:
        before, (steps, slots) = state.variables, state.optimizer
        result = self._step(before, batch, before.get(SEED))
        after = before | {key: x for key, x in result.buffers.items() if key not in self.withheld}
        if SEED in before:
            after[SEED] += NEXT_SEED
        steps, slots = steps + 1, {key: dict(each) for key, each in slots.items()}
        clock = functools.cache(lambda dtype: Clock(ops.cast(steps, dtype)))
        for key, own in self._settings.items():
            weight, gradient = before[key], result.gradients[key]
            if key in adjustments.gradients:
                gradient += adjustments.gradients[key]
            rate = ops.constant(own["lr"], weight.dtype)
            if adjustments.rate_factor is not None:
                rate *= ops.cast(adjustments.rate_factor, weight.dtype)
            after[key] = self._rule.apply(own, weight, gradient, slots[key], clock(weight.dtype), rate)
        count = ops.cast(ops.dimension(next(iter(batch.values())), 0), FLOAT32)
        sums = {name: ops.cast(x, FLOAT32) for name, x in result.outputs.items()}
        sums |= {LOSS_TOTAL: ops.cast(result.loss, FLOAT32) * count, EXAMPLE_COUNT: count}
        return State(after, (steps, slots), {name: total + sums[name] for name, total in state.totals.items()})

    def final_state(self, state: State) -> State:
        orders = {key: np.argsort(axes).tolist() for key, axes in self._step.orders.items()}
        moved = {key: ops.transpose(state.variables[key], axes) for key, axes in orders.items()}
        return state._replace(variables=state.variables | moved)

    def metrics(self, totals: Mapping[str, Symbol]) -> dict[str, Symbol]:
        pairs = {"loss": (LOSS_TOTAL, EXAMPLE_COUNT)} | {x: (_total(x, 0), _total(x, 1)) for x in self._metrics}
        return {name: _reported(totals[a], totals[b]) for name, (a, b) in pairs.items()}

    def predictions(self, weights: Mapping[str, Symbol], batch: Mapping[str, Symbol]) -> dict[str, Symbol]:
        def predict(module: Any, batch: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
            return torch.zeros(()), self.task.predict(module, batch)

        sample, lengths, size = self.task.sample, self.task.lengths, self._recipe.batch_size
        with in_mode(self.module, trains=False):
            step = trace(self.module, predict, sample, batch_size=size, lengths=lengths, differentiate=False)
        result = step(weights, batch, weights[SEED] if SEED in weights else ops.constant(FIRST_SEED))
        # The loss is only there to carry the step's check of the lengths.
        with control_dependencies([operation("Identity", result.loss)]):
            return {name: ops.identity(x, "output") for name, x in result.outputs.items()}

    def classes(self) -> Mapping[str, plan_pb2.InferenceSpec.Classes]:
        return self.task.classes

    def scheduled(self, schedule: Callable[[Any], Any], finished_rounds: Symbol) -> Symbol:
        def rate(module: Any, batch: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
            return torch.as_tensor(schedule(batch[ROUND][0])).float().reshape(()), {}

        sample = {ROUND: torch.zeros(1, dtype=torch.int32)}
        step = trace(torch.nn.Identity(), rate, sample, batch_size=1, differentiate=False)
        return step({}, {ROUND: ops.reshape(finished_rounds, [1])}, None).loss

    def client_plan(self, graph: Graph, phase: plan_pb2.ClientPhase) -> Converted:
        serialized = graph.graph_def().SerializeToString(deterministic=True)
        return Converted(plan_pb2.ClientOnlyPlan(phase=phase, graph=serialized))


def _total(metric: str, position: int) -> str:
    return f"{TOTALS_PREFIX}{metric}/{position}"


def _reported(first: Symbol, second: Symbol) -> Symbol:
    """As `Score` says."""
    if first.shape:
        above = op("Cumsum", first, 0, exclusive=True, reverse=True).with_shape(first.shape)
        first, second = ops.reduce_sum(second * (above + first / 2)), ops.reduce_sum(first) * ops.reduce_sum(second)
    return first / ops.where(ops.equal(second, 0), 1, second)


def _channel_axis(module: Any, key: str) -> int:
    owner = module.get_submodule(key.rpartition(".")[0])
    return 1 if getattr(owner, "transposed", False) or type(owner).__name__ == "Conv1D" else 0  # GPT-2's linear layer


def _unused_counters(module: Any) -> set[str]:
    """Those of the normalising layers that have a momentum. The others divide by theirs."""
    parts = (part for part in module.modules() if getattr(part, "momentum", None) is not None)
    counters = {id(getattr(part, "num_batches_tracked", None)) for part in parts}
    return {key for key, tensor in state_of(module).items() if id(tensor) in counters}
