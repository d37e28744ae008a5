"""From a file or bytes to a validated plan."""

import hashlib
import os
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
from google.protobuf.message import DecodeError

from fl_client import checkpoints
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, reason
from fl_client.common.limits import Limits, or_default
from fl_client.plan.validation import validate
from fl_client.proto import plan_pb2

PlanKind: TypeAlias = Literal["federated", "eligibility", "local", "example_query"]

_KINDS: dict[str, PlanKind] = {
    "federated_compute": "federated",
    "federated_compute_eligibility": "eligibility",
    "local_compute": "local",
    "federated_example_query": "example_query",
}
_GZIP_MAGIC = b"\x1f\x8b"
_KERAS_MAGICS = (b"PK\3\4", b"\x89HDF")


@attrs.frozen(eq=False)
class Plan:
    """A validated plan, which any number of runs and threads may share. Only `kind` is public."""

    kind: PlanKind
    phase: plan_pb2.ClientPhase = attrs.field(repr=False)
    tflite_graph: bytes = attrs.field(repr=False)
    graph_def: bytes = attrs.field(repr=False)
    session_config: bytes = attrs.field(repr=False)
    has_server_part: bool
    sha256: str
    """Of the client's part, by which a policy allows the plan."""
    separation_index: int | None = None
    """What a minimum-separation policy will later count from, if the device contributes."""


def load_plan(source: PathLike | bytes | Plan, *, limits: Limits | None = None) -> Plan:
    """Reads a `ClientOnlyPlan` or a full `Plan`, gzipped or not, from a path or from its bytes.

    Raises `InvalidArgumentError` if it is neither, or if its spec contradicts itself.
    """
    limits = or_default(limits)
    return source if isinstance(source, Plan) else parse_plan(*read_plan(source, limits), limits)


def read_plan(source: object, limits: Limits) -> tuple[bytes, str]:
    """The plan's bytes, unpacked, and how messages should name it."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _unpacked(bytes(source), "The data", limits), "The data"
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"A plan must be a path, bytes or a loaded plan, not {type(source).__name__}.")
    label = str(Path(source))
    try:
        return _unpacked(
            limits.read(Path(source), "plan_bytes", f"Plan {label}", InvalidArgumentError), label, limits
        ), label
    except OSError as error:
        hint = " Name the plan's file inside it." if isinstance(error, IsADirectoryError) else ""
        raise InvalidArgumentError(f"Cannot read plan {label}: {reason(error)}.{hint}") from error


def _unpacked(content: bytes, label: str, limits: Limits) -> bytes:
    limits.check("plan_bytes", len(content), label, InvalidArgumentError)
    is_packed = content.startswith(_GZIP_MAGIC)
    return limits.gunzip(content, "plan_bytes", label, InvalidArgumentError) if is_packed else content


def parse_plan(content: bytes, label: str, limits: Limits) -> Plan:
    content = _unpacked(content, label, limits)
    # The full form goes first: its fields can parse as a client-only plan's, but not the reverse.
    for read in (_client_part_of_full_plan, plan_pb2.ClientOnlyPlan.FromString):
        try:
            proto = read(content)
        except DecodeError:
            continue
        if proto.phase.WhichOneof("spec") or proto.phase.WhichOneof("router"):
            persisted, has_server_part = proto.client_persisted_data, read is _client_part_of_full_plan
            return Plan(
                kind=_KINDS[validate(proto, limits)],
                phase=proto.phase,
                tflite_graph=proto.tflite_graph,
                graph_def=proto.graph,
                session_config=proto.tensorflow_config_proto.value,
                has_server_part=has_server_part,
                sha256=_sha256(proto.SerializeToString(deterministic=True) if has_server_part else content, proto),
                separation_index=persisted.min_sep_policy_index if persisted.HasField("min_sep_policy_index") else None,
            )
    if content.startswith(_KERAS_MAGICS):
        raise InvalidArgumentError(
            f"{label} is not a plan. If it is a Keras model, make one with fl-client build-plan."
        )
    raise InvalidArgumentError(f"{label} is not a plan: {_what_it_is(content)}. Give an FCP plan.pb.")


def _sha256(content: bytes, plan: plan_pb2.ClientOnlyPlan) -> str:
    """Every byte counts, but for the index that a server may append. It changes neither what runs nor what is sent."""
    if plan.HasField("client_persisted_data"):
        appended = plan_pb2.ClientOnlyPlan(client_persisted_data=plan.client_persisted_data)
        content = content.removesuffix(appended.SerializeToString())
    return hashlib.sha256(content).hexdigest()


def _client_part_of_full_plan(content: bytes) -> plan_pb2.ClientOnlyPlan:
    return client_part(plan_pb2.Plan.FromString(content))


def client_part(full: plan_pb2.Plan) -> plan_pb2.ClientOnlyPlan:
    """It serializes to the same bytes as the plan.pb that was built with `full`, and so has the same hash."""
    return plan_pb2.ClientOnlyPlan(
        phase=full.phase[0].client_phase if full.phase else None,
        graph=full.client_graph_bytes.value,
        tflite_graph=full.client_tflite_graph_bytes,
        tensorflow_config_proto=full.tensorflow_config_proto if full.HasField("tensorflow_config_proto") else None,
    )


def _what_it_is(content: bytes) -> str:
    if not content:
        return "it is empty"
    if content[4:8] == b"TFL3":
        return "it is a bare TFLite model"
    if checkpoints.detect_format(content):
        return "it is a checkpoint"
    return "it is damaged, or holds neither a ClientOnlyPlan nor a Plan with a client phase"
