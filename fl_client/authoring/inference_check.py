"""The part of a build's check that compares the plan's predictions with the framework's own."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from fl_client.authoring.checking import (
    RANDOM_OPS,
    Candidate,
    Check,
    Reference,
    Unusable,
    distance,
    run_options,
    tolerance_of,
)
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import FlClientError
from fl_client.common.tensors import STRING, Tensor
from fl_client.prediction.graph import InferenceGraph
from fl_client.prediction.model import Model
from fl_client.runtime.resolver import Support

_FEW_EXAMPLES = 3
_FIX = "Please report the model as a fault of fl-client."


class InferenceVerdict(NamedTuple):
    supports: Mapping[str, Support]
    fault: str | None = None
    """Why the inference graph must not go into the plan."""
    skipped: str | None = None
    """Why its results could not be compared."""


def check_inference(
    plan: Candidate, weights: Mapping[str, Tensor], check: Check, reference: Reference, recipe: Recipe
) -> InferenceVerdict:
    options = run_options()
    try:
        graph = InferenceGraph.of(plan.graph.plan, options)
    except FlClientError as error:
        return InferenceVerdict({}, fault=f"Its inference graph cannot be read: {error}")
    supports = graph.supports()
    if lacking := [op for op, support in supports.items() if not support.can_run]:
        return InferenceVerdict(supports, skipped=f"our runtime cannot run {', '.join(lacking)}.")
    if random := sorted(RANDOM_OPS & supports.keys()):
        return InferenceVerdict(supports, skipped=f"{random[0]} draws numbers that no other run can repeat.")
    with contextlib.closing(Model(plan.graph.plan, weights, options)) as model:
        try:
            # A real fault shows on other examples too, unlike a tie that rounding has tipped.
            for seed in (0, 1):
                comparison = _Comparison(model, reference, is_in_order=recipe.preprocess is None, is_hasty=seed == 0)
                if (difference := comparison.difference(check.choices(plan, _FEW_EXAMPLES, seed))) is None:
                    return InferenceVerdict(supports)
        except Unusable as error:
            return InferenceVerdict(supports, skipped=f"on the check's examples, {error}")
    return InferenceVerdict({}, fault=f"{difference} {_FIX}")


@attrs.frozen
class _Comparison:
    _model: Model
    _reference: Reference
    _is_in_order: bool
    """Whether the framework's first batch is known to hold the first examples. If not, copies of one are compared."""
    _is_hasty: bool

    def difference(self, choices: Iterator[list[bytes]]) -> str | None:
        """On the first of the choices that the framework can use."""
        failure = Unusable("there is no batch.")
        for examples in filter(None, choices):
            try:
                return next(filter(None, map(self._difference, self._batches(examples))), None)
            except Unusable as error:
                failure = error
        raise failure

    def _batches(self, examples: list[bytes]) -> list[list[bytes]]:
        """A few examples and a single one, for which a model may take another path."""
        spec = self._model.graph.spec
        few = examples[: spec.batch_size] if self._is_in_order else examples[:1] * min(len(examples), spec.batch_size)
        batches = [few, examples[-1:]] if len(few) > 1 else [few]
        if spec.needs_full_batches:
            return [batch + batch[-1:] * (spec.batch_size - len(batch)) for batch in batches]
        return batches

    def _difference(self, examples: Sequence[bytes]) -> str | None:
        framework, expected = self._reference.name, self._reference.predictions(examples, is_hasty=self._is_hasty)
        try:
            (batch,) = self._model.batches(examples)
        except FlClientError as error:
            return f"Its inference graph fails where {framework} does not: {error}"
        for output, got in zip(self._model.graph.outputs, batch.outputs, strict=True):
            # A pipeline that repeats its examples fills its first batch with further copies.
            if output.name not in expected or not self._agree(got, expected[output.name][: len(got)]):
                return f"Its inference graph's {output.name or 'output'} is not what {framework} computes."
        return None

    def _agree(self, got: Tensor, expected: Tensor) -> bool:
        if got.shape != expected.shape or got.dtype == STRING:
            return np.array_equal(got, expected)
        largest = distance(expected[np.isfinite(expected)], 0)
        return distance(got, expected) <= tolerance_of(self._reference) * (largest + 0.01)
