"""Runs a function of symbols on arrays, there and then."""

from collections.abc import Callable
from typing import Any

import attrs

from fl_client.authoring.graphs import nest, ops
from fl_client.authoring.graphs.graph import Graph
from fl_client.common.limits import Limits
from fl_client.engines.choice import choose
from fl_client.engines.graphs import SerializedGraph, Signature
from fl_client.engines.interface import Environment
from fl_client.engines.options import RunOptions
from fl_client.plan.workspace import Workspace

NO_LIMITS = Limits(**{name: 1 << 50 for name in attrs.fields_dict(Limits) if name.endswith("_bytes")})
"""A builder's graphs are its own."""


def evaluate(function: Callable[..., Any], *arguments: Any) -> Any:
    """The arguments and the result are structures of arrays."""
    with Graph() as graph:
        symbols = nest.map_structure(lambda x: ops.placeholder(x.dtype, x.shape, "argument"), arguments)
        results = function(*symbols)
        fetches = tuple(ops.identity(each, "result").name for each in nest.flatten(results))
    feeds = {symbol.name: x for symbol, x in zip(nest.flatten(symbols), nest.flatten(arguments), strict=True)}
    options, content = RunOptions(limits=NO_LIMITS), graph.graph_def().SerializeToString()
    choice = choose(options, [Signature(list(feeds), fetches)], SerializedGraph.graph_def(content))
    with choice.open(Environment(options=options, workspace=Workspace(NO_LIMITS))) as session:
        return nest.pack_as(results, session.run(feeds, fetches))
