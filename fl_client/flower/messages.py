"""What the two apps say to each other. Nodes and servers are upgraded apart, so fields are only ever added."""

from typing import TypeVar

from flwr.app import ConfigRecord, Error, Message, RecordDict
from google.protobuf.message import DecodeError

from fl_client.common.errors import InvalidArgumentError
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from fl_client.result import Outcome
from fl_client.server.rounds import DROPPED

RUN, TAGS = "train", "query"
FAILED_RUN = 100
"""The code of an error whose reason is the name of an outcome. Flower's own codes are far below it."""
PLAN_NOT_CACHED, FAILED_CACHED_RUN = 101, 102
"""For a message that only names its plan. An older node answers that with FAILED_RUN, and needs the plan too."""
_RECORD = "fl-client"
_NODE_IS_GONE = (3, 4, 5)
"""Flower's codes for a message, a reply and a node that are unavailable."""
_Value = TypeVar("_Value", str, bytes)


def content(**fields: str | bytes) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord(dict(fields))})


def size(record: RecordDict) -> int:
    """Of our fields. Flower's own `count_bytes` raises for an empty one."""
    fields = record.config_records.get(_RECORD, ConfigRecord())
    return sum(len(value) for value in fields.values() if isinstance(value, str | bytes))


def field(message: Message, name: str, kind: type[_Value]) -> _Value:
    value = message.content.config_records.get(_RECORD, ConfigRecord()).get(name)
    if not isinstance(value, kind):
        raise InvalidArgumentError(f"The message has no {name}. Use fl_client.flower's apps on both sides.")
    return value


def has_field(message: Message, name: str) -> bool:
    return name in message.content.config_records.get(_RECORD, ConfigRecord())


def participation_in(message: Message) -> list[ParticipationPolicy]:
    """The server's limits on this node's part in the run, if it has any."""
    if not has_field(message, "participation"):
        return []
    try:
        return [ParticipationPolicy.FromString(field(message, "participation", bytes))]
    except DecodeError:
        raise InvalidArgumentError("The message's limits on participation cannot be parsed.") from None


def failure(outcome: Outcome, reply_to: Message) -> Message:
    """The cause stays on the node, since a store's own exception can quote an example."""
    code = FAILED_CACHED_RUN if only_names_its_plan(reply_to) else FAILED_RUN
    return Message(Error(code, outcome.name), reply_to=reply_to)


def only_names_its_plan(message: Message) -> bool:
    return has_field(message, "plan_sha256") and not has_field(message, "plan")


def needs_the_plan(reply: Message) -> bool:
    """For the reply to a message that only named it."""
    return reply.has_error() and reply.error.code in (PLAN_NOT_CACHED, FAILED_RUN)


def outcome_in(error: Error) -> str:
    if error.code in (FAILED_RUN, FAILED_CACHED_RUN) and error.reason in set(Outcome.__members__) - {"SUCCESS"}:
        return str(error.reason)
    return DROPPED if error.code in _NODE_IS_GONE else "NODE_ERROR"
