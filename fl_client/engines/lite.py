"""The default engine: runs the plan's TFLite graph on our own runtime."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.tensors import Tensor, dtype_name
from fl_client.engines import graphs
from fl_client.engines.job import Job
from fl_client.engines.thread_limit import limited_threads
from fl_client.profiling import registry, scopes
from fl_client.runtime import native
from fl_client.runtime.compiler import C_OPTIMIZATIONS, OPTIMIZATIONS
from fl_client.runtime.context import RunContext
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Value
from fl_client.runtime.resolver import resolve

DISABLE_VARIABLE = "FL_CLIENT_DISABLE"
_log = logging.getLogger(__name__)


@functools.lru_cache(graphs.CACHED_PLANS)
def _executable(graph: Graph, disabled: frozenset[str]) -> Executable:
    return Executable(resolve(graph), disabled)


def _disabled_optimizations() -> frozenset[str]:
    names = frozenset(os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split())
    if unknown := names - OPTIMIZATIONS - {"all", "c"}:
        choices = ", ".join(["all", "c", *sorted(OPTIMIZATIONS)])
        raise InvalidArgumentError(f"{DISABLE_VARIABLE} names {', '.join(sorted(unknown))}. Choose from {choices}.")
    return OPTIMIZATIONS if "all" in names else (names - {"c"}) | C_OPTIMIZATIONS if "c" in names else names


@functools.cache
def _mention_slow_path() -> None:
    _log.warning("%s", native.SLOW_PATH_NOTICE)


@contextlib.contextmanager
def _machine(job: Job, disabled: frozenset[str]) -> Iterator[Any]:
    if not native.IS_BUILT:
        _mention_slow_path()
        yield None
        return
    machine = native.create_machine(job.threads, disabled)
    try:
        with job.interruption.cancelling(machine.cancel):
            yield machine
    finally:
        machine.release()


def run(job: Job) -> list[Tensor]:
    """Returns the graph's outputs, which pair with the spec's by position."""
    with scopes.phase("resolve kernels"):
        executable = _executable(graphs.tflite_graph(job.plan.tflite_graph), _disabled_optimizations())
    main, wanted = executable.main, len(job.plan.phase.tensorflow_spec.output_tensor_specs)
    if len(main.outputs) != wanted:
        raise ComputationError(f"The TFLite graph has {len(main.outputs)} outputs, but the spec names {wanted}.")
    feeds = {name.removesuffix(":0"): tensor for name, tensor in job.feeds.items()}
    arguments = [_feed(value, feeds) for value in main.inputs]
    with limited_threads(job.threads), _machine(job, executable.disabled) as machine, scopes.phase("compute"):
        context = RunContext(job.workspace, job.interruption.stop, machine, registry.is_in_use())
        return [np.asarray(output) for output in executable.run(arguments, context, check_numerics=job.check_numerics)]


def _feed(value: Value, feeds: dict[str, Tensor]) -> Tensor:
    tensor = feeds.get(value.name.removesuffix(":0"))
    if tensor is None:
        raise ComputationError(f"The TFLite graph has an input {value.name!r} that the spec does not feed.")
    if tensor.dtype != value.dtype:
        raise ComputationError(
            f"Input {value.name!r} is {dtype_name(value.dtype)} but is fed {dtype_name(tensor.dtype)}."
        )
    return tensor
