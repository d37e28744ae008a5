"""One cohort going through secure aggregation's four steps, with devices that may fall silent at any of them."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from google.protobuf.message import Message

from fl_client.secagg import SecAggError, Step, VectorSpec
from fl_client.secagg.local import CohortResult
from fl_client.secagg.server import SecAggServer
from fl_client.serving import wire
from fl_client.serving.open_round import Place


class Cohort:
    def __init__(self, places: Sequence[Place], specs: Mapping[str, VectorSpec], threshold: int) -> None:
        self.places, self.specs, self.threshold = places, specs, threshold
        self._numbers = {place: number for number, place in enumerate(places)}
        self._server: SecAggServer | None = SecAggServer(specs, clients=len(places), threshold=threshold)
        """None once the cohort has ended."""
        self._lock = asyncio.Lock()
        self._everyone_answered = asyncio.Event()
        self._answered: set[tuple[Place, Step]] = set()
        self._requests: dict[Step, dict[int, Message]] = {}
        """What each step that has closed asks of its survivors."""
        self._included = frozenset[int]()
        """Once there is a sum. These devices are never told that they were aborted, or they would take part again."""

    async def run(self, step_timeout: float) -> CohortResult:
        """Raises CohortFailedError if too few devices stay to the end."""
        server = self._server
        assert server is not None
        try:
            while (step := server.step) is not Step.DONE:
                if server.awaited:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._everyone_answered.wait(), step_timeout)
                async with self._lock:
                    self._requests[step] = await asyncio.to_thread(server.close_step)
                    self._everyone_answered.clear()
            self._included = server.included
            return CohortResult(server.result(), server.included)
        finally:
            self._server = None  # and with it the sums

    async def receive(self, place: Place, step: Step, message: Message) -> None:
        """Takes a device's answer. One that it repeats, since it did not hear back, changes nothing."""
        async with self._lock:
            if (place, step) in self._answered or self._numbers[place] in self._included:
                return
            if (
                self._server is None
                or step is not self._server.step
                or self._numbers[place] not in self._server.awaited
            ):
                raise _left_behind()
            try:
                await asyncio.to_thread(self._server.receive, self._numbers[place], message)
                self._answered.add((place, step))
            except SecAggError as error:
                raise wire.RequestError(400, f"The server cannot use the message: {error}.") from None
            finally:
                self._notice_if_complete()

    async def drop(self, place: Place) -> None:
        async with self._lock:
            if self._server is not None:
                self._server.drop(self._numbers[place])
            self._notice_if_complete()

    def request_after(self, place: Place, step: Step) -> Message | None:
        """What the device is to do once `step` has closed, or None until it has."""
        if (self._server is None and not self._included) or (place, step) not in self._answered:
            raise _left_behind()
        if step not in self._requests:
            return None
        if (request := self._requests[step].get(self._numbers[place])) is None:
            raise _left_behind()
        return request

    def _notice_if_complete(self) -> None:
        if self._server is not None and not self._server.awaited:
            self._everyone_answered.set()


def _left_behind() -> wire.RequestError:
    return wire.RequestError(409, "The device's cohort has gone on without it, or has too few devices left.")
