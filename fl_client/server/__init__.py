"""Runs a plan's server phase. Importing this is cheap; running a graph needs the tensorflow extra."""

import contextlib
from collections.abc import Iterator

from fl_client.plan.workspace import Workspace
from fl_client.server.phase import RejectedUpdateError, ServerPhase
from fl_client.server.phase_v1 import PhaseV1
from fl_client.server.phase_v2 import PhaseV2
from fl_client.server.server_plan import ServerPlan, load_server_plan

__all__ = ["RejectedUpdateError", "ServerPhase", "ServerPlan", "load_server_plan", "open_phase"]


@contextlib.contextmanager
def open_phase(plan: ServerPlan) -> Iterator[ServerPhase]:
    """A plan that has both kinds of phase gets the newer, as on Android's server."""
    with Workspace.create() as workspace, contextlib.ExitStack() as sessions:
        kind = PhaseV2 if plan.proto.phase[0].HasField("server_phase_v2") else PhaseV1
        yield kind(plan.proto, workspace, sessions)
