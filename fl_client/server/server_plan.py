"""Loads the server's copy of a plan."""

import attrs

from fl_client.errors import InvalidArgumentError
from fl_client.files import PathLike
from fl_client.plan.loading import Plan, client_part, parse_plan, read_plan
from fl_client.proto import plan_pb2


@attrs.frozen
class ServerPlan:
    proto: plan_pb2.Plan
    client: Plan
    client_bytes: bytes
    """What devices are sent."""


def load_server_plan(source: PathLike | bytes) -> ServerPlan:
    content, label = read_plan(source)
    client = parse_plan(content, label)
    proto = plan_pb2.Plan.FromString(content) if client.has_server_part else plan_pb2.Plan(phase=[{}])
    if not (proto.phase[0].HasField("server_phase") or proto.phase[0].HasField("server_phase_v2")):
        raise InvalidArgumentError(f"{label} has no server phase. Give the server's plan, such as server_plan.pb.")
    if client.phase.tensorflow_spec.output_tensor_specs:
        raise InvalidArgumentError(f"{label} needs secure aggregation, which is not supported. Rebuild it without.")
    return ServerPlan(proto, client, client_part(proto).SerializeToString(deterministic=True))
