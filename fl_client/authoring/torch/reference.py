"""PyTorch's own training of the real module, for the build's check."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fl_client.authoring.checking import MOST_STEPS, NoBatch, Nudge, Unusable
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.evaluation import evaluate
from fl_client.authoring.graphs.graph import Spec, Symbol, op
from fl_client.authoring.local_data import batches_of_round
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch.borrowing import in_mode, on_copies, summary
from fl_client.authoring.torch.tracing import same_draws, state_of
from fl_client.authoring.torch.trainer import FIRST_SEED, NEXT_SEED, SEED, Trainer, stored_value
from fl_client.common.tensors import INT32, Tensor
from fl_client.plan.update_names import DELTA_PREFIX, METRICS_PREFIX

_LARGEST_FULL_BATCH = 32
_FEW_EXAMPLES = 3


class TorchReference:
    """A `checking.Reference`."""

    name = "PyTorch"
    epsilon = float(np.finfo(np.float32).eps)
    words: Sequence[str] = ()

    def __init__(self, trainer: Trainer, recipe: Recipe, replaced: Mapping[str, Tensor]) -> None:
        self._trainer, self._recipe, self._replaced = trainer, recipe, replaced
        self._module, self._trains = trainer.module, recipe.kind == "train"
        # A module may take another path for a single example, which a trace does not see.
        last = 1 if self._takes_one_example() else _FEW_EXAMPLES
        self.example_count = recipe.batch_size + last if recipe.batch_size <= _LARGEST_FULL_BATCH else _FEW_EXAMPLES

    def _takes_one_example(self) -> bool:
        task = self._trainer.task
        with in_mode(self._module, trains=self._trains), on_copies(self._module), torch.no_grad():
            try:
                task.score(self._module, {name: x[:1].clone() for name, x in task.sample.items()})
            except Exception:  # as batch norm does
                return False
        return True

    def describe(self, weight: str) -> str:
        return weight

    def round(self, examples: Sequence[bytes], nudge: Nudge | None, *, is_hasty: bool) -> dict[str, Tensor]:
        order = _order(len(examples), self._recipe)
        start = self._weights
        if nudge:
            start = {key: nudge(x) if x.dtype.kind == "f" else x for key, x in start.items()}
        with self._borrowed_module(start, trains=self._trains):
            batches = [self._trainer.task.read([examples[at] for at in positions]) for positions in order]
            metrics = self._run(batches)
            end = {key: stored_value(x) for key, x in state_of(self._module).items() if self._trains}
        deltas = {
            DELTA_PREFIX + key: np.subtract(x, start[key], dtype=None if x.dtype.kind == "f" else np.int64)
            for key, x in end.items()
            if key not in self._trainer.withheld and not np.array_equal(x, start[key])
        }
        return deltas | {METRICS_PREFIX + name: np.array(x, np.float32) for name, x in metrics.items()}

    def predictions(self, examples: Sequence[bytes], *, is_hasty: bool) -> dict[str, Tensor]:
        task = self._trainer.task
        with self._borrowed_module(self._weights, trains=False), same_draws(FIRST_SEED):
            return {name: stored_value(x) for name, x in task.predict(self._module, task.read(examples)).items()}

    @property
    def _weights(self) -> dict[str, Tensor]:
        return {key: x for key, x in {**self._trainer.checkpoint, **self._replaced}.items() if key != SEED}

    @contextlib.contextmanager
    def _borrowed_module(self, weights: Mapping[str, Tensor], *, trains: bool) -> Iterator[None]:
        """Meanwhile the module has these weights, and any failure is `Unusable`."""
        with in_mode(self._module, trains=trains), on_copies(self._module):
            with torch.no_grad():
                for key, tensor in state_of(self._module).items():
                    tensor.copy_(torch.tensor(weights[key]))
            try:
                with torch.set_grad_enabled(trains):
                    yield
            except Exception as error:  # the module and the loss are the user's code
                is_private = self._recipe.check_examples is not None  # PyTorch may quote the values that it rejects
                raise Unusable(
                    f"PyTorch fails: {f'{type(error).__name__}.' if is_private else summary(error)}"
                ) from None

    def _run(self, batches: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        trainer, rate, mu = self._trainer, self._recipe.learning_rate, self._recipe.proximal_mu
        weights, seed = state_of(self._module), trainer.checkpoint.get(SEED)
        factor = float(rate(torch.tensor(0, dtype=torch.int32))) if callable(rate) and self._trains else 1.0
        optimizer = trainer.optimizer.fresh(weights, factor) if trainer.optimizer else None
        anchors = {key: weights[key].detach().clone() for key in trainer.trainable if mu}
        sums: dict[str, Any] = collections.defaultdict(float)
        for step, batch in enumerate(batches):
            with contextlib.nullcontext() if seed is None else same_draws(seed + step * NEXT_SEED):
                loss, metrics = trainer.task.score(self._module, batch)
            count = len(next(iter(batch.values())))
            sums["loss"] += np.array([loss.item() * count, count])
            for name, pair in metrics.items():
                sums[name] += np.array([each.tolist() for each in pair])
            if optimizer is not None:
                optimizer.zero_grad()
                pull = sum(mu / 2 * (weights[key] - x).square().sum() for key, x in anchors.items())
                (loss + pull).backward(inputs=[x for x in weights.values() if x.requires_grad])  # not the loss's own
                optimizer.step()
        return {name: _reported(*pair) for name, pair in sums.items()}


def _reported(first: Any, second: Any) -> float:
    if first.ndim:  # the chance that a positive label outscores a negative one
        pairs = np.outer(first, second)
        first, second = np.tril(pairs, -1).sum() + pairs.trace() / 2, pairs.sum()
    return first / (second or 1)


def _order(count: int, recipe: Recipe) -> list[list[int]]:
    """The positions of the examples in each batch of a first round."""

    def listed(positions: Symbol) -> Symbol:
        handle = op("TensorSliceDataset", [positions], output_shapes=[()])
        batches = batches_of_round(Dataset(handle, Spec(INT32, ())), lambda x: x.batch(recipe.batch_size), recipe, 0)
        nothing = ops.constant([]).with_shape((None,))
        return batches.take(MOST_STEPS + 1).reduce(nothing, lambda so_far, batch: ops.concat([so_far, batch, [-1]], 0))

    runs = itertools.groupby(evaluate(listed, np.arange(count, dtype=INT32)).tolist(), lambda at: at >= 0)
    order = [list(positions) for is_batch, positions in runs if is_batch]
    if not order:
        raise NoBatch("there is no batch.")
    if len(order) > MOST_STEPS:
        raise Unusable(f"a round has over {MOST_STEPS:,} steps.")
    return order
