"""The check that ends every build: a step of the finished plan, on our own runtime, against the framework's own.

It knows no framework. A front end supplies the framework's side, as a `Reference`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs
import numpy as np

from fl_client import runner
from fl_client.authoring.graphs.evaluation import NO_LIMITS
from fl_client.authoring.made_up import INTEGER_CHOICES, made_up_examples
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.datasets.iterator import iterating
from fl_client.engines.client_graph import ClientGraph, needs_of
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from fl_client.plan.update_names import DELTA_PREFIX, LOSS, METRICS_PREFIX
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.result import Outcome, RunResult
from fl_client.runtime.resolver import Support, survey
from fl_client.stores.sources import as_factories

MOST_STEPS = 2000
"""That a reference takes in a round."""

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_TOLERANCE = 2e-3
"""Of a tensor's largest value, in float32."""
_NUDGE = 2e-6
_SPREADS = 4
"""How much further than a nudge moves the framework's own result the plan's may be from it."""
_EXAMPLE_COUNTS = (0, 64, 1024)
"""Beyond what the reference asks for, since `preprocess` may filter or drop a short batch."""
RANDOM_OPS = {
    *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "RandomShuffle"),
    *("Multinomial", "RandomGamma", "RandomPoissonV2", "RandomDataset", "RandomDatasetV2"),
}
_SHUFFLE_OPS = ("ShuffleDataset", "ShuffleAndRepeatDataset")


class Unusable(Exception):  # noqa: N818
    """The framework gets no result from these examples. The message completes "On these examples, ..."."""


class NoBatch(Unusable):
    """The examples are too few."""


class Nudge(NamedTuple):
    """Multiplies weights by numbers within rounding of 1."""

    size: float

    def __call__(self, weight: Tensor) -> Tensor:
        signs = np.random.default_rng(0).choice(np.array([-1, 1], weight.dtype), weight.shape)
        return weight * (1 + self.size * signs)


class Reference(Protocol):
    """A framework's own training."""

    name: str
    epsilon: float
    """Of the coarsest floating-point type that the model computes in."""
    example_count: int
    """A few examples, but enough for the optimizer to take a step."""
    words: Sequence[str]
    """Texts that the model knows."""

    def round(self, examples: Sequence[bytes], nudge: Nudge | None, *, is_hasty: bool) -> dict[str, Tensor]:
        """A first round's `metrics/`, and its `delta/` tensors, unclipped, for the weights that change.

        A delta is a float exactly if its weight is. The model is left as it was. Raises `Unusable`.
        If `is_hasty`, it may take a short cut that is not right for every model: no plan is failed on that alone.
        """

    def predictions(self, examples: Sequence[bytes], *, is_hasty: bool) -> dict[str, Tensor]:
        """The model's outputs in inference mode for the examples' first batch, by name. Otherwise like `round`."""

    def describe(self, weight: str) -> str:
        """The framework's name for one of the checkpoint's tensors."""


@attrs.frozen
class Candidate:
    """A serialized client plan, as a device would read it."""

    content: bytes = attrs.field(repr=False)

    @functools.cached_property
    def graph(self) -> ClientGraph:
        return ClientGraph.of(load_plan(self.content, limits=NO_LIMITS), run_options())

    @functools.cached_property
    def supports(self) -> dict[str, Support]:
        return survey(self.graph.subgraph.graph)


class _Trial(NamedTuple):
    examples: tuple[bytes, ...]
    is_hasty: bool


class Verdict(NamedTuple):
    fault: str | None = None
    """How the plan differs from the framework."""
    skipped: str | None = None
    """Why the two could not be compared."""


def run_options() -> RunOptions:
    return RunOptions(engine="lite", limits=NO_LIMITS)


@attrs.define
class Check:
    _reference: Reference
    _recipe: Recipe
    _checkpoint: Mapping[str, Tensor]
    _read: Callable[[RunResult], Mapping[str, Tensor]]
    """Gives a run's deltas and metrics, however the plan encodes them."""
    _label_texts: Mapping[str, Sequence[str]]
    _quantization_step: float = 0.0
    _rounds: dict[Any, dict[str, Tensor]] = attrs.field(factory=dict, init=False)
    _given: list[bytes] = attrs.field(factory=list, init=False)

    def verdict(self, plan: Candidate) -> Verdict:
        try:
            supports = plan.supports
        except FlClientError as error:
            return Verdict(fault=f"it cannot be read: {str(error).rstrip('.')}")
        if lacking := [op for op, support in supports.items() if not support.can_run]:
            return Verdict(skipped=f"our runtime cannot run {', '.join(lacking)}.")
        try:
            trial = self._trial(plan, is_first=True)
        except Unusable as error:
            return self._without_examples(error)
        result = self._run(plan, trial)
        if result.outcome is Outcome.SUCCESS and (random := _unseeded_ops(plan)):
            return Verdict(skipped=f"the plan runs, but {random[0]} draws numbers that no other run can repeat.")
        if (fault := self._difference(result, trial)) is None:
            return Verdict()
        try:  # a real fault shows on other examples too
            trial = self._trial(plan, is_first=False)
        except Unusable:
            return Verdict(fault=fault)
        return Verdict(fault=self._difference(self._run(plan, trial), trial))

    def _without_examples(self, error: Unusable) -> Verdict:
        if self._recipe.check_examples is not None:
            raise InvalidArgumentError(
                f"On the examples given for the check, {error} Give examples like a device's, or none."
            ) from error
        return Verdict(skipped=f"on made-up examples, {error} Give a few real ones: `check_examples=`.")

    def _trial(self, plan: Candidate, *, is_first: bool) -> _Trial:
        """Examples on which the framework gets a finite result."""
        # Copies of one example make the same batches in any order, but test less.
        copies = not is_first and any(op.startswith(_SHUFFLE_OPS) for op in plan.supports)
        failures: list[Unusable] = []
        for extra in _EXAMPLE_COUNTS:
            for examples in self.choices(plan, self._reference.example_count + extra, seed=0 if is_first else 1):
                trial = _Trial(tuple(examples[:1] * len(examples) if copies else examples), is_hasty=is_first)
                try:
                    self._expected(trial, None)
                    return trial
                except Unusable as error:
                    failures.append(error)
            if not isinstance(failures[-1], NoBatch):
                break
        raise next((each for each in failures if not isinstance(each, NoBatch)), failures[0])

    def choices(self, plan: Candidate, count: int, seed: int) -> Iterator[list[bytes]]:
        """Lists of examples, in the order to try them."""
        if self._recipe.check_examples is not None:
            yield self._given_examples(plan)[:count]
            return
        features = plan.graph.subgraph.analysis.features
        for integers in INTEGER_CHOICES:
            yield made_up_examples(features, count, integers, self._reference.words, self._label_texts, seed)

    def _given_examples(self, plan: Candidate) -> list[bytes]:
        """Read once, since they may come from an iterator."""
        if not self._given:
            selector = ExampleSelector(collection_uri=self._recipe.collection)
            factories = as_factories(self._recipe.check_examples, needs_of(plan.graph.plan, run_options()))
            if factory := next((each for each in factories if each.can_handle(selector)), None):
                with iterating(factory.create_iterator(selector)) as examples:
                    self._given += itertools.islice(examples, self._reference.example_count + max(_EXAMPLE_COUNTS))
        return self._given

    def _run(self, plan: Candidate, trial: _Trial) -> RunResult:
        return runner.run(plan.graph.plan, run_options(), examples=trial.examples, checkpoint=self._checkpoint)

    def _expected(self, trial: _Trial, nudge: Nudge | None) -> dict[str, Tensor]:
        if (key := (trial, nudge)) not in self._rounds:
            result = self._reference.round(trial.examples, nudge, is_hasty=trial.is_hasty)
            deltas = [x for name, x in result.items() if name.startswith(DELTA_PREFIX)]
            if not all(np.isfinite(x).all() for x in [*deltas, result[LOSS]]):
                raise Unusable(f"{self._reference.name} gets NaN or infinity.")
            self._rounds[key] = self._as_sent(result)
        return self._rounds[key]

    def _as_sent(self, result: dict[str, Tensor]) -> dict[str, Tensor]:
        floats = {name: x for name, x in result.items() if name.startswith(DELTA_PREFIX) and x.dtype.kind == "f"}
        if (bound := self._recipe.clip_norm) is not None:
            norm = np.sqrt(sum(np.square(x, dtype=np.float64).sum() for x in floats.values()))
            result |= {name: x * float(bound / max(norm, bound)) for name, x in floats.items()}
        return {
            name: x for name, x in result.items() if name.startswith(DELTA_PREFIX) or not self._recipe.withhold_metrics
        }

    def _difference(self, result: RunResult, trial: _Trial) -> str | None:
        if result.outcome is not Outcome.SUCCESS:
            return f"it fails where {self._reference.name} does not: {result.message.rstrip('.')}"
        got, expected = self._read(result), self._expected(trial, None)
        # A weight that one side leaves alone has no delta there.
        names = dict.fromkeys([*expected, *(name for name in got if name.startswith(DELTA_PREFIX))])
        errors = {name: distance(got.get(name, 0), expected.get(name, 0)) for name in names}
        largest = max((distance(x, 0) for name, x in expected.items() if name.startswith(DELTA_PREFIX)), default=0.0)
        excess = {name: errors[name] - self._allowance(name, expected.get(name, 0), largest) for name in names}
        # Rounding can tip a ReLU or the sign of a vanishing gradient, and deep networks magnify it. Nudges in two
        # opposite directions show how far it moves the framework's own result.
        size = max(_NUDGE, self._reference.epsilon)
        wrong = [name for name in names if excess[name] > 0]
        for nudge in (Nudge(size), Nudge(-size)):
            if wrong:
                try:
                    nudged = self._expected(trial, nudge)
                except Unusable:
                    continue
                spreads = {name: distance(nudged.get(name, 0), expected.get(name, 0)) for name in wrong}
                wrong = [name for name in wrong if excess[name] > _SPREADS * spreads[name]]
        if not wrong:
            return None
        name = wrong[0]
        what = name.replace(METRICS_PREFIX, "its metric ")
        if name.startswith(DELTA_PREFIX):
            what = f"its change in {self._reference.describe(name.removeprefix(DELTA_PREFIX))}"
        return (
            f"{what} differs from {self._reference.name}'s by {errors[name]:.2g}, "
            f"where that is at most {distance(expected.get(name, 0), 0):.2g}"
        )

    def _allowance(self, name: str, expected: Any, largest_delta: float) -> float:
        tolerance = tolerance_of(self._reference)
        if not name.startswith(DELTA_PREFIX):
            return tolerance * (distance(expected, 0) + 0.01)
        # A delta is the difference of two rounded weights, and a gradient that should be zero is the others' noise.
        rounding = 4 * _FLOAT32_EPSILON * distance(self._checkpoint.get(name.removeprefix(DELTA_PREFIX), 0), 0)
        return tolerance * (distance(expected, 0) + 0.01 * largest_delta) + rounding + 2 * self._quantization_step


def tolerance_of(reference: Reference) -> float:
    return max(_TOLERANCE, 8 * reference.epsilon)


def distance(a: Any, b: Any) -> float:
    """The largest difference. NaN equals only NaN, which a metric may well be."""
    with np.errstate(invalid="ignore"):
        difference = np.abs(np.subtract(a, b, dtype=np.result_type(a, b, np.float32)))
    if np.isfinite(largest := difference.max(initial=0)):
        return float(largest)
    is_same = np.equal(a, b) | (np.isnan(a) & np.isnan(b))
    return float(np.nan_to_num(np.where(is_same, 0, difference), nan=np.inf, posinf=np.inf).max())


def _unseeded_ops(plan: Candidate) -> list[str]:
    """Those of the model and of `preprocess`. The main graph's own only round the update."""
    main = plan.graph.subgraph.graph
    own = {node for node in main.nodes if node.op == "RandomUniform"}
    return [node.op for node in main.all_nodes() if node.op in RANDOM_OPS and node not in own]
