"""`run_plan`: from a plan, examples and a checkpoint to exactly one outcome."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from fl_client import checkpoints
from fl_client.common import errors
from fl_client.common.arguments import check_counts, check_seconds
from fl_client.common.files import PathLike, reason
from fl_client.common.limits import Limits, applied, check_limits
from fl_client.common.tensors import Tensor
from fl_client.datasets import registry
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.provider import DatasetProvider
from fl_client.engines import example_query, graphs, lite, tensorflow
from fl_client.engines.interruption import Interruption
from fl_client.engines.job import EngineChoice, Job, choose_engine
from fl_client.engines.options import RunOptions
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import CollectionStats, EventKind, History, RunLabels
from fl_client.plan import outputs, routers
from fl_client.plan.loading import Plan, load_plan
from fl_client.plan.workspace import Workspace
from fl_client.profiling import scopes
from fl_client.result import FINAL_EVENTS, Outcome, RunResult, outcome_of
from fl_client.stores import history, slices
from fl_client.stores.sources import Examples, as_factories, named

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
        engine: `auto` prefers the TFLite graph, which needs no TensorFlow.
        threads: The most threads to compute on. By default, one for each core.
        check_numerics: Fail at the first op that produces NaN or infinity. Much slower.
        isolate: Compute in a child process under a memory cap, so that a crash becomes an outcome.
        limits: How large the plan and what it makes may be.
        timeout: Seconds after which the run ends as `INTERRUPTED`.
        should_abort: Polled on the calling thread. True ends the run as `INTERRUPTED`.
        on_progress: Called on the calling thread, now and then, with the examples read so far.
        state_dir: Where to keep opstats. Without it, none are written.
        labels: The population, session and task to record in opstats.
    """
    request = Request(
        plan=plan,
        examples=examples,
        checkpoint=checkpoint,
        inputs=inputs,
        output=output,
        engine=engine,
        threads=threads,
        check_numerics=check_numerics,
        isolate=isolate,
        limits=limits,
        timeout=timeout,
        should_abort=should_abort,
        on_progress=on_progress,
    )
    return run_request(request, OpStatsLogger(state_dir, labels or RunLabels()))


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
    recorder: Recorder,
    *,
    examples: Examples = None,
    checkpoint: Checkpoint = None,
    slices: ExampleIteratorFactory | None = None,
    should_abort: Callable[[], bool] | None = None,
) -> RunResult:
    """`run_plan`, for callers that hold their options, and whose record covers more than the computation."""
    settings = attrs.asdict(options, recurse=False, filter=lambda field, _: field.name != "disabled")
    request = Request(
        plan=plan, examples=examples, checkpoint=checkpoint, slices=slices, should_abort=should_abort, **settings
    )
    return run_request(request, recorder)


@attrs.frozen(kw_only=True)
class Request:
    """The arguments of `run_plan`, for callers whose record in opstats covers more than the computation."""

    plan: PathLike | bytes | Plan
    examples: Examples = None
    checkpoint: Checkpoint = None
    inputs: routers.LocalInputs = None
    output: PathLike | None = None
    engine: EngineChoice = "auto"
    threads: int | None = None
    check_numerics: bool = False
    isolate: bool = False
    limits: Limits | None = None
    timeout: float | None = None
    should_abort: Callable[[], bool] | None = None
    on_progress: Callable[[int], None] | None = None
    slices: ExampleIteratorFactory | None = None


def run_request(request: Request, opstats: Recorder | OpStatsLogger) -> RunResult:
    with scopes.phase("run_plan"), applied(request.limits if isinstance(request.limits, Limits) else None):
        run = _Run(request, opstats)
        try:
            plan = run.start()
            check_settings(request)
            return run.finish(run.execute(plan))
        except errors.FlClientError as error:
            return run.finish(run.failure(error))
        except KeyboardInterrupt:
            run.finish(RunResult(outcome=Outcome.INTERRUPTED, message="The run got a KeyboardInterrupt."))
            raise


class _Run:
    """What a run knows so far, so that it can report however it ends."""

    def __init__(self, request: Request, opstats: Recorder | OpStatsLogger) -> None:
        self._request = request
        self._interruption = Interruption(request.should_abort, request.timeout)
        self._opstats = opstats
        self._started = time.perf_counter()
        self._provider = DatasetProvider(self._interruption.stop)
        self._engine: str | None = None
        self._event_prefix = ""

    def start(self) -> Plan:
        began = time.time()
        try:
            with scopes.phase("load plan"):
                plan = load_plan(self._request.plan)
            self._event_prefix = "ELIGIBILITY_" if plan.kind == "eligibility" else ""
        finally:
            self._opstats.add_event(EventKind[f"{self._event_prefix}COMPUTATION_STARTED"], began)
        self._engine = choose_engine(plan, self._request.engine)
        return plan

    def execute(self, plan: Plan) -> RunResult:
        request, on_progress = self._request, self._request.on_progress
        outputs.check_destination(request.output, is_directory=plan.kind == "local")
        if request.inputs and plan.kind != "local":
            raise errors.InvalidArgumentError("Only a local-compute plan takes input files. Leave them out.")
        with Workspace.create() as workspace, registry.registered(self._provider) as token:
            try:
                result, content = self._interruption.run(
                    lambda: self._compute(plan, workspace, token),
                    on_progress and (lambda: on_progress(self._example_count())),
                    is_worth_waiting=lambda: self._engine != "lite" or self._provider.is_in_a_store(),
                )
            finally:
                self._provider.close(wait=False)  # in case the computation was left behind
            if request.output is not None:
                with scopes.phase("write output") as metrics:
                    metrics["bytes"] = len(content)
                    if plan.kind == "local":
                        outputs.publish_directory(request.output, workspace.output_directory)
                    else:
                        outputs.publish_file(request.output, content)
        return result

    def _compute(self, plan: Plan, workspace: Workspace, token: bytes) -> tuple[RunResult, bytes]:
        """The result, and what belongs in the output file."""
        with scopes.phase("read graph"):
            self._provider.serve(self._factories(plan, workspace))
        with contextlib.closing(self._provider):
            if self._engine == "example_query":
                answer = example_query.run(plan, self._provider)
                result = RunResult(
                    outcome=Outcome.SUCCESS, update_bytes=answer.checkpoint, example_count=answer.row_count
                )
                return result, answer.checkpoint
            try:
                fetched = self._run_graph(plan, workspace, token)
                return _graph_result(plan, workspace, fetched)
            except OSError as error:
                raise errors.ComputationError(f"Cannot use the run's scratch files: {reason(error)}.") from error
            except MemoryError:
                raise errors.ComputationError("There is not enough memory for this plan.") from None

    def _factories(self, plan: Plan, workspace: Workspace) -> list[ExampleIteratorFactory]:
        assert self._engine is not None
        given = as_factories(self._request.examples, graphs.needs_of(plan, self._engine, self._interruption.stop))
        slice_source = self._request.slices or named(given, slices.URI)
        return [
            slices.SliceStore(slice_source, workspace.put_slice),
            named(given, history.URI) or history.HistoryStore(self._opstats.earlier_runs, self._opstats.labels),
            *given,
        ]

    def _run_graph(self, plan: Plan, workspace: Workspace, token: bytes) -> list[Tensor]:
        assert self._engine is not None
        request = self._request
        with scopes.phase("read checkpoint") as metrics:
            checkpoint = _load_checkpoint(request.checkpoint)
            metrics["bytes"] = sum(tensor.nbytes for tensor in (checkpoint or {}).values())
        graphs.check_input_checkpoint(plan, graphs.analysis_of(plan, self._engine), checkpoint)
        workspace.set_input_checkpoint(checkpoint or {})
        job = Job(
            plan=plan,
            feeds=routers.feeds_for(plan, workspace, token, request.inputs),
            workspace=workspace,
            provider=self._provider,
            interruption=self._interruption,
            threads=request.threads,
            check_numerics=request.check_numerics,
        )
        if request.isolate:
            from fl_client.engines import isolation  # most runs need no subprocess or socket module

            with scopes.phase("compute in isolation"):
                fetched = isolation.run(job, self._engine)
        else:
            fetched = (lite.run if self._engine == "lite" else tensorflow.run)(job)
        # A graph may swallow a failed read, but an update from part of the data is no success.
        if self._provider.error and self._provider.error_reached_graph:
            raise self._provider.error
        return fetched

    def failure(self, error: errors.FlClientError) -> RunResult:
        if self._interruption.stop.is_set():
            return RunResult(outcome=Outcome.INTERRUPTED, message=self._interruption.reason)
        error = self._provider.error or error
        outcome = outcome_of(error)
        cause = (error.store_error or error) if isinstance(error, errors.ExampleIteratorError) else None
        return RunResult(outcome=outcome, message=str(error) or "A store cancelled the run.", cause=cause)

    def finish(self, result: RunResult) -> RunResult:
        collections = self._provider.collections()
        event = EventKind[self._event_prefix + FINAL_EVENTS[result.outcome]]
        error = "" if result.outcome is Outcome.SUCCESS else result.message
        end = self._opstats.finish if isinstance(self._opstats, OpStatsLogger) else self._opstats.end_computation
        end(event, outcome=result.outcome.name, error=error, collections=collections)
        answered_rows = self._engine == "example_query" and result.outcome is Outcome.SUCCESS
        return attrs.evolve(
            result,
            engine=self._engine,
            seconds=time.perf_counter() - self._started,
            example_count=result.example_count if answered_rows else self._example_count(),
            example_bytes=sum(stats.example_bytes for stats in collections.values()),
            collections=collections,
        )

    def _example_count(self) -> int:
        return sum(stats.example_count for stats in self._provider.collections().values())


def check_settings(request: Request) -> None:
    check_limits(request.limits)
    check_counts(threads=request.threads)
    check_seconds(timeout=request.timeout)


def _load_checkpoint(checkpoint: Checkpoint) -> dict[str, Tensor] | None:
    if checkpoint is None:
        return None
    if isinstance(checkpoint, Mapping):
        # As read-only views, since they are the host's arrays.
        return {name: np.broadcast_to(x, x.shape) for name, x in checkpoints.as_tensors(checkpoint).items()}
    if not isinstance(checkpoint, bytes | str | os.PathLike):
        raise errors.InvalidArgumentError(
            f"checkpoint must be a path, bytes or a dict, not {type(checkpoint).__name__}."
        )
    return checkpoints.load(checkpoint)


def _graph_result(plan: Plan, workspace: Workspace, fetched: list[Tensor]) -> tuple[RunResult, bytes]:
    if plan.kind == "local":
        return RunResult(outcome=Outcome.SUCCESS), b""
    if plan.kind == "eligibility":
        info = routers.eligibility_info(fetched)
        verdict = routers.Eligibility(info.version, {task.task_name: task.weight for task in info.task_weights})
        return RunResult(outcome=Outcome.SUCCESS, eligibility=verdict), info.SerializeToString()
    secure = routers.secure_tensors(plan, fetched)
    # An empty update still replaces the output file, so that an older one cannot pass for this run's.
    saved = workspace.output_checkpoint.is_file()
    update = workspace.output_checkpoint.read_bytes() if saved else checkpoints.encode({})
    message = "" if saved or secure else "The plan saved no tensors."
    return RunResult(outcome=Outcome.SUCCESS, message=message, update_bytes=update, secure_tensors=secure), update
