"""Guesses how soon specialising a function pays, from its size alone: a clock would make results vary."""

import math

from fl_client.runtime.compiler.passes.op_kinds import VIEWS, size_of
from fl_client.runtime.ir import Graph

# In units of one kernel's call from Python.
_COMPILING_A_NODE = 60
_ITEMS_THAT_COST_A_CALL = 8192
_STEP_WITH_ITS_LISTS = 3
"""A While's step has about this many nodes for each that its scan keeps."""


def calls_to_repay(function: Graph, specialized: Graph) -> int:
    """The number of calls that would save what it takes to specialise `function` for shapes like these."""
    cost = _COMPILING_A_NODE * sum(1 for _ in function.all_nodes())
    return math.ceil(cost / max(_saving(specialized), 1))


def _saving(graph: Graph) -> float:
    saving = 0.0
    for node in graph.nodes:
        if node.op == "_Scan":
            saving += _STEP_WITH_ITS_LISTS * node.attributes["length"] * _saving(node.attributes["body"])
        else:
            items = 0 if node.op in VIEWS else sum(map(size_of, node.outputs))
            saving += 1 + items / _ITEMS_THAT_COST_A_CALL
    return saving
