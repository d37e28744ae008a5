"""Plans, checkpoints and eligibility specs, from wherever the server put them."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.unknown_fields import UnknownFieldSet

from fl_client.checkin.cache import Entry
from fl_client.checkin.context import PlanAndCheckpoint, RoundContext
from fl_client.checkin.transport.link import Call
from fl_client.checkin.transport.loop import all_of
from fl_client.checkpoints.stored import StoredCheckpoint
from fl_client.common.errors import InvalidArgumentError, InvalidReplyError
from fl_client.plan.loading import Plan
from fl_client.proto.checkin_pb2 import RESOURCE_COMPRESSION_FORMAT_GZIP, EligibilityEvalTask, Resource, TaskAssignment

_Read = TypeVar("_Read")


async def fetch_payloads(context: RoundContext, task: TaskAssignment | EligibilityEvalTask) -> PlanAndCheckpoint | None:
    """The task's plan and checkpoint, or None for an empty plan. Raises `InvalidArgumentError` for unusable ones."""

    def read_plan(resource: Entry) -> Plan | None:
        try:
            return resource.plan(context.options.limits) if resource.content else None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"The server's plan cannot be used. {error}") from None

    def read_checkpoint(resource: Entry) -> StoredCheckpoint | None:
        return StoredCheckpoint(resource.content, "The server's checkpoint").verified() if resource.content else None

    plan, checkpoint = await all_of(
        fetch(context, task.plan, "plan_bytes", read_plan),
        fetch(context, task.init_checkpoint, "checkpoint_bytes", read_checkpoint),
    )
    return PlanAndCheckpoint(plan, checkpoint) if plan else None


async def fetch(context: RoundContext, resource: Resource, limit: str, read: Callable[[Entry], _Read]) -> _Read:
    """Gets a resource and reads it. Only what could be read is cached, or a bad download would be renewed for ever."""
    link, name, seconds = context.link, resource.client_cache_id, resource.max_age.ToNanoseconds() / 1e9
    if not resource.uri:
        inline = resource.inline_resource
        is_of_a_new_kind = not resource.WhichOneof("resource") and len(UnknownFieldSet(resource))
        if is_of_a_new_kind or inline.compression_format not in (0, RESOURCE_COMPRESSION_FORMAT_GZIP):
            raise InvalidReplyError("A resource has a kind or compression that is not supported. Upgrade fl-client.")
        content = await link.gunzip(inline.data, limit, "A resource") if inline.compression_format else inline.data
        return await asyncio.to_thread(read, Entry(content))
    if name and (cached := await asyncio.to_thread(context.cache.get, name, seconds)) is not None:
        return await asyncio.to_thread(read, cached)
    content = await link.retrying(lambda: link.download(Call("download", resource.uri, limit=limit)))
    result = await asyncio.to_thread(read, Entry(content))

    def keep() -> None:
        context.cache.put(name, content, seconds, result.sha256 if isinstance(result, Plan) else "")

    if name:
        await asyncio.to_thread(keep)
    return result
