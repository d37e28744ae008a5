"""A round whose updates the server sees only as the sums of cohorts."""

import asyncio
import time

from fl_client.secagg import CohortFailedError
from fl_client.secagg.local import CohortResult
from fl_client.server.cohorts import SMALLEST_COHORT
from fl_client.server.rounds import DROPPED, Report, Round
from fl_client.serving import wire
from fl_client.serving.cohort import Cohort
from fl_client.serving.config import TaskConfig
from fl_client.serving.open_round import OpenRound, Place

_SILENT_SECONDS = 5
"""A device that waits for a cohort polls far more often. One that has not is left out of the next."""


class SecureRound(OpenRound):
    """Devices that have their update wait until there are enough for a cohort.

    The round closes when the cohorts that make up its goal have ended, however they did. At the deadline, those who
    are waiting form a last, smaller cohort, if that is large enough.
    """

    def __init__(self, current: Round, task_name: str, config: TaskConfig) -> None:
        super().__init__(current, task_name, config)
        self._sizes = config.cohorts().sizes(config.clients_per_round)
        """Of the cohorts that are still to be formed."""
        self.least_in_a_sum = config.cohorts().threshold(self._sizes[-1])
        self._last_seen: dict[Place, float] = {}
        self._cohorts: dict[Place, Cohort] = {}
        self._running: set[asyncio.Task[None]] = set()

    def admit(self, session: str) -> Place | None:
        return super().admit(session) if self._sizes else None

    def join_cohort(self, place: Place) -> Cohort | None:
        """The device's cohort, or None while it must wait for one."""
        if place not in self._cohorts:
            if not (self.is_open and self._sizes) or place.counted:
                raise wire.round_is_over()
            self._last_seen[place] = time.monotonic()
            if len(self._last_seen) >= self._sizes[0] and len(waiting := self._waiting()) >= self._sizes[0]:
                self._form(waiting[: self._sizes.pop(0)])
        return self._cohorts.get(place)

    def cohort_of(self, place: Place) -> Cohort:
        if place not in self._cohorts:
            raise wire.RequestError(400, "The device has not started secure aggregation.")
        return self._cohorts[place]

    async def abort(self, place: Place, outcome: str) -> None:
        if cohort := self._cohorts.get(place):
            await cohort.drop(place)  # it is counted with its cohort, since its input may be in the sum already
        else:
            self._last_seen.pop(place, None)
            await super().abort(place, outcome)

    def reach_deadline(self) -> None:
        if self._sizes and len(waiting := self._waiting()) >= max(self.least_in_a_sum, SMALLEST_COHORT):
            self._form(waiting[: self._sizes[0]])
        self._sizes.clear()
        self._end_if_complete()

    def _waiting(self) -> list[Place]:
        return [place for place, seen in self._last_seen.items() if time.monotonic() - seen < _SILENT_SECONDS]

    def _form(self, places: list[Place]) -> None:
        threshold = max(self.config.cohorts().threshold(len(places)), self.least_in_a_sum)
        cohort = Cohort(places, self.round.vector_specs(len(places)), threshold)
        for place in places:
            del self._last_seen[place]
            self._cohorts[place] = cohort
        self._running.add(task := asyncio.create_task(self._aggregate(cohort)))
        task.add_done_callback(self._cohort_ended)

    async def _aggregate(self, cohort: Cohort) -> None:
        result, problem = CohortResult({}, frozenset()), ""
        try:
            result = await cohort.run(self.config.step_timeout)
        except CohortFailedError as error:
            problem = f"The server learnt nothing from a cohort of {len(cohort.places)}: {error}."
        async with self.folding:
            if self.is_open and result.included:
                in_the_sum = await asyncio.to_thread(self.round.receive_sum, result.sums, len(result.included))
                for number in result.included:
                    cohort.places[number].counted = in_the_sum
            for place in cohort.places:
                if self.is_open and place.counted is None:
                    place.counted = self.round.receive(Report(DROPPED, problem))

    def _cohort_ended(self, task: "asyncio.Task[None]") -> None:
        self._running.remove(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.end(error)
        self._end_if_complete()

    def _end_if_complete(self) -> None:
        if not (self._sizes or self._running):
            self.end()
