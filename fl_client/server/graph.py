"""A server graph in a session of an engine, confined like a client's."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor, string_scalar
from fl_client.engines import graphs
from fl_client.engines.choice import choose
from fl_client.engines.graphs import SerializedGraph, Signature
from fl_client.engines.interface import Environment
from fl_client.runtime.analysis import Analysis


def signature(*, feeds: Sequence[str] = (), fetches: Sequence[str] = (), targets: Sequence[str] = ()) -> Signature:
    """A plan leaves the name of an op or a tensor empty where it has none."""
    return Signature(list(filter(None, feeds)), tuple(fetches), tuple(filter(None, targets)))


class ServerGraph:
    def __init__(
        self, content: bytes, signatures: Sequence[Signature], environment: Environment, sessions: contextlib.ExitStack
    ) -> None:
        """`signatures` are all the ways in which it will be run. The session ends with `sessions`."""
        choice = choose(environment.options, signatures, SerializedGraph.graph_def(content))
        self._loaded = graphs.load(choice.graph, environment.options.limits)
        self._session = sessions.enter_context(choice.open(environment))

    def analysis(self, way: Signature) -> Analysis:
        return self._loaded.subgraph(way).analysis

    def run(self, way: Signature, paths: Mapping[str, Path]) -> list[Tensor]:
        if not (way.fetches or way.targets):
            return []
        try:
            return self._session.run(
                {name: string_scalar(bytes(paths[name])) for name in way.feeds}, way.fetches, way.targets
            )
        except ComputationError as error:
            raise ComputationError(f"The server phase failed. {error}") from None
