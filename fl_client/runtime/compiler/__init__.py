"""The pipeline from a traced graph to a program."""

from collections.abc import Callable

from fl_client.runtime import native
from fl_client.runtime.compiler import codegen
from fl_client.runtime.compiler.passes import fusion, lowering, quantized, scans, simplify  # noqa: F401 (it adds rules)
from fl_client.runtime.compiler.passes.buffers import plan_buffers
from fl_client.runtime.compiler.passes.dead_code import remove_dead_code
from fl_client.runtime.compiler.passes.dynamic_tail import outline_dynamic_tail
from fl_client.runtime.compiler.passes.early_updates import update_weights_early
from fl_client.runtime.compiler.passes.recomputing import recompute_cheap_values
from fl_client.runtime.compiler.passes.rewriting import rewrite
from fl_client.runtime.compiler.passes.segments import form_segments
from fl_client.runtime.ir import Graph
from fl_client.runtime.native.parsing import parse_in_c

C_OPTIMIZATIONS = frozenset({"compute_in_c", "parse_in_c", "draw_in_c"})
OPTIMIZATIONS = frozenset(
    {
        "compile",
        "specialize",
        "trace_with_stand_ins",
        "fold_constants",
        "inline_control_flow",
        "forward_list_items",
        "roll_loops",
        *scans.OPTIMIZATIONS,
        "merge_common_subexpressions",
        "outline_dynamic_tail",
        "update_weights_early",
        "recompute_cheap_values",
        "draw_before_computing",
        "reuse_buffers",
        *simplify.RULES.names,
        *fusion.RULES.names,
        *lowering.RULES.names,
        *C_OPTIMIZATIONS,
        "join_elementwise_steps",
        "run_in_bands",
        "avx2",
        "avx512",
    }
)
"""Everything that can be switched off. The rest of the engine works without any of them."""


def compile_graph(
    graph: Graph, disabled: frozenset[str], check_stop: Callable[[], None] = lambda: None
) -> codegen.Program:
    def simplified(graph: Graph) -> Graph:
        return remove_dead_code(rewrite(graph, simplify.RULES, disabled))

    graph = remove_dead_code(graph)
    if "outline_dynamic_tail" not in disabled:
        graph = outline_dynamic_tail(graph)
    if any(node.op == "_Scan" for node in graph.nodes):
        graph = remove_dead_code(scans.batch_across_steps(graph, simplified, disabled))
    graph = simplified(graph)
    check_stop()
    graph = _fused_and_lowered(graph, disabled)
    check_stop()
    if "update_weights_early" not in disabled:
        graph = update_weights_early(graph)
    if native.IS_BUILT and "parse_in_c" not in disabled:
        graph = parse_in_c(graph)
    if native.IS_BUILT and "compute_in_c" not in disabled:
        if "recompute_cheap_values" not in disabled:
            graph = recompute_cheap_values(graph)
        graph = form_segments(graph, disabled)
    return codegen.generate(plan_buffers(graph, reuse="reuse_buffers" not in disabled))


def _fused_and_lowered(graph: Graph, disabled: frozenset[str]) -> Graph:
    graph = graph.with_nodes(
        [
            scans.with_body(node, _fused_and_lowered(node.attributes["body"], disabled)) if node.op == "_Scan" else node
            for node in graph.nodes
        ]
    )
    for rules in (fusion.RULES, lowering.RULES):
        graph = remove_dead_code(rewrite(graph, rules, disabled))
    return graph
