"""Downloads the slices that a plan selects. Keys can come from examples, so no message holds one."""

import asyncio
import threading
from collections.abc import Sequence

import attrs
from google.protobuf.message import DecodeError

from fl_client.checkin.service import segment
from fl_client.checkin.transport.link import Call, Link
from fl_client.checkin.transport.loop import all_of
from fl_client.common import limits
from fl_client.common.errors import CallError, ExampleIteratorError
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.proto.plan_pb2 import ExampleSelector, SlicesSelector


@attrs.define
class ServerSlices(ExampleIteratorFactory):
    link: Link
    url_template: str
    package_size: int
    stop: threading.Event
    _is_closed: bool = False
    _size: int = 0

    def close(self) -> None:
        """Ends a download that a computation left behind at its timeout."""
        self._is_closed = True

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> list[bytes]:
        if not self.url_template:
            raise ExampleIteratorError("The plan reads slices, but the server offers none. Tell its operator.")
        try:
            wanted = SlicesSelector.FromString(selector.criteria.value)
        except DecodeError:
            raise ExampleIteratorError(
                "The plan's criteria for slices are no SlicesSelector. Tell its author."
            ) from None
        template = self.url_template.replace("{served_at_id}", segment(wanted.served_at_id, keep="/:,+=%"))
        urls = [template.replace("{key_base10}", str(key)) for key in wanted.keys]
        try:
            return self.link.pool.loop.run(self._fetch(urls), lambda: self._is_closed or self.stop.is_set())
        except CallError as error:
            raise ExampleIteratorError(f"Fetching slices failed. {error}") from None

    async def _fetch(self, urls: Sequence[str]) -> list[bytes]:
        """Each connection takes the next package, and fetches its slices one after another."""
        starts = range(0, len(urls), self.package_size)
        unclaimed, slices = iter(starts), [b""] * len(urls)

        async def connection() -> None:
            for start in unclaimed:
                for position in range(start, min(start + self.package_size, len(urls))):
                    slices[position] = await self.link.send(Call("slice", urls[position]))
                    self._size += len(slices[position])
                    limits.check("checkpoint_bytes", self._size, "Their total size", CallError)

        with self.link.pool.calls.timing("slices", items=len(urls), packages=len(starts)):
            await all_of(*(asyncio.create_task(connection()) for _ in range(self.link.pool.connections)))
        return slices
