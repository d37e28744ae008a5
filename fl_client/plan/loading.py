"""From a file or bytes to a validated plan."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
import numpy as np
from google.protobuf.message import DecodeError

from fl_client import checkpoints
from fl_client.common import mapping
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike, reason
from fl_client.common.limits import Limits, or_default
from fl_client.common.mapping import Bytes
from fl_client.common.tensors import STRING, Tensor, tensor_from_proto
from fl_client.plan.embedded import MAX_MESSAGE_BYTES, TOO_LARGE, HollowPlan
from fl_client.plan.validation import undecodable, validate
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


@attrs.frozen(eq=False, slots=False)
class Plan:
    """A validated plan, which any number of runs and threads may share. Only `kind` is public."""

    kind: PlanKind
    phase: plan_pb2.ClientPhase = attrs.field(repr=False)
    """Its large constant inputs have no content here."""
    embedded: Mapping[str, Tensor] = attrs.field(repr=False)
    """Those inputs, as read-only views of the plan's file or bytes."""
    tflite_graph: bytes = attrs.field(repr=False)
    graph_def: bytes = attrs.field(repr=False)
    session_config: bytes = attrs.field(repr=False)
    has_server_part: bool
    client_pieces: Sequence[Bytes] = attrs.field(repr=False)
    """Joined, they are the plan.pb that devices get."""
    separation_index: int | None = None
    """What a minimum-separation policy will later count from, if the device contributes."""
    known_sha256: str = attrs.field(default="", repr=False)
    """What a cache has kept of an earlier load."""

    @functools.cached_property
    def sha256(self) -> str:
        """Of the client's part, by which a policy allows the plan."""
        mapping.check_unchanged(self.client_pieces)
        return self.known_sha256 or mapping.sha256(*self.client_pieces)

    def __reduce__(self) -> tuple[Callable[..., "Plan"], tuple[bytes, str, Limits]]:
        """A view cannot be pickled, so another process gets the bytes."""
        mapping.check_unchanged(self.client_pieces)
        index = {"min_sep_policy_index": self.separation_index}
        appended = plan_pb2.ClientOnlyPlan(client_persisted_data=index).SerializeToString()
        content = b"".join([*self.client_pieces, b"" if self.separation_index is None else appended])
        return parse_plan, (content, "The plan", Limits(tensor_bytes=1 << 60))


def load_plan(source: PathLike | Bytes | Plan, *, limits: Limits | None = None) -> Plan:
    """Reads a `ClientOnlyPlan` or a full `Plan`, gzipped or not, from a path or from its bytes.

    Raises `InvalidArgumentError` if it is neither, or if its spec contradicts itself.
    """
    limits = or_default(limits)
    return source if isinstance(source, Plan) else parse_plan(*read_plan(source, limits), limits)


def read_plan(source: object, limits: Limits) -> tuple[Bytes, str]:
    """The plan's bytes, unpacked, and how messages should name it. A large file is mapped."""
    if isinstance(source, bytes | bytearray | memoryview):
        # `bytes` copies only what the caller could still change.
        content = source if isinstance(source, memoryview) and mapping.file_of(source) else bytes(source)
        return _unpacked(content, "The data", limits), "The data"
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"A plan must be a path, bytes or a loaded plan, not {type(source).__name__}.")
    label = str(Path(source))
    try:
        content = limits.view(Path(source), "plan_bytes", f"Plan {label}", InvalidArgumentError)
    except OSError as error:
        hint = " Name the plan's file inside it." if isinstance(error, IsADirectoryError) else ""
        raise InvalidArgumentError(f"Cannot read plan {label}: {reason(error)}.{hint}") from error
    return _unpacked(content, label, limits), label


def _unpacked(content: Bytes, label: str, limits: Limits) -> Bytes:
    limits.check("plan_bytes", len(content), label, InvalidArgumentError)
    is_packed = content[:2] == _GZIP_MAGIC
    return limits.gunzip(content, "plan_bytes", label, InvalidArgumentError) if is_packed else content


def parse_plan(content: Bytes, label: str, limits: Limits) -> Plan:
    content = _unpacked(content, label, limits)
    if len(content) > MAX_MESSAGE_BYTES:
        raise InvalidArgumentError(f"{label} {TOO_LARGE}.")
    hollow = HollowPlan.of(content)
    # The full form goes first: its fields can parse as a client-only plan's, but not the reverse.
    for read in (_client_part_of_full_plan, plan_pb2.ClientOnlyPlan.FromString):
        try:
            proto = read(hollow.message)
        except DecodeError:
            continue
        if proto.phase.WhichOneof("spec") or proto.phase.WhichOneof("router"):
            persisted, has_server_part = proto.client_persisted_data, read is _client_part_of_full_plan
            if has_server_part:
                pieces = hollow.filled(proto.SerializeToString(deterministic=True))
            else:
                pieces = [_without_index(content, proto)]
            embedded = _take_embedded(proto.phase.tensorflow_spec, hollow, limits)
            plan = Plan(
                kind=_KINDS[validate(proto, limits)],
                phase=proto.phase,
                embedded=embedded,
                tflite_graph=bytes(hollow.value(proto.tflite_graph)),
                graph_def=bytes(hollow.value(proto.graph)),
                session_config=proto.tensorflow_config_proto.value,
                has_server_part=has_server_part,
                client_pieces=pieces,
                separation_index=persisted.min_sep_policy_index if persisted.HasField("min_sep_policy_index") else None,
            )
            mapping.release(content)
            return plan
    if content[:4] in _KERAS_MAGICS:
        raise InvalidArgumentError(f"{label} is not a plan. If it is a Keras model, make one with `build_plan()`.")
    raise InvalidArgumentError(f"{label} is not a plan: {_what_it_is(content)}. Give an FCP plan.pb.")


def _take_embedded(spec: plan_pb2.TensorflowSpec, hollow: HollowPlan, limits: Limits) -> dict[str, Tensor]:
    """Views of the constant inputs that were cut out. Their tokens are removed from `spec`."""
    embedded = {}
    for name, proto in spec.constant_inputs.items():
        if (content := hollow.parts.get(proto.content)) is None:
            continue
        proto.ClearField("content")
        try:
            like = tensor_from_proto(proto, limits)
            if like.dtype != STRING:
                embedded[name] = np.frombuffer(content, like.dtype).reshape(like.shape)
        except ValueError as error:
            raise undecodable(name, error) from error
    return embedded


def _without_index(content: Bytes, plan: plan_pb2.ClientOnlyPlan) -> Bytes:
    """The hash covers all but the index that a server may append, which changes neither what runs nor what is sent."""
    if not plan.HasField("client_persisted_data"):
        return content
    appended = plan_pb2.ClientOnlyPlan(client_persisted_data=plan.client_persisted_data).SerializeToString()
    return memoryview(content)[: -len(appended)] if content[-len(appended) :] == appended else content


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


def _what_it_is(content: Bytes) -> str:
    if not content:
        return "it is empty"
    if content[4:8] == b"TFL3":
        return "it is a bare TFLite model"
    if checkpoints.detect_format(content):
        return "it is a checkpoint"
    return "it is damaged, or holds neither a ClientOnlyPlan nor a Plan with a client phase"
