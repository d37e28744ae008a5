"""Loads the server's copy of a plan."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from fl_client import checkpoints
from fl_client.common import mapping
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.interface import Environment
from fl_client.engines.options import RunOptions
from fl_client.plan.embedded import HollowPlan
from fl_client.plan.loading import Plan, parse_plan, read_plan
from fl_client.plan.workspace import Workspace
from fl_client.proto import plan_pb2
from fl_client.server import noise, secure_aggregation
from fl_client.server.clipping import Clipping, find_clipping
from fl_client.server.grouped.intrinsics import Query, find_query
from fl_client.server.grouped.phase import GroupedPhase
from fl_client.server.phase import ServerPhase
from fl_client.server.phase_v1 import PhaseV1
from fl_client.server.phase_v2 import PhaseV2, SecurePhaseV2


@attrs.frozen
class ServerPlan:
    name: str
    """The task's, which is that of the plan's folder."""
    proto: plan_pb2.Plan
    """Without the client's graphs and embedded weights, which are in `client`."""
    client: Plan
    client_bytes: bytes
    """What devices are sent. It is a copy, since the file may be rebuilt while the rounds go on."""
    digest: str
    """Of the file's own bytes: serializing the proto again would give others once it knows more fields."""
    options: RunOptions
    is_secure: bool
    """Whether updates come through secure aggregation. Then nothing else of them is read."""
    query: Query | None = None
    """If the plan aggregates by group."""

    @property
    def period_seconds(self) -> int:
        """Of a query that repeats, and otherwise 0."""
        return self.proto.groups.period_seconds

    @property
    def has_state(self) -> bool:
        phase = self.proto.phase[0]
        if phase.HasField("server_phase_v2"):
            return bool(phase.server_phase_v2.prepare_router.prepare_server_state_input_filepath_tensor_name)
        return self.proto.HasField("server_savepoint")

    @property
    def privacy(self) -> plan_pb2.PrivacySpec | None:
        """None without noise, and for another builder's plan, whose noise we cannot vouch for."""
        return self.proto.privacy if self.proto.privacy.noise_multiplier > 0 else None

    def clipping(self) -> list[Clipping]:
        """The bounds to hold single updates to."""
        if self.client.kind == "example_query" or self.is_secure:
            return []
        return find_clipping(ClientGraph.of(self.client, self.options).subgraph.graph)

    @contextlib.contextmanager
    def open_phase(self) -> Iterator[ServerPhase]:
        """A plan that has both kinds of phase gets the newer, as on Android's server."""
        if self.query:
            yield GroupedPhase(self.query)
            return
        plain = PhaseV2 if self.proto.phase[0].HasField("server_phase_v2") else PhaseV1
        kind = SecurePhaseV2 if self.is_secure else plain
        with contextlib.ExitStack() as sessions:
            yield kind(
                self.proto, Environment(options=self.options, workspace=Workspace(self.options.limits)), sessions
            )


def load_server_plan(source: PathLike | bytes, limits: Limits | None = None) -> ServerPlan:
    options = RunOptions(limits=limits)
    content, label = read_plan(source, options.limits)
    client = parse_plan(content, label, options.limits)
    proto = plan_pb2.Plan.FromString(HollowPlan.of(content).message if client.has_server_part else b"")
    if not any(phase.HasField("server_phase") or phase.HasField("server_phase_v2") for phase in proto.phase[:1]):
        raise InvalidArgumentError(f"{label} has no server phase. Give the server's plan, such as server_plan.pb.")
    client_bytes = mapping.joined(*client.client_pieces)
    query = find_query(proto, label)
    plan = ServerPlan(
        name="plan" if isinstance(source, bytes) else Path(source).resolve().parent.name,
        proto=proto,
        client=parse_plan(client_bytes, label, options.limits) if client.embedded else client,
        client_bytes=client_bytes,
        digest=mapping.sha256(content),
        options=options,
        is_secure=proto.groups.is_secure or secure_aggregation.is_secure(proto.phase[0], label),
        query=query,
    )
    mapping.release(content)
    mapping.check_unchanged([content])
    if query:
        proto.privacy.noise_multiplier = query.noise.multiplier if query.noise else 0
        return plan
    is_unstated = noise.may_have_unstated_noise(proto)
    if is_unstated or plan.privacy:
        noise.clear_seeds(proto)
    if is_unstated and (multiplier := noise.find_noise_multiplier(proto, plan.clipping(), options.limits)):
        proto.privacy.noise_multiplier = multiplier
    if plan.privacy and not plan.is_secure:
        noise.check_bounded(proto, plan.clipping(), label)
    return plan


def read_state(state: PathLike | bytes | Mapping[str, Any] | None, limits: Limits) -> bytes:
    if state is None or isinstance(state, Mapping):
        # Without gaps, as the first release wrote it: a journal knows its first state by the hash.
        return checkpoints.encode(state or {}, alignment=1)
    content = state if isinstance(state, bytes) else bytes(checkpoints.read_file(state, limits))
    checkpoints.decode(content, "The state" if isinstance(state, bytes) else str(state))
    return content


def state_beside(plan: Path) -> Path | None:
    return path if (path := plan.with_name("server_state.ckp")).exists() else None
