"""Loads the server's copy of a plan."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from fl_client import checkpoints
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.plan.loading import Plan, client_part, parse_plan, read_plan
from fl_client.proto import plan_pb2


@attrs.frozen
class ServerPlan:
    proto: plan_pb2.Plan
    client: Plan
    client_bytes: bytes
    """What devices are sent."""
    digest: str
    """Of the file's own bytes: serializing the proto again would give others once it knows more fields."""


def load_server_plan(source: PathLike | bytes) -> ServerPlan:
    content, label = read_plan(source)
    client = parse_plan(content, label)
    proto = plan_pb2.Plan.FromString(content) if client.has_server_part else plan_pb2.Plan(phase=[{}])
    if not (proto.phase[0].HasField("server_phase") or proto.phase[0].HasField("server_phase_v2")):
        raise InvalidArgumentError(f"{label} has no server phase. Give the server's plan, such as server_plan.pb.")
    if client.phase.tensorflow_spec.output_tensor_specs:
        raise InvalidArgumentError(f"{label} needs secure aggregation, which is not supported. Rebuild it without.")
    client_bytes = client_part(proto).SerializeToString(deterministic=True)
    return ServerPlan(proto, client, client_bytes, hashlib.sha256(content).hexdigest())


def read_state(state: PathLike | bytes | Mapping[str, Any] | None) -> bytes:
    if state is None or isinstance(state, Mapping):
        return checkpoints.encode(state or {})
    content = state if isinstance(state, bytes) else checkpoints.read_file(state)
    checkpoints.decode(content, "The state" if isinstance(state, bytes) else str(state))
    return content


def state_beside(plan: Path) -> Path | None:
    return path if (path := plan.with_name("server_state.ckp")).exists() else None
