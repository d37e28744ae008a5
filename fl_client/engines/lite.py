"""The default engine: runs a graph of either format on our own runtime."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor, dtype_name
from fl_client.engines import graphs
from fl_client.engines.interface import Environment, Session
from fl_client.engines.options import RunOptions
from fl_client.engines.thread_limit import limited_threads
from fl_client.profiling import registry, scopes
from fl_client.runtime import native, resolver
from fl_client.runtime.context import RunContext
from fl_client.runtime.failures import OutOfRangeError
from fl_client.runtime.ir import Graph, Value

_log = logging.getLogger(__name__)


class LiteEngine:
    name = "lite"
    seconds_to_cancel = 0.05
    """One large NumPy op cannot be stopped. It is left to end by itself."""

    def survey(self, graph: Graph) -> dict[str, resolver.Support]:
        return resolver.survey(graph)

    def prepare(self) -> None:
        if not native.IS_BUILT:
            _mention_slow_path()

    @contextlib.contextmanager
    def open(self, graph: graphs.SerializedGraph, environment: Environment) -> Iterator[Session]:
        self.prepare()
        options, context = environment.options, environment.run_context()
        context.is_profiled = registry.is_in_use()
        with contextlib.ExitStack() as stack:
            if native.IS_BUILT:
                context.machine = native.create_machine(options.threads, options.disabled)
                stack.callback(context.machine.release)
                stack.enter_context(environment.interruption.cancelling(context.machine.cancel))
            yield _Session(graphs.load(graph, options.limits), options, context, graph.may_end_early)


@functools.cache
def _mention_slow_path() -> None:
    _log.warning("%s", native.SLOW_PATH_NOTICE)


@attrs.frozen
class _Session:
    _graph: graphs.LoadedGraph
    _options: RunOptions
    _context: RunContext
    _may_end_early: bool

    def run(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str] = (), targets: Sequence[str] = ()
    ) -> list[Tensor]:
        with scopes.phase("resolve kernels"):
            subgraph = self._graph.subgraph(graphs.Signature(list(feeds), tuple(fetches), tuple(targets)))
            executable = subgraph.executable(self._options.disabled)
        by_name = {name.removesuffix(":0"): tensor for name, tensor in feeds.items()}
        arguments = [_feed(value, by_name) for value in executable.main.inputs]
        with limited_threads(self._options.threads), scopes.phase("compute"):
            try:
                outputs = executable.run(arguments, self._context, check_numerics=self._options.check_numerics)
            except OutOfRangeError:
                if not self._may_end_early:
                    raise
                outputs = ()
        return list(map(np.asarray, outputs))


def _feed(value: Value, feeds: dict[str, Tensor]) -> Tensor:
    tensor = feeds.get(value.name.removesuffix(":0"))
    if tensor is None:
        raise ComputationError(f"The graph has an input {value.name!r} that the spec does not feed.")
    if tensor.dtype != value.dtype:
        raise ComputationError(
            f"Input {value.name!r} is {dtype_name(value.dtype)} but is fed {dtype_name(tensor.dtype)}."
        )
    return tensor
