"""Downloads the slices that a plan selects. Keys can come from examples, so no message holds one."""

from collections.abc import Sequence

import attrs
from google.protobuf.message import DecodeError

from fl_client.checkin.context import RoundContext
from fl_client.checkin.service import segment
from fl_client.checkin.transport.link import Call
from fl_client.checkin.transport.loop import all_of
from fl_client.common.errors import CallError, DeclinedError, ExampleIteratorError
from fl_client.consent.policy import breach
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.proto.checkin_pb2 import FederatedSelectUriInfo
from fl_client.proto.plan_pb2 import ExampleSelector, SlicesSelector


@attrs.define
class ServerSlices(ExampleIteratorFactory):
    context: RoundContext
    uris: FederatedSelectUriInfo
    refusal: DeclinedError | None = None
    """Set once the plan has asked for slices that the device's policy does not let it ask for."""
    were_asked_for: bool = False
    _is_closed: bool = False
    _size: int = 0

    def close(self) -> None:
        """Ends a download that a computation left behind at its timeout."""
        self._is_closed = True

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> list[bytes]:
        self.were_asked_for = True
        if self.context.policy.require_secure_aggregation:
            self.refusal = breach("require_secure_aggregation", "the keys of the plan's slices would go in the clear")
            raise ExampleIteratorError(str(self.refusal))
        if not self.uris.uri_template:
            raise ExampleIteratorError("The plan reads slices, but the server offers none. Tell its operator.")
        try:
            wanted = SlicesSelector.FromString(selector.criteria.value)
        except DecodeError:
            raise ExampleIteratorError("The plan's slice criteria are no SlicesSelector. Tell its author.") from None
        template = self.uris.uri_template.replace("{served_at_id}", segment(wanted.served_at_id, keep="/:,+=%"))
        urls = [template.replace("{key_base10}", str(key)) for key in wanted.keys]
        loop, stop = self.context.link.pool.loop, self.context.stop
        try:
            return loop.run(self._fetch(urls), lambda: self._is_closed or stop.is_set())
        except CallError as error:
            raise ExampleIteratorError(f"Fetching slices failed. {error}") from None

    async def _fetch(self, urls: Sequence[str]) -> list[bytes]:
        """Each connection takes the next package, and fetches its slices one after another."""
        link, package_size = self.context.link, self.context.slices_per_package
        starts = range(0, len(urls), package_size)
        unclaimed, slices = iter(starts), [b""] * len(urls)

        async def connection() -> None:
            for start in unclaimed:
                for position in range(start, min(start + package_size, len(urls))):
                    slices[position] = await link.send(Call("slice", urls[position]))
                    self._size += len(slices[position])
                    link.limits.check("checkpoint_bytes", self._size, "Their total size", CallError)

        with link.pool.calls.timing("slices", items=len(urls), packages=len(starts)):
            await all_of(*(connection() for _ in range(link.pool.connections)))
        return slices
