"""Plans, checkpoints and rules, from wherever the server put them."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import attrs

from fl_client import checkpoints
from fl_client.checkin.cache import ResourceCache
from fl_client.checkin.protocol import GZIP
from fl_client.checkin.service import parse
from fl_client.checkin.transport.link import Call, Link, unpacked
from fl_client.checkin.transport.loop import all_of
from fl_client.common.errors import InvalidReplyError
from fl_client.common.tensors import Tensor
from fl_client.plan.loading import Plan, parse_plan
from fl_client.proto.checkin_pb2 import EligibilityRules, Resource

_Read = TypeVar("_Read")


@attrs.frozen
class Work:
    plan: Plan
    checkpoint: dict[str, Tensor] | None


@attrs.frozen
class Resources:
    link: Link
    cache: ResourceCache

    async def rules(self, resource: Resource) -> EligibilityRules:
        return await self._fetch(
            resource, "plan_bytes", lambda content: parse(EligibilityRules, content, "The eligibility rules")
        )

    async def work(self, plan: Resource, checkpoint: Resource) -> Work | None:
        """None for an empty plan. Raises `InvalidArgumentError` for a plan or a checkpoint that cannot be used."""

        def read_plan(content: bytes) -> Plan | None:
            return parse_plan(content, "The server's plan") if content else None

        def read_checkpoint(content: bytes) -> dict[str, Tensor] | None:
            return checkpoints.decode(content, "The server's checkpoint") if content else None

        loading = asyncio.ensure_future(self._fetch(plan, "plan_bytes", read_plan))
        reading = asyncio.ensure_future(self._fetch(checkpoint, "checkpoint_bytes", read_checkpoint))
        await all_of(loading, reading)
        return Work(loaded, reading.result()) if (loaded := loading.result()) else None

    async def _fetch(self, resource: Resource, limit: str, read: Callable[[bytes], _Read]) -> _Read:
        """Only what could be read is cached, or one bad download would be renewed for ever."""
        if not resource.url:
            return await asyncio.to_thread(read, await _inline(resource.inline, limit))
        name, seconds = resource.cache_id, resource.cache_for.ToNanoseconds() / 1e9
        if name and (cached := await asyncio.to_thread(self.cache.get, name, seconds)) is not None:
            return await asyncio.to_thread(read, cached)
        content = await self.link.retrying(lambda: self.link.send(Call("download", resource.url, limit=limit)))
        result = await asyncio.to_thread(read, content)
        if name:
            await asyncio.to_thread(self.cache.put, name, content, seconds)
        return result


async def _inline(inline: Resource.Inline, limit: str) -> bytes:
    if inline.compression not in (0, GZIP):
        raise InvalidReplyError(
            "An inline resource has a compression that was not asked for. Tell the server's operator."
        )
    return await unpacked(inline.content, limit, "An inline resource") if inline.compression else inline.content
