"""One round: choose clients, run them, and fold their updates in as they come."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

from fl_client.common import errors, limits
from fl_client.common.tensors import Tensor
from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord, Transfer
from fl_client.opstats.store import OpStatsError, OpStatsStore
from fl_client.result import FINAL_EVENTS, Outcome
from fl_client.server import ServerPhase
from fl_client.server.rounds import DROPPED, OpenRound, RoundResult
from fl_client.simulation.backends import Backend
from fl_client.simulation.client import Fault, Report, Turn
from fl_client.simulation.population import Population

_log = logging.getLogger(__name__)
_ENDPOINT = "simulated server"


@attrs.frozen(kw_only=True)
class Rounds:
    client_plan: bytes
    server: ServerPhase
    population: Population
    backend: Backend
    clients_per_round: int
    min_results: int
    fault_rates: Mapping[Fault, float]
    seed: int
    devices: Path | None
    """Where each client's opstats go."""
    task: str

    def run(self, number: int, state: bytes) -> tuple[RoundResult, bytes, dict[str, Tensor]]:
        """Also the new state, and the metrics in their own dtypes."""
        going, chosen = OpenRound(self.server, number, state), self._choose(number)
        turns = (Turn(self.population.examples_of(client), fault, limits.current()) for client, fault in chosen)
        checkpoint, surprises = going.checkpoint, []
        for (client, fault), report in zip(chosen, self.backend(self.client_plan, checkpoint, turns), strict=True):
            arrived = (
                (DROPPED, "", None) if fault == "dropout" else (report.outcome.name, report.message, report.update)
            )
            outcome, message = going.receive(*arrived)
            surprises += [(outcome, message)] if outcome != "SUCCESS" and not fault else []
            self._record(client, number, report, outcome, len(checkpoint))
        if len(surprises) == len(chosen) and surprises[0][0] in _CAUSES:
            # A mistake in the plan or the data, which every later round would only repeat.
            raise _CAUSES[surprises[0][0]](f"Every client of round {number} failed. The first: {surprises[0][1]}")

        note = f"{len(surprises)} failed unprovoked; the first: {surprises[0][1]}" if surprises else ""
        return going.finish(self.min_results, note)

    def _choose(self, number: int) -> Sequence[tuple[int, Fault]]:
        """From the seed and the round alone, so that a resumed simulation goes on as it would have."""
        random = np.random.default_rng([self.seed, number])
        clients = random.choice(len(self.population), self.clients_per_round, replace=False).tolist()
        faults: list[Fault] = [*self.fault_rates, None]
        drawn = np.searchsorted(np.cumsum(list(self.fault_rates.values())), random.random(len(clients)), "right")
        return [(client, faults[index]) for client, index in zip(clients, drawn, strict=True)]

    def _record(self, client: int, number: int, report: Report, outcome: str, checkpoint_bytes: int) -> None:
        """The sizes are real. There is no network, so there is no time on it."""
        if self.devices is None:
            return
        uploaded = 0 if outcome == DROPPED else len(report.update or b"")
        record = RunRecord(
            labels=RunLabels(population="simulation", task=self.task, round=str(number)),
            events=(
                Event(EventKind.COMPUTATION_STARTED, report.started),
                Event(EventKind[FINAL_EVENTS[report.outcome]], report.started + report.seconds),
            ),
            outcome=outcome,
            error="" if report.outcome is Outcome.SUCCESS else report.message,
            collections=report.collections,
            transfers=(Transfer(_ENDPOINT, len(self.client_plan) + checkpoint_bytes, uploaded),),
        )
        try:
            # Under the round's number, so that a round that is run again replaces its record.
            OpStatsStore(self.devices / f"client-{client}", is_durable=False).save(record, run_id=number)
        except OpStatsError as error:
            _log.warning("%s", error)


_CAUSES: dict[str, type[errors.FlClientError]] = {
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "EXAMPLE_ITERATOR_ERROR": errors.ExampleIteratorError,
    "TENSORFLOW_ERROR": errors.ComputationError,
}
