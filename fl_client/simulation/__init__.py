"""Runs a plan's own server phase and its own client graph over a simulated population."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
from attrs.validators import optional

from fl_client import fleet
from fl_client.common import progress, publishing, validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.engines.client_graph import needs_of
from fl_client.fleet import report as fleet_report
from fl_client.reports import pages
from fl_client.server import report
from fl_client.server.cohorts import CohortPolicy
from fl_client.server.coordinator import Coordinator, RoundPolicy, open_coordinator
from fl_client.server.evaluation import Evaluation
from fl_client.server.privacy import DEFAULT_DELTA
from fl_client.server.results import RoundResult, SimulationResult
from fl_client.server.server_plan import ServerPlan, load_server_plan, read_state, state_beside
from fl_client.simulation.backends import open_backend
from fl_client.simulation.client import Fault
from fl_client.simulation.devices import SimulatedDevices
from fl_client.simulation.history import open_history
from fl_client.simulation.participation import Participation
from fl_client.simulation.population import split_examples
from fl_client.simulation.secure import require_protocol

__all__ = ["RoundResult", "SimulationResult", "simulate"]
_log = logging.getLogger(__name__)


@attrs.frozen
class _Numbers:
    """The arguments that no other object checks."""

    clients: int | None = attrs.field(validator=optional(validators.count))
    clients_per_round: int = attrs.field(validator=validators.count)
    workers: int | None = attrs.field(validator=optional(validators.count))
    dropout: float = attrs.field(validator=validators.probability)
    store_failure: float = attrs.field(validator=validators.probability)
    interruption: float = attrs.field(validator=validators.probability)

    def __attrs_post_init__(self) -> None:
        if self.dropout + self.store_failure + self.interruption > 1 + 1e-9:
            raise InvalidArgumentError("The chances of faults must add up to at most 1.")


def simulate(
    server_plan: PathLike | bytes,
    *,
    examples: Any,
    clients_per_round: int,
    rounds: int,
    state: PathLike | bytes | Mapping[str, Any] | None = None,
    clients: int | None = None,
    output: PathLike | None = None,
    seed: int = 0,
    split: str = "even",
    label: str = "y",
    eval_plan: PathLike | bytes | None = None,
    eval_examples: Any = None,
    eval_every: int = 1,
    dropout: float = 0.0,
    store_failure: float = 0.0,
    interruption: float = 0.0,
    min_results: int = 1,
    delta: float = DEFAULT_DELTA,
    max_epsilon: float | None = None,
    max_participations: int | None = None,
    min_separation: int = 0,
    cohort_size: int = CohortPolicy().cohort_size,
    min_cohort: int | None = None,
    secure_protocol: bool = False,
    backend: Literal["local", "ray"] = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    history: PathLike | None = None,
    history_weights: bool = False,
    history_parameters: Mapping[str, str] | None = None,
    limits: Limits | None = None,
    on_round: Callable[[RoundResult], None] | None = None,
) -> SimulationResult:
    """Simulates rounds of a plan, or resumes the simulation in `output`.

    Args:
        server_plan: A full `Plan`, with a `ServerPhase` or a `ServerPhaseV2`.
        examples: The whole population's, as `run_plan` takes them.
        clients_per_round: How many are drawn for each round.
        rounds: How many rounds there are to be in all.
        state: The server's state before the first round. By default, `server_state.ckp` beside the plan.
        clients: The population's size. The splits `column` and `files` can do without.
        output: A folder for the state, the devices' opstats and the report.
        seed: Decides the split, who is drawn, and who meets a fault.
        split: `even`, `dirichlet:ALPHA`, `column:NAME` or `files`.
        label: The feature that a Dirichlet split skews.
        eval_plan: A server or client plan to score the state with, after every `eval_every` rounds and the last.
        eval_examples: The held-out examples for it.
        eval_every: See `eval_plan`.
        dropout: The chance that a client's result never arrives.
        store_failure: The chance that a client's store fails half way.
        interruption: The chance that a client is interrupted half way.
        min_results: With fewer, a round leaves the state unchanged.
        delta: The delta at which a plan with noise reports epsilon.
        max_epsilon: Stop before a round that would take epsilon past this. It stands for later resumes.
        max_participations: The most rounds that one client is drawn for.
        min_separation: How many rounds a client sits out after each of its own.
        cohort_size: For a plan with secure aggregation, the most clients in one cohort.
        min_cohort: The fewest clients in a sum, where that is to be more than a majority of the cohort.
        secure_protocol: Run the protocol itself, which gives the same sums. It needs the serve extra.
        backend: `local` uses this machine's cores; `ray` needs the ray extra.
        workers: How many clients run at once. By default, one for each core.
        ray_address: An existing cluster. By default, the one that this process is in, or a new local one.
        history: An ADIOS2 BP file to record each round in. It needs the history extra.
        history_weights: Record the state there too.
        history_parameters: For ADIOS2's BP5 engine.
        limits: For the plan, the state and each client.
        on_round: Called after each round, once it is safely stored.

    Raises:
        FlClientError: The message names the cause and the fix.
    """
    _Numbers(clients, clients_per_round, workers, dropout, store_failure, interruption)
    policy = RoundPolicy(
        rounds=rounds,
        clients_per_round=clients_per_round,
        min_results=min_results,
        seed=seed,
        eval_every=eval_every,
        delta=delta,
        max_epsilon=max_epsilon,
        max_participations=max_participations,
        min_separation=min_separation,
    )
    cohorts = CohortPolicy(cohort_size=cohort_size, min_cohort=min_cohort)
    if (eval_plan is None) != (eval_examples is None):
        raise InvalidArgumentError("An evaluation needs both a plan and examples: `eval_plan=` and `eval_examples=`.")
    evaluation, folder = Evaluation.if_given(eval_plan, eval_examples), None if output is None else Path(output)
    if (history_weights or history_parameters) and history is None:
        raise InvalidArgumentError("The history's options need a file for it: `history=FILE`.")
    plan = load_server_plan(server_plan, limits)
    _check_cohorts(plan, cohorts, secure_protocol, clients_per_round)
    if state is None and plan.has_state and not isinstance(server_plan, bytes):
        state = state_beside(Path(server_plan))
    initial, needs = read_state(state, plan.options.limits), needs_of(plan.client, plan.options)
    rates: dict[Fault, float] = {"dropout": dropout, "store failure": store_failure, "interruption": interruption}

    with contextlib.ExitStack() as stack:
        progress.step("Splitting the examples")
        with publishing.writing(Path(tempfile.gettempdir())):
            spool = stack.enter_context(tempfile.TemporaryFile())
            population = split_examples(examples, needs, spool, split=split, label=label, clients=clients, seed=seed)
        if clients_per_round > len(population):
            raise InvalidArgumentError(f"A round cannot have {clients_per_round} of {len(population)} devices.")
        settings = {
            "examples": population.fingerprint,
            "clients": len(population),
            "clients_per_round": int(clients_per_round),
            "seed": int(seed),
            "split": [split, label],
            "faults": [*map(float, rates.values()), int(min_results)],
            "cohorts": [int(cohort_size), int(min_cohort or 0)] if plan.is_secure else None,
        }
        coordinator = stack.enter_context(
            open_coordinator(plan, initial, policy, output=folder, settings=settings, evaluation=evaluation)
        )
        if done := len(coordinator.journal.rounds):
            _log.warning(
                "%s has %d rounds already%s.", folder, done, "; resuming" if done < coordinator.last_round else ""
            )
        record = None
        if history:
            record = stack.enter_context(open_history(Path(history), history_parameters or {}, done, history_weights))
        devices = SimulatedDevices(
            plan=plan,
            population=population,
            participation=Participation(coordinator.policy, len(population)),
            clients_per_round=clients_per_round,
            backend=stack.enter_context(
                open_backend(backend, plan.options, workers=workers, busiest=clients_per_round, ray_address=ray_address)
            ),
            fault_rates=rates,
            cohorts=cohorts,
            secure_protocol=secure_protocol,
            folder=folder and folder / "devices",
        )
        coordinator.run(devices, on_round, before_commit=record)
        if folder:
            progress.step("Writing the report")
            _write_report(folder, coordinator)
        return coordinator.journal.result()


def _check_cohorts(plan: ServerPlan, cohorts: CohortPolicy, secure_protocol: bool, clients_per_round: int) -> None:
    if plan.is_secure:
        cohorts.check(clients_per_round)
    elif secure_protocol or cohorts != CohortPolicy():
        raise InvalidArgumentError(
            "`cohort_size=`, `min_cohort=` and `secure_protocol=` need a plan with secure aggregation. "
            "Build it with `secure_aggregation=True`, or leave them out."
        )
    if secure_protocol:
        require_protocol()


def _write_report(folder: Path, coordinator: Coordinator) -> None:
    plan, of_devices = coordinator.plan, {}
    findings = pages.Summary(warnings=[] if coordinator.last_round else ["The privacy budget allows no round."])
    if (folder / "devices").is_dir():
        fleet.merge([folder / "devices"], folder / "fleet.db", "all")
        found = fleet_report.read(folder / "fleet.db")
        findings, of_devices = found.findings, {name: html for name, html in found.sections.items() if name != "Tasks"}
    sections = report.sections(coordinator.journal.rounds, plan.query, is_secure=plan.is_secure, more=findings)
    pages.write_page(folder / "report.html", f"Simulation of {plan.name}", sections | of_devices)
