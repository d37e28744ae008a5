"""Runs the GraphDef in a TensorFlow session."""

from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import ComputationError, FlClientError
from fl_client.common.tensors import STRING, Tensor
from fl_client.engines.job import Job
from fl_client.engines.tensorflow import failures
from fl_client.engines.tensorflow.confinement import confine, session_settings
from fl_client.engines.tensorflow.custom_ops import CUSTOM_OPS, CustomOps
from fl_client.engines.tensorflow.laziness import forbid_reading_ahead
from fl_client.engines.tensorflow.numerics import add_numerics_checks
from fl_client.engines.tensorflow.size_guards import add_size_guards, check_inferred_sizes
from fl_client.engines.tensorflow.statistics import step_statistics
from fl_client.profiling import scopes
from fl_client.runtime.allowed_ops import is_allowed
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph
from fl_client.runtime.resolver import Support


def run(job: Job) -> list[Tensor]:
    """Returns the tensors that the spec names as outputs."""
    with scopes.phase("import TensorFlow"):
        tf = extras.require_tensorflow("Running a plan's GraphDef")
    spec = job.plan.phase.tensorflow_spec
    custom_ops = CustomOps(tf, RunContext(job.workspace, job.interruption.stop))
    try:
        graph_def, config = tf.compat.v1.GraphDef.FromString(job.plan.graph_def), _config(tf, job)
        confine(graph_def)
        add_size_guards(tf, graph_def)
        custom_ops.replace_in(graph_def)
        forbid_reading_ahead(tf, graph_def)
        if job.check_numerics:
            add_numerics_checks(graph_def)
        with scopes.phase("load graph"), tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        check_inferred_sizes(graph)
        feeds = {_tensor(graph, name): tensor for name, tensor in job.feeds.items()}
        fetches = [_tensor(graph, output.name) for output in spec.output_tensor_specs]
        targets = [graph.get_operation_by_name(name.partition(":")[0]) for name in spec.target_node_names]
        session = tf.compat.v1.Session(graph=graph, config=config)
    except FlClientError:
        raise
    except Exception as error:  # a malformed graph makes TensorFlow, and our rewrites, raise all sorts
        raise ComputationError(f"TensorFlow cannot load the plan's graph: {failures.first_line(error)}") from error

    try:
        with job.interruption.cancelling(session.close), step_statistics(tf) as tracing:
            fetched, _ = session.run([fetches, targets], feeds, **tracing)
    except tf.errors.OutOfRangeError as error:
        if failures.is_end_of_data(error):
            return []  # as in FCP, a graph may end by running out of examples
        raise failures.explain(error, graph, job) from None
    except (tf.errors.OpError, RuntimeError, ValueError, TypeError) as error:
        raise custom_ops.failure or failures.explain(error, graph, job) from None
    finally:
        session.close()
    return [np.asarray(value, STRING if isinstance(value, bytes) else None) for value in fetched]


def survey(graph: Graph) -> dict[str, Support]:
    """Whether this engine can run each of the graph's ops here."""
    ops = sorted({node.op for node in graph.all_nodes()})
    if not extras.is_installed("tensorflow"):
        return dict.fromkeys(ops, Support.NEEDS_EXTRA)
    known = {op: Support.TENSORFLOW for op in ops if extras.tensorflow_op_definition(op)}
    known |= dict.fromkeys(CUSTOM_OPS, Support.NATIVE)
    return {op: known.get(op, Support.MISSING) if is_allowed(op) else Support.FORBIDDEN for op in ops}


def _tensor(graph: Any, name: str) -> Any:
    return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")


def _config(tf: Any, job: Job) -> Any:
    config = session_settings(tf, job.plan.session_config)
    if job.threads is not None:
        config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = job.threads
        config.use_per_session_threads = True
    return config
