"""`run_plan`: from a plan, examples and a checkpoint to exactly one outcome."""

import contextlib
import inspect
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from fl_client import checkpoints
from fl_client.checkpoints.stored import SavedFile, StoredCheckpoint, types_of
from fl_client.common import errors, mapping, publishing
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.pending import FORKED, Pending
from fl_client.common.tensors import Tensor
from fl_client.datasets import registry
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.provider import DatasetProvider
from fl_client.datasets.selectors import SLICES_URI
from fl_client.engines import example_query
from fl_client.engines.client_graph import ClientGraph, needs_of
from fl_client.engines.interface import Engine, Environment
from fl_client.engines.interruption import SECONDS_FOR_A_STORE, Interruption
from fl_client.engines.options import EngineChoice, RunOptions
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import CollectionStats, EventKind, History, RunLabels
from fl_client.plan import routers
from fl_client.plan.loading import Plan, load_plan
from fl_client.plan.workspace import INPUT_CHECKPOINT, OUTPUT_CHECKPOINT, OUTPUT_DIRECTORY, Workspace
from fl_client.profiling import scopes
from fl_client.result import FINAL_EVENTS, Outcome, RunResult, outcome_of
from fl_client.stores import history
from fl_client.stores import slices as slice_stores
from fl_client.stores.sources import Examples, as_factories, named

_SECONDS_WITHOUT_AN_ENGINE = 0.05
_log = logging.getLogger(__name__)

Checkpoint: TypeAlias = PathLike | bytes | Mapping[str, npt.ArrayLike] | None


def run_plan(
    plan: PathLike | bytes | Plan,
    *,
    examples: Examples = None,
    checkpoint: Checkpoint = None,
    inputs: routers.LocalInputs = None,
    output: PathLike | None = None,
    engine: EngineChoice = "auto",
    threads: int | None = None,
    check_numerics: bool = False,
    isolate: bool = False,
    limits: Limits | None = None,
    timeout: float | None = None,
    should_abort: Callable[[], bool] | None = None,
    should_pause: Callable[[], bool] | None = None,
    on_progress: Callable[[int], None] | None = None,
    state_dir: PathLike | None = None,
    labels: RunLabels | None = None,
) -> RunResult:
    """Runs a plan on this device. A bad plan or bad data is an outcome, not an exception.

    Args:
        plan: A path, the plan's bytes, or what `load_plan` returned.
        examples: A path, folder or glob; a dict of arrays or a data frame; a sequence of dicts or
            of serialized examples; a callable that returns a fresh iterator of those; a mapping
            from collection URI to any of these; or factories.
        checkpoint: The plan's input: a path, a checkpoint's bytes, or arrays by name.
        inputs: For a local-compute plan, its input directory, or its resources by name.
        output: Where to write the update, atomically and only on success. For a local-compute
            plan, a directory.
        engine: `auto` runs the TFLite graph, or else the GraphDef, on our own runtime, which needs no TensorFlow.
        threads: The most threads to compute on. By default, one for each core.
        check_numerics: Fail at the first op that produces NaN or infinity. Much slower.
        isolate: Compute in a child process, under a memory cap and, on Linux, in a sandbox. A crash is then an outcome.
        limits: How large the plan and what it makes may be.
        timeout: Seconds, not counting pauses, after which the run ends as `INTERRUPTED`.
        should_abort: Polled on the calling thread. True ends the run as `INTERRUPTED`.
        should_pause: Polled on the calling thread. While it is true the run sleeps, and then goes on where it was.
        on_progress: Called on the calling thread, now and then, with the examples read so far.
        state_dir: Where to keep opstats. Without it, none are written.
        labels: The population, session and task to record in opstats.
    """
    recorder = OpStatsLogger(state_dir, labels or RunLabels())
    try:
        options = RunOptions(
            engine=engine,
            threads=threads,
            check_numerics=check_numerics,
            isolate=isolate,
            limits=limits,
            timeout=timeout,
        )
    except errors.InvalidArgumentError as error:
        recorder.add_event(EventKind.COMPUTATION_STARTED)
        return _recorded(RunResult(outcome=Outcome.INVALID_ARGUMENT, message=str(error)), recorder)
    return run(
        plan,
        options,
        recorder,
        examples=examples,
        checkpoint=checkpoint,
        inputs=inputs,
        output=output,
        should_abort=should_abort,
        should_pause=should_pause,
        on_progress=on_progress,
    )


class PendingRun(Pending[RunResult]):
    """What `start_plan` returns. Collect it with `result`, or await it."""


def start_plan(plan: PathLike | bytes | Plan, **arguments: Any) -> PendingRun:
    """Like `run_plan`, whose arguments it takes, but in the background. The callbacks are called on its thread."""
    inspect.signature(run_plan).bind(plan, **arguments)  # a mistyped argument is for the caller to see at once
    should_abort = arguments.pop("should_abort", None) or (lambda: False)
    return PendingRun(
        lambda stop: run_plan(plan, should_abort=lambda: stop.is_set() or should_abort(), **arguments),
        "fl-client-watch",
        if_forked=RunResult(outcome=Outcome.INTERRUPTED, message=FORKED),
    )


class Recorder(Protocol):
    """Where a run's events go, and where the device's history comes from."""

    @property
    def labels(self) -> RunLabels: ...

    def earlier_runs(self) -> History: ...

    def add_event(self, kind: EventKind, when: float | None = None) -> None: ...

    def end_computation(
        self, kind: EventKind, *, outcome: str, error: str, collections: Mapping[str, CollectionStats]
    ) -> None: ...


def run(
    plan: PathLike | bytes | Plan,
    options: RunOptions,
    recorder: Recorder | None = None,
    *,
    examples: Examples = None,
    checkpoint: Checkpoint = None,
    inputs: routers.LocalInputs = None,
    output: PathLike | None = None,
    slices: ExampleIteratorFactory | None = None,
    should_abort: Callable[[], bool] | None = None,
    should_pause: Callable[[], bool] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> RunResult:
    """`run_plan`, for callers that hold their options, and whose record may cover more than the computation."""
    with scopes.phase("run_plan"):
        interruption = Interruption(should_abort, options.timeout, should_pause)
        state = _Run(options, recorder or OpStatsLogger(None, RunLabels()), interruption)
        try:
            loaded = state.start(plan)
            publishing.check_destination(output, is_directory=loaded.kind == "local")
            if output is None and loaded.kind == "local":
                raise errors.InvalidArgumentError(
                    "A local-compute plan writes a directory. Name one with `output=DIR`."
                )
            if inputs and loaded.kind != "local":
                raise errors.InvalidArgumentError("Only a local-compute plan takes input files. Leave them out.")
            result = state.watch(lambda: state.compute(loaded, examples, slices, checkpoint, inputs), on_progress)
            if output is not None:
                state.publish(loaded, output)
            return state.finish(result)
        except errors.FlClientError as error:
            return state.finish(state.failure(error))
        except KeyboardInterrupt:
            state.finish(RunResult(outcome=Outcome.INTERRUPTED, message="The run got a KeyboardInterrupt."))
            raise


class _Run:
    """What a run knows so far, so that it can report however it ends."""

    def __init__(self, options: RunOptions, recorder: Recorder, interruption: Interruption) -> None:
        self._options, self._recorder, self._interruption = options, recorder, interruption
        self._started = time.perf_counter()
        self._provider = DatasetProvider(interruption.stop, options.limits)
        self._workspace = Workspace(options.limits)
        self._engine: Engine | None = None
        self._engine_name: str | None = None
        self._protections: set[str] = set()
        self._event_prefix = ""
        self._output = SavedFile()
        """What belongs in the output file."""

    def start(self, source: PathLike | bytes | Plan) -> Plan:
        began = time.time()
        try:
            with scopes.phase("load plan"):
                plan = load_plan(source, limits=self._options.limits)
            self._event_prefix = "ELIGIBILITY_" if plan.kind == "eligibility" else ""
        finally:
            self._recorder.add_event(EventKind[f"{self._event_prefix}COMPUTATION_STARTED"], began)
        return plan

    def watch(self, compute: Callable[[], RunResult], on_progress: Callable[[int], None] | None) -> RunResult:
        """Computes with the run's token registered, until that ends or is called off."""
        on_poll = (lambda: on_progress(_example_count(self._provider.collections()))) if on_progress else None
        with registry.registered(self._provider):
            try:
                return self._interruption.run(compute, on_poll, self._grace_seconds)
            finally:
                self._provider.close(wait=False)  # in case the computation was left behind

    def _grace_seconds(self) -> float:
        if self._provider.is_in_a_store():
            return SECONDS_FOR_A_STORE
        return self._engine.seconds_to_cancel if self._engine else _SECONDS_WITHOUT_AN_ENGINE

    def compute(
        self,
        plan: Plan,
        examples: Examples,
        slices: ExampleIteratorFactory | None,
        checkpoint: Checkpoint,
        inputs: routers.LocalInputs,
    ) -> RunResult:
        with scopes.phase("read graph"):
            given = as_factories(examples, needs_of(plan, self._options, self._interruption.stop))
        own_history = history.HistoryStore(self._recorder.earlier_runs, self._recorder.labels)
        slice_store = slice_stores.SliceStore(slices or named(given, SLICES_URI), self._workspace.put_slice)
        self._provider.serve([slice_store, named(given, history.URI) or own_history, *given])
        with contextlib.closing(self._provider):
            try:
                if plan.kind == "example_query":
                    return self._answer_queries(plan)
                return self._result_of(plan, self._run_graph(plan, checkpoint, inputs))
            except MemoryError:
                raise errors.ComputationError("There is not enough memory for this plan.") from None

    def _answer_queries(self, plan: Plan) -> RunResult:
        self._engine_name = example_query.NAME
        answer = example_query.run(plan, self._provider, self._options.limits)
        self._output = SavedFile(answer.checkpoint)
        return RunResult(
            outcome=Outcome.SUCCESS,
            saved=self._output,
            secure_tensors=answer.secure_tensors,
            example_count=answer.row_count,
            is_answer=True,
        )

    def _run_graph(self, plan: Plan, checkpoint: Checkpoint, inputs: routers.LocalInputs) -> list[Tensor]:
        options, provider, workspace = self._options, self._provider, self._workspace
        if not options.isolate and options.limits.memory_bytes < Limits().memory_bytes:
            _log.warning("The limit memory_bytes has no effect without `isolate=True`.")
        graph = ClientGraph.of(plan, options)
        self._engine, self._engine_name = graph.choice.engine, graph.choice.engine.name
        with scopes.phase("read checkpoint") as metrics:
            tensors = _load_checkpoint(checkpoint, options.limits)
            types = types_of(tensors or {})
            metrics["bytes"] = sum(math.prod(shape) * dtype.itemsize for dtype, shape in types.values())
        graph.check_input_checkpoint(None if tensors is None else types)
        workspace.put(INPUT_CHECKPOINT, tensors or {})
        views = [*plan.embedded.values(), tensors.content if isinstance(tensors, StoredCheckpoint) else b""]
        with mapping.in_use(views) as mapped:
            fetched = graph.run(
                routers.feeds_for(plan, workspace, provider.token, inputs, options.limits),
                Environment(
                    options=options,
                    workspace=workspace,
                    interruption=self._interruption,
                    provider=provider,
                    mapped=mapped,
                    population=self._recorder.labels.population,
                    protections=self._protections,
                ),
            )
        # A graph may swallow a failed read, but an update from part of the data is no success.
        if provider.error and provider.error_reached_graph:
            raise provider.error
        return fetched

    def _result_of(self, plan: Plan, fetched: list[Tensor]) -> RunResult:
        result = RunResult(outcome=Outcome.SUCCESS, example_count=_example_count(self._provider.collections()))
        if plan.kind == "local":
            return result
        if plan.kind == "eligibility":
            info = routers.eligibility_info(fetched)
            self._output = SavedFile(info.SerializeToString())
            weights = {task.task_name: task.weight for task in info.task_weights}
            return attrs.evolve(result, eligibility=routers.Eligibility(info.version, weights))
        secure, saved = routers.secure_tensors(plan, fetched), self._workspace.take(OUTPUT_CHECKPOINT)
        # An empty update still replaces the output file, so that an older one cannot pass for this run's.
        self._output = SavedFile(checkpoints.encode({})) if saved is None else saved
        message = "The plan saved no tensors." if saved is None and not secure else ""
        return attrs.evolve(result, message=message, saved=self._output, secure_tensors=secure)

    def publish(self, plan: Plan, output: PathLike) -> None:
        with scopes.phase("write output") as metrics:
            metrics["bytes"] = len(self._output)
            if plan.kind == "local":
                files = (
                    (path.relative_to(OUTPUT_DIRECTORY), bytes(file))
                    for path, file in self._workspace.written()
                    if OUTPUT_DIRECTORY in path.parents
                )
                publishing.publish_files(output, files)
            else:
                publishing.publish_file(output, *self._output.pieces)

    def failure(self, error: errors.FlClientError) -> RunResult:
        result = RunResult(
            outcome=Outcome.INTERRUPTED,
            message=self._interruption.reason,
            example_count=_example_count(self._provider.collections()),
        )
        if self._interruption.stop.is_set():
            return result
        error = self._provider.error or error
        cause = error.store_error or (error if isinstance(error, errors.ExampleIteratorError) else None)
        return attrs.evolve(result, outcome=outcome_of(error), message=str(error), cause=cause)

    def finish(self, result: RunResult) -> RunResult:
        collections = self._provider.collections()
        result = attrs.evolve(
            result,
            engine=self._engine_name,
            protections=frozenset(self._protections),
            seconds=time.perf_counter() - self._started,
            example_bytes=sum(stats.example_bytes for stats in collections.values()),
            collections=collections,
        )
        return _recorded(result, self._recorder, self._event_prefix)


def _recorded(result: RunResult, recorder: Recorder, event_prefix: str = "") -> RunResult:
    # FCP has no event for a computation that is declined, as one is that lacks its sandbox.
    outcome = Outcome.INVALID_ARGUMENT if result.outcome is Outcome.DECLINED else result.outcome
    event = EventKind[event_prefix + FINAL_EVENTS[outcome]]
    error = "" if result.outcome is Outcome.SUCCESS else result.message
    recorder.end_computation(event, outcome=result.outcome.name, error=error, collections=result.collections)
    return result


def _example_count(collections: Mapping[str, CollectionStats]) -> int:
    return sum(stats.example_count for stats in collections.values())


def _load_checkpoint(checkpoint: Checkpoint, limits: Limits) -> Mapping[str, Tensor] | None:
    if checkpoint is None or isinstance(checkpoint, StoredCheckpoint):
        return checkpoint
    if isinstance(checkpoint, Mapping):
        # As read-only views, since they are the host's arrays.
        return {name: np.broadcast_to(x, x.shape) for name, x in checkpoints.as_tensors(checkpoint).items()}
    if not isinstance(checkpoint, bytes | str | os.PathLike):
        raise errors.InvalidArgumentError(
            f"checkpoint must be a path, bytes or a dict, not {type(checkpoint).__name__}."
        )
    return checkpoints.load(checkpoint, limits)
