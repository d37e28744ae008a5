"""Runs the GraphDef in a TensorFlow session."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from fl_client.common import extras
from fl_client.common.errors import ComputationError, FlClientError
from fl_client.common.tensors import Tensor
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interface import Environment, Session
from fl_client.engines.tensorflow import failures
from fl_client.engines.tensorflow.confinement import confine, session_settings
from fl_client.engines.tensorflow.custom_ops import CUSTOM_OPS, CustomOps
from fl_client.engines.tensorflow.laziness import forbid_reading_ahead
from fl_client.engines.tensorflow.numerics import add_numerics_checks
from fl_client.engines.tensorflow.size_guards import add_size_guards, check_inferred_sizes
from fl_client.engines.tensorflow.statistics import step_statistics
from fl_client.profiling import scopes
from fl_client.runtime.allowed_ops import is_allowed
from fl_client.runtime.ir import Graph
from fl_client.runtime.kernels import pretrained
from fl_client.runtime.resolver import Support, support_for_own
from fl_client.runtime.tensorflow_fallback import as_array


class TensorFlowEngine:
    name = "tensorflow"
    seconds_to_cancel = 1.0

    def survey(self, graph: Graph) -> dict[str, Support]:
        ops = sorted({node.op for node in graph.all_nodes()})
        if not extras.is_installed("tensorflow"):
            return dict.fromkeys(ops, Support.NEEDS_EXTRA)
        known = {op: Support.TENSORFLOW for op in ops if extras.tensorflow_op_definition(op)}
        known |= dict.fromkeys(CUSTOM_OPS, Support.NATIVE) | {op: support_for_own(op) for op in pretrained.OPS}
        return {op: known.get(op, Support.MISSING) if is_allowed(op) else Support.FORBIDDEN for op in ops}

    def prepare(self) -> Any:
        with scopes.phase("import TensorFlow"):
            return extras.require_tensorflow("The tensorflow engine")

    @contextlib.contextmanager
    def open(self, graph: SerializedGraph, environment: Environment) -> Iterator[Session]:
        tf, options = self.prepare(), environment.options
        custom_ops = CustomOps(tf, environment.run_context())
        try:
            graph_def = tf.compat.v1.GraphDef.FromString(graph.content)
            confine(graph_def)
            add_size_guards(tf, graph_def, options.limits)
            custom_ops.replace_in(graph_def)
            forbid_reading_ahead(tf, graph_def)
            if options.check_numerics:
                add_numerics_checks(graph_def)
            with scopes.phase("load graph"), tf.Graph().as_default() as imported:
                tf.import_graph_def(graph_def, name="")
            check_inferred_sizes(imported, options.limits)
            session = tf.compat.v1.Session(graph=imported, config=_config(tf, graph, options.threads))
        except FlClientError:
            raise
        except Exception as error:  # a malformed graph makes TensorFlow, and our rewrites, raise all sorts
            raise ComputationError(f"TensorFlow cannot load the plan's graph: {failures.first_line(error)}") from error
        with contextlib.closing(session), environment.interruption.cancelling(session.close):
            yield _Session(tf, session, custom_ops, environment)


@attrs.frozen
class _Session:
    _tf: Any
    _session: Any
    _custom_ops: CustomOps
    _environment: Environment

    def run(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str] = (), targets: Sequence[str] = ()
    ) -> list[Tensor]:
        tf, self._custom_ops.failure = self._tf, None
        wanted = [list(map(_tensor_name, fetches)), [name.partition(":")[0] for name in targets]]
        given = {_tensor_name(name): tensor for name, tensor in feeds.items()}
        try:
            with step_statistics(tf) as tracing:
                fetched, _ = self._session.run(wanted, given, **tracing)
        except (tf.errors.OpError, RuntimeError, ValueError, TypeError) as error:
            if isinstance(error, tf.errors.OutOfRangeError) and failures.is_end_of_data(error):
                return []
            raise self._custom_ops.failure or failures.explain(error, self._session.graph, self._environment) from None
        return list(map(as_array, fetched))


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _config(tf: Any, graph: SerializedGraph, threads: int | None) -> Any:
    config = session_settings(tf, graph.session_config)
    if threads is not None:
        config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = threads
        config.use_per_session_threads = True
    return config
