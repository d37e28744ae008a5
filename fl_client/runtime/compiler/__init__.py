"""The pipeline from a traced graph to a program."""

from collections.abc import Callable

from fl_client.runtime import native
from fl_client.runtime.compiler import codegen
from fl_client.runtime.compiler.passes import fusion, lowering, simplify
from fl_client.runtime.compiler.passes.buffers import plan_buffers
from fl_client.runtime.compiler.passes.dead_code import remove_dead_code
from fl_client.runtime.compiler.passes.dynamic_tail import outline_dynamic_tail
from fl_client.runtime.compiler.passes.rewriting import rewrite
from fl_client.runtime.compiler.passes.segments import form_segments
from fl_client.runtime.ir import Graph
from fl_client.runtime.native.parsing import parse_in_c

C_OPTIMIZATIONS = frozenset({"compute_in_c", "parse_in_c", "draw_in_c"})
OPTIMIZATIONS = frozenset(
    {
        "compile",
        "specialize",
        "fold_constants",
        "inline_control_flow",
        "forward_list_items",
        "merge_common_subexpressions",
        "outline_dynamic_tail",
        "reuse_buffers",
        *simplify.RULES.names,
        *fusion.RULES.names,
        *lowering.RULES.names,
        *C_OPTIMIZATIONS,
        "join_elementwise_steps",
        "avx2",
        "avx512",
    }
)
"""Everything that can be switched off. The rest of the engine works without any of them."""


def compile_graph(
    graph: Graph, disabled: frozenset[str], check_stop: Callable[[], None] = lambda: None
) -> codegen.Program:
    graph = remove_dead_code(graph)
    if "outline_dynamic_tail" not in disabled:
        graph = outline_dynamic_tail(graph)
    for rules in (simplify.RULES, fusion.RULES, lowering.RULES):
        graph = remove_dead_code(rewrite(graph, rules, disabled))
        check_stop()
    if native.IS_BUILT and "parse_in_c" not in disabled:
        graph = parse_in_c(graph)
    if native.IS_BUILT and "compute_in_c" not in disabled:
        graph = form_segments(graph, joins_steps="join_elementwise_steps" not in disabled)
    return codegen.generate(plan_buffers(graph, reuse="reuse_buffers" not in disabled))
