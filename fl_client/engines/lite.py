"""The default engine: runs the plan's TFLite graph on our own runtime."""

import functools

import numpy as np

from fl_client.engines import graphs
from fl_client.engines.job import Job
from fl_client.engines.thread_limit import limited_threads
from fl_client.errors import ComputationError
from fl_client.runtime.context import RunContext
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph, Value
from fl_client.runtime.resolver import resolve
from fl_client.tensors import Tensor, dtype_name


@functools.lru_cache(graphs.CACHED_PLANS)
def _executable(graph: Graph) -> Executable:
    return Executable(resolve(graph))


def run(job: Job) -> list[Tensor]:
    """Returns the graph's outputs, which pair with the spec's by position."""
    executable = _executable(graphs.tflite_graph(job.plan.tflite_graph))
    main, wanted = executable.main, len(job.plan.phase.tensorflow_spec.output_tensor_specs)
    if len(main.outputs) != wanted:
        raise ComputationError(f"The TFLite graph has {len(main.outputs)} outputs, but the spec names {wanted}.")
    feeds = {name.removesuffix(":0"): tensor for name, tensor in job.feeds.items()}
    arguments = [_feed(value, feeds) for value in main.inputs]
    with limited_threads(job.threads):
        context = RunContext(job.workspace, job.interruption.stop)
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
