"""The simulated devices, as the coordinator's transport: each takes its turn, meets its fault, and keeps opstats."""

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np

from fl_client.common import errors, progress
from fl_client.datasets.context import SelectorContext, serving
from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord, Transfer
from fl_client.opstats.store import OpStatsError, OpStatsStore
from fl_client.result import FINAL_EVENTS, Outcome
from fl_client.secagg import SecAggError, VectorSpec
from fl_client.secagg.vectors import check_inputs
from fl_client.server.cohorts import CohortPolicy
from fl_client.server.rounds import BAD_UPDATE, DROPPED, SUCCESS, Report, Round
from fl_client.server.server_plan import ServerPlan
from fl_client.simulation.backends import Backend
from fl_client.simulation.client import Fault, Turn, TurnResult
from fl_client.simulation.participation import Participation
from fl_client.simulation.population import Population
from fl_client.simulation.secure import STEPS_BEFORE_THE_SUM, ProtocolCohort, SummedCohort

_log = logging.getLogger(__name__)
_ENDPOINT = "simulated server"
_MISTAKES: dict[Outcome, type[errors.FlClientError]] = {
    Outcome.INVALID_ARGUMENT: errors.InvalidArgumentError,
    Outcome.EXAMPLE_ITERATOR_ERROR: errors.ExampleIteratorError,
    Outcome.TENSORFLOW_ERROR: errors.ComputationError,
}


@attrs.frozen
class _Taken:
    """A turn that a client has taken."""

    client: int
    fault: Fault
    result: TurnResult

    def report(self) -> Report:
        if self.fault == "dropout":
            return Report(DROPPED)
        message = "" if self.fault else self.result.message  # a fault that was asked for is no news
        return Report(self.result.outcome.name, message, self.result.update)


@attrs.frozen(kw_only=True)
class SimulatedDevices:
    plan: ServerPlan
    population: Population
    participation: Participation
    clients_per_round: int
    backend: Backend
    fault_rates: Mapping[Fault, float]
    cohorts: CohortPolicy
    secure_protocol: bool
    folder: Path | None
    """Where each device's opstats go."""

    def carry(self, current: Round) -> str:
        clients, remarks = self.participation.sample(current), []
        if len(clients) < self.clients_per_round:
            remarks.append(f"The limits on participation left {len(clients)} of {self.clients_per_round} devices.")
        if self.plan.is_secure:
            remarks += self._carry_securely(current, clients)
        else:
            for taken in self._take_turns(current, clients):
                outcome = current.receive(taken.report()).outcome
                self._record(current, taken, outcome, 0 if outcome == DROPPED else len(taken.result.update or b""))
        return " ".join(remarks)

    def _take_turns(self, current: Round, clients: list[int]) -> Iterator[_Taken]:
        faults = self._draw_faults(current.random, len(clients))
        turns = (Turn(self._examples_of(client), fault) for client, fault in zip(clients, faults, strict=True))
        results, mistakes = self.backend(self.plan.client_bytes, current.checkpoint, turns), []
        progress.step("Round %d", current.number)
        for done, (client, fault, result) in enumerate(zip(clients, faults, results, strict=True), 1):
            progress.step("Round %d, %d of %d devices", current.number, done, len(clients))
            yield _Taken(client, fault, result)
            if result.outcome in _MISTAKES and not fault:
                mistakes.append(result)
        if clients and len(mistakes) == len(clients):  # the plan or the data is at fault, and would be in every round
            message = f"Every device of round {current.number} failed. The first: {mistakes[0].message}"
            raise _MISTAKES[mistakes[0].outcome](message)

    def _examples_of(self, client: int) -> list[bytes]:
        """A simulated device gets no new rows, so its first answer to a query covers all that it has."""
        now = int(time.time())
        with serving(SelectorContext(since=now if self.participation.is_back(client) else 0, until=now)):
            return self.population.examples_of(client)

    def _carry_securely(self, current: Round, clients: list[int]) -> list[str]:
        """Returns what the round's message should say."""
        sizes = self.cohorts.sizes(len(clients))
        turns = self._take_turns(current, clients[: sum(sizes)])
        lost = sum(not self._sum_cohort(current, turns, size) for size in sizes)
        next(turns, None)  # to its end, where it checks that not all have failed
        remarks = [f"{lost} of {len(sizes)} cohorts fell below the threshold, and gave no sum."] if lost else []
        for _ in clients[sum(sizes) :]:
            current.receive(Report(Outcome.REJECTED.name, "Too few devices were left to make a cohort."))
        return remarks

    def _sum_cohort(self, current: Round, turns: Iterator[_Taken], size: int) -> bool:
        """Makes a cohort of the next `size` turns. False if it is lost."""
        specs, survivors = current.vector_specs(size), []
        cohort = (ProtocolCohort if self.secure_protocol else SummedCohort)(specs, self.cohorts.threshold(size))
        for taken in itertools.islice(turns, size):
            report = _checked(taken, specs)
            if report.outcome == SUCCESS:
                cohort.add(taken.result.secure_inputs)
                survivors.append(attrs.evolve(taken, result=attrs.evolve(taken.result, secure_inputs={})))
            else:
                cohort.drop(STEPS_BEFORE_THE_SUM[current.random.integers(len(STEPS_BEFORE_THE_SUM))])
                self._record(current, taken, current.receive(report).outcome, 0)
        if (sums := cohort.sums()) is None:
            for taken in survivors:
                self._record(current, taken, current.receive(Report(Outcome.SERVER_ABORTED.name)).outcome, 0)
            return False
        outcome = current.receive_sum(sums, len(survivors)).outcome
        for taken in survivors:
            self._record(current, taken, outcome, sum(spec.packed_size for spec in specs.values()))
        return True

    def _draw_faults(self, random: np.random.Generator, count: int) -> list[Fault]:
        faults: list[Fault] = [*self.fault_rates, None]
        drawn = np.searchsorted(np.cumsum(list(self.fault_rates.values())), random.random(count), "right")
        return [faults[index] for index in drawn]

    def _record(self, current: Round, taken: _Taken, outcome: str, uploaded: int) -> None:
        """The sizes are real. There is no network, so there is no time on it."""
        if self.folder is None:
            return
        folder, result = self.folder / f"client-{taken.client}", taken.result
        has_cached_plan = self.plan.client.embedded and folder.exists()
        downloaded = len(current.checkpoint) + (0 if has_cached_plan else len(self.plan.client_bytes))
        record = RunRecord(
            labels=RunLabels(population="simulation", task=self.plan.name, round=str(current.number)),
            events=(
                Event(EventKind.COMPUTATION_STARTED, result.started),
                Event(EventKind[FINAL_EVENTS[result.outcome]], result.started + result.seconds),
            ),
            outcome=outcome,
            error="" if result.outcome is Outcome.SUCCESS else result.message,
            collections=result.collections,
            transfers=(Transfer(_ENDPOINT, downloaded, uploaded),),
        )
        try:
            # Under the round's number, so that a round that is run again replaces its record.
            OpStatsStore(folder, is_durable=False).save(record, run_id=current.number)
        except OpStatsError as error:
            _log.warning("%s", error)


def _checked(taken: _Taken, specs: Mapping[str, VectorSpec]) -> Report:
    """The client's report, once it has held its values to their moduli."""
    report = attrs.evolve(taken.report(), update=None)
    if report.outcome == SUCCESS:
        try:
            check_inputs(specs, taken.result.secure_inputs)
        except SecAggError as error:
            return Report(BAD_UPDATE, f"It left its cohort: {error}.")
    return report
