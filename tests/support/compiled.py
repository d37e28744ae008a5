"""Runs TensorFlow's graphs on the runtime, and counts what it compiles of them."""

import collections
import math

from fl_client.common.limits import Limits
from fl_client.runtime.readers.graphdef import GraphDefReader
from fl_client.runtime.resolver import resolve
from tests.support.runtime import run_context


def resolved(graph, inputs, outputs):
    reader = GraphDefReader(graph.as_graph_def().SerializeToString(), Limits())
    return resolve(reader.graph([tensor.name for tensor in inputs], [tensor.name for tensor in outputs], []))


def run(executable, inputs):
    with run_context(executable.disabled) as context:
        return executable.run(inputs, context)


def census(executable):
    """Counts the ops, and some other traits, of everything that has been compiled."""
    counts = collections.Counter()
    for versions in executable.versions.values():
        counts["programs"] += len(versions.specialized) + (versions.generic is not None)
        counts["specialized programs"] += len(versions.specialized)
        nodes = [node for program in versions.specialized.values() for node in program.kernels.values()]
        for segment in [node.attributes["segment"] for node in nodes if node.op == "_Segment"]:
            nodes += segment.graph.nodes
            counts["scans in C"] += sum(node.op == "_Scan" for node in segment.graph.nodes)
            counts["items between segments"] += sum(math.prod(value.shape) for value in segment.graph.outputs)
            counts["donated inputs"] += len(segment.donated)
            counts["instructions"] += sum(len(program.instructions) for program in segment.programs.values())
        counts.update(node.op for node in nodes)
        steps = [inner for node in nodes if node.op == "_Scan" for inner in node.attributes["body"].nodes]
        counts["products in scans"] += sum("Product" in node.op for node in steps)
        scalings = [node for node in nodes if node.op in ("Mul", "Neg", "_FloatDiv")]
        counts["large scalings"] += sum(math.prod(node.outputs[0].shape or ()) >= 1024 for node in scalings)
        counts["batched products"] += sum(n.op == "_Product" and len(n.outputs[0].shape) > 2 for n in nodes)
    return counts
