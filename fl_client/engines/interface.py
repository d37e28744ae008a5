"""What an engine is. Client graphs and server graphs both run through this."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import attrs

from fl_client.common.mapping import MappedFile
from fl_client.common.tensors import Tensor
from fl_client.datasets.provider import DatasetProvider
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interruption import Interruption
from fl_client.engines.options import RunOptions
from fl_client.plan.workspace import Workspace
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph
from fl_client.runtime.resolver import Support


@attrs.frozen(kw_only=True)
class Environment:
    """What the runs of one session can reach."""

    options: RunOptions
    workspace: Workspace
    interruption: Interruption = attrs.Factory(Interruption)
    provider: DatasetProvider | None = None
    """A graph finds it by its token. A server's graph has none."""
    mapped: Collection[MappedFile] = ()
    """The files of which the feeds and the checkpoint are views."""
    population: str = ""
    """Whose plan it is. No isolated process serves two populations."""
    protections: set[str] = attrs.Factory(set)
    """An engine that isolates the session adds those that are in force."""

    def run_context(self) -> RunContext:
        return RunContext(self.workspace, self.interruption.stop, self.options.limits, mapped=self.mapped)

    def has_given_private_data(self) -> bool:
        return bool(self.workspace.inputs) or (self.provider is not None and self.provider.has_opened_a_store)


class Session(Protocol):
    """A loaded graph. Its variables and tables last from one run to the next. One thread uses it at a time."""

    def run(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str] = (), targets: Sequence[str] = ()
    ) -> list[Tensor]:
        """Computes the fetches and runs the targets. Raises an `FlClientError` that quotes no example.

        As in FCP, a GraphDef may end by running out of examples. It then gives no tensors.
        """


class Engine(Protocol):
    @property
    def name(self) -> str:
        """For results to show. No code decides anything by it."""

    @property
    def seconds_to_cancel(self) -> float:
        """How long an interrupted run is worth waiting for."""

    def survey(self, graph: Graph) -> dict[str, Support]:
        """Whether, and on which kernel, each of the graph's ops would run here."""

    def prepare(self) -> None:
        """Imports the libraries that sessions need, or raises `MissingExtraError`."""

    def open(self, graph: SerializedGraph, environment: Environment) -> contextlib.AbstractContextManager[Session]: ...
