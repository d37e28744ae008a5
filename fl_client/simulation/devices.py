"""The simulated devices, as the coordinator's transport: each takes its turn, meets its fault, and keeps opstats."""

import logging
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from fl_client.common import errors
from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord, Transfer
from fl_client.opstats.store import OpStatsError, OpStatsStore
from fl_client.result import FINAL_EVENTS, Outcome
from fl_client.server.rounds import DROPPED, Report, Round
from fl_client.server.server_plan import ServerPlan
from fl_client.simulation.backends import Backend
from fl_client.simulation.client import Fault, Turn, TurnResult
from fl_client.simulation.population import Population

_log = logging.getLogger(__name__)
_ENDPOINT = "simulated server"
_MISTAKES: dict[Outcome, type[errors.FlClientError]] = {
    Outcome.INVALID_ARGUMENT: errors.InvalidArgumentError,
    Outcome.EXAMPLE_ITERATOR_ERROR: errors.ExampleIteratorError,
    Outcome.TENSORFLOW_ERROR: errors.ComputationError,
}


@attrs.frozen(kw_only=True)
class SimulatedDevices:
    plan: ServerPlan
    population: Population
    backend: Backend
    fault_rates: Mapping[Fault, float]
    folder: Path | None
    """Where each device's opstats go."""

    def carry(self, current: Round) -> None:
        clients = current.sample(range(len(self.population)))
        faults = self._draw_faults(current.random, len(clients))
        turns = (
            Turn(self.population.examples_of(client), fault) for client, fault in zip(clients, faults, strict=True)
        )
        results, mistakes = self.backend(self.plan.client_bytes, current.checkpoint, turns), []
        for client, fault, result in zip(clients, faults, results, strict=True):
            # A fault that was asked for is no news.
            report = Report(result.outcome.name, "" if fault else result.message, result.update)
            counted = current.receive(Report(DROPPED) if fault == "dropout" else report)
            self._record(client, current, result, counted.outcome)
            if result.outcome in _MISTAKES and not fault:
                mistakes.append(result)
        if len(mistakes) == len(clients):  # the fault is in the plan or the data, and every round would repeat it
            message = f"Every client of round {current.number} failed. The first: {mistakes[0].message}"
            raise _MISTAKES[mistakes[0].outcome](message)

    def _draw_faults(self, random: np.random.Generator, count: int) -> list[Fault]:
        faults: list[Fault] = [*self.fault_rates, None]
        drawn = np.searchsorted(np.cumsum(list(self.fault_rates.values())), random.random(count), "right")
        return [faults[index] for index in drawn]

    def _record(self, client: int, current: Round, result: TurnResult, outcome: str) -> None:
        """The sizes are real. There is no network, so there is no time on it."""
        if self.folder is None:
            return
        uploaded = 0 if outcome == DROPPED else len(result.update or b"")
        record = RunRecord(
            labels=RunLabels(population="simulation", task=self.plan.name, round=str(current.number)),
            events=(
                Event(EventKind.COMPUTATION_STARTED, result.started),
                Event(EventKind[FINAL_EVENTS[result.outcome]], result.started + result.seconds),
            ),
            outcome=outcome,
            error="" if result.outcome is Outcome.SUCCESS else result.message,
            collections=result.collections,
            transfers=(Transfer(_ENDPOINT, len(self.plan.client_bytes) + len(current.checkpoint), uploaded),),
        )
        try:
            # Under the round's number, so that a round that is run again replaces its record.
            OpStatsStore(self.folder / f"client-{client}", is_durable=False).save(record, run_id=current.number)
        except OpStatsError as error:
            _log.warning("%s", error)
