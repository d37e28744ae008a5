"""Hands TensorFlow's step statistics to the profiler."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Any

from fl_client.profiling import registry, scopes
from fl_client.profiling.tree import Label

_OP_IN_LABEL = re.compile(r" = (\w+)\(")


@contextlib.contextmanager
def step_statistics(tf: Any) -> Iterator[dict[str, Any]]:
    """Yields the keywords for `Session.run`. TensorFlow keeps no statistics inside a dataset's functions."""
    if not registry.is_in_use():
        yield {}
        return
    metadata = tf.compat.v1.RunMetadata()
    with scopes.phase("compute"):
        yield {"options": tf.compat.v1.RunOptions(trace_level="SOFTWARE_TRACE"), "run_metadata": metadata}
        clock_offset = time.perf_counter_ns() - time.time_ns()
        for device in metadata.step_stats.dev_stats:
            for node in device.node_stats:
                name = op[1] if (op := _OP_IN_LABEL.search(node.timeline_label)) else node.node_name
                size = sum(output.tensor_description.allocation_description.requested_bytes for output in node.output)
                scopes.record_ops(
                    [(Label(name, "op"), 1, size)], [node.all_end_rel_nanos], node.all_start_nanos + clock_offset
                )
