"""A round while devices take part in it. All of this runs on the event loop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs

from fl_client.server.rounds import DROPPED, SUCCESS, Report, Round
from fl_client.serving import wire
from fl_client.serving.config import TaskConfig

_UPLOAD_MEMORY_BYTES = 256 << 20
_SECONDS_FOR_A_TURN = 20
"""How long an upload may wait for memory, before the device is told to try again."""


@attrs.define(eq=False)
class Place:
    """One device's place in a round. The server knows the device by nothing but these random tokens."""

    session: str
    token: str = attrs.Factory(wire.new_token)
    is_uploading: bool = False
    is_submitted: bool = False
    counted: Report | None = None
    """What became of the device, without its update."""


class OpenRound:
    def __init__(self, current: Round, task_name: str, config: TaskConfig) -> None:
        self.round, self.task_name, self.config = current, task_name, config
        self.aggregation_id, self.download_token = wire.new_token(), wire.new_token()
        self.started: float | None = None
        """When the first device checked in. The deadline counts from then, so an idle server loses no rounds."""
        self._by_token: dict[str, Place] = {}
        self._by_session: dict[str, Place] = {}
        self._max_uploads = config.max_uploads or max(_UPLOAD_MEMORY_BYTES // current.most_update_bytes, 2)
        self._upload_turns = asyncio.Semaphore(self._max_uploads)
        self._unsubmitted: dict[Place, bytes] = {}
        self.folding = asyncio.Lock()
        """Held by whatever changes the round's sums or counts."""
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._ended_at: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return not self._ended.done()

    @property
    def taken(self) -> int:
        """The places of the devices that are at work or have contributed. One that fails gives its place up."""
        return len(self._by_token)

    @property
    def seconds(self) -> float:
        return 0.0 if self.started is None else (self._ended_at or time.monotonic()) - self.started

    def start_clock(self) -> None:
        if self.started is None:
            self.started = time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(self.config.deadline, self.reach_deadline)

    def reach_deadline(self) -> None:
        self.end()

    def end(self, error: Exception | None = None) -> None:
        if self.is_open and error is not None:
            self._ended.set_exception(error)
        elif self.is_open:
            self._ended.set_result(None)

    async def wait_until_over(self) -> None:
        """Returns once nothing more will reach the round."""
        try:
            await self._ended
        finally:
            self._ended_at = time.monotonic()
            if self._timer:
                self._timer.cancel()
            async with self.folding:
                self._unsubmitted.clear()
                for place in self._by_token.values():
                    if place.counted is None:
                        self.round.receive(Report(DROPPED))

    def admit(self, session: str) -> Place | None:
        """A session that asks again gets the same place."""
        if not self.is_open:
            return None
        if session not in self._by_session and self.taken < self.config.places:
            place = Place(session)
            self._by_token[place.token] = self._by_session[session] = place
        return self._by_session.get(session)

    def has_session(self, session: str) -> bool:
        return session in self._by_session

    def place(self, token: str) -> Place:
        if token not in self._by_token or not (self.is_open or self._by_token[token].counted):
            raise wire.round_is_over()
        return self._by_token[token]

    async def report_failure(self, session: str, outcome: str) -> None:
        if place := self._by_session.get(session):
            await self.abort(place, outcome)

    async def abort(self, place: Place, outcome: str) -> None:
        self._unsubmitted.pop(place, None)
        with contextlib.suppress(wire.RequestError):
            await self._count(place, Report(outcome))

    async def upload(self, place: Place, read: Callable[[int], Awaitable[bytes]]) -> None:
        """Holds the update until it is submitted, or until its memory is needed: then it is folded in at once."""
        if place.is_submitted:
            raise wire.RequestError(409, "The device has sent its update already.")
        async with self.turn_to_upload(place):
            update = await read(self.round.most_update_bytes)
            if self.place(place.token).counted is None:
                self._unsubmitted[place] = update
            if len(self._unsubmitted) > self._max_uploads:
                await self._make_room()

    async def _make_room(self) -> None:
        """Takes the oldest update only under the lock, so that its `submit` finds it either held or counted."""
        async with self.folding:
            if len(self._unsubmitted) > self._max_uploads:
                oldest = next(iter(self._unsubmitted))
                await self._count_alone(oldest, Report(SUCCESS, update=self._unsubmitted.pop(oldest)))

    @contextlib.asynccontextmanager
    async def turn_to_upload(self, place: Place) -> AsyncIterator[None]:
        if place.is_uploading:  # not an abort, which would tell the device that the first attempt cannot count
            raise wire.RequestError(503, "The device's earlier upload is still being read. Try again.")
        place.is_uploading = True
        try:
            try:
                await asyncio.wait_for(self._upload_turns.acquire(), _SECONDS_FOR_A_TURN)
            except TimeoutError:
                raise wire.RequestError(503, "Too many devices are uploading. Try again.") from None
            try:
                yield
            finally:
                self._upload_turns.release()
        finally:
            place.is_uploading = False

    async def submit(self, place: Place) -> None:
        """Returns if the update counts. To say so twice changes nothing."""
        async with self.folding:  # the update stays among the unsubmitted until its turn, so that those stay few
            if place in self._unsubmitted:
                await self._count_alone(place, Report(SUCCESS, update=self._unsubmitted.pop(place)))
        if place.counted is None:
            raise wire.RequestError(400, "Nothing was uploaded.") if self.is_open else wire.round_is_over()
        place.is_submitted = True
        if place.counted.outcome != SUCCESS:
            raise wire.RequestError(400, f"The server cannot use the update. {place.counted.message}")

    async def _count(self, place: Place, report: Report) -> None:
        async with self.folding:
            await self._count_alone(place, report)

    async def _count_alone(self, place: Place, report: Report) -> None:
        """Only a device's first report counts, and only while the round is open."""
        if place.counted is not None:
            return
        if not self.is_open:
            raise wire.round_is_over()
        try:
            counted = await asyncio.to_thread(self.round.receive, report)
        except Exception as error:  # the sums may be half changed, so the round cannot go on
            self.end(error)
            raise wire.round_is_over() from None
        place.counted = attrs.evolve(counted, update=None)
        if counted.outcome != SUCCESS:
            del self._by_token[place.token], self._by_session[place.session]
        if self.round.outcomes[SUCCESS] >= self.config.clients_per_round:
            self.end()
