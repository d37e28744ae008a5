"""Runs a plan's own server phase and its own client graph over a simulated population."""

import contextlib
import logging
import numbers
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np

from fl_client import checkpoints
from fl_client.common.arguments import check_counts
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits, applied
from fl_client.common.tensors import Tensor
from fl_client.engines.graphs import needs_of
from fl_client.engines.job import choose_engine
from fl_client.plan import outputs
from fl_client.server import load_server_plan, open_phase
from fl_client.server.journal import open_journal
from fl_client.server.rounds import RoundResult, plain
from fl_client.server.server_plan import read_state
from fl_client.simulation.backends import open_backend
from fl_client.simulation.client import Fault
from fl_client.simulation.evaluation import open_evaluation
from fl_client.simulation.history import open_history
from fl_client.simulation.population import split_examples
from fl_client.simulation.report import write_report
from fl_client.simulation.results import SimulationResult
from fl_client.simulation.rounds import Rounds

__all__ = ["RoundResult", "SimulationResult", "simulate"]
_log = logging.getLogger(__name__)


def simulate(
    server_plan: PathLike | bytes,
    *,
    state: PathLike | bytes | Mapping[str, Any] | None,
    examples: Any,
    clients_per_round: int,
    rounds: int,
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
    backend: Literal["local", "ray"] = "local",
    workers: int | None = None,
    ray_address: str | None = None,
    history: PathLike | None = None,
    history_weights: bool = False,
    history_parameters: Mapping[str, str] | None = None,
    limits: Limits | None = None,
    on_round: Callable[[RoundResult], None] | None = None,
) -> SimulationResult:
    """Simulates rounds of a plan, or resumes the simulation in `output`. It needs the tensorflow extra.

    Args:
        server_plan: A full `Plan`, with a `ServerPhase` or a `ServerPhaseV2`.
        state: The server's state before the first round; None for a plan that has none.
        examples: The whole population's, as `run_plan` takes them.
        clients_per_round: How many are drawn for each round.
        rounds: How many rounds there are to be in all.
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
    check_counts(
        rounds=rounds,
        clients_per_round=clients_per_round,
        clients=clients,
        eval_every=eval_every,
        min_results=min_results,
        workers=workers,
    )
    rates: dict[Fault, float] = {"dropout": dropout, "store failure": store_failure, "interruption": interruption}
    if not (min(rates.values()) >= 0 and sum(rates.values()) <= 1 + 1e-9):
        raise InvalidArgumentError("The chances of faults must lie between 0 and 1, and add up to at most 1.")
    if (eval_plan is None) != (eval_examples is None):
        raise InvalidArgumentError("An evaluation needs both a plan and examples: --eval-plan and --eval-examples.")
    if (history_weights or history_parameters) and history is None:
        raise InvalidArgumentError("The history's options need a file for it: --history FILE.bp.")
    if min_results > clients_per_round or not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise InvalidArgumentError("min_results cannot exceed clients_per_round, and the seed must be 0 or more.")

    folder = None if output is None else Path(output)
    with applied(limits), contextlib.ExitStack() as stack:
        plan, initial = load_server_plan(server_plan), read_state(state)
        needs = needs_of(plan.client, choose_engine(plan.client, "auto"), threading.Event())
        with outputs.writing(Path(tempfile.gettempdir())):
            spool = stack.enter_context(tempfile.TemporaryFile())
            population = split_examples(examples, needs, spool, split=split, label=label, clients=clients, seed=seed)
        if clients_per_round > len(population):
            raise InvalidArgumentError(f"A round cannot have {clients_per_round} of {len(population)} clients.")
        settings = {
            "examples": population.fingerprint,
            "clients": len(population),
            "clients_per_round": int(clients_per_round),
            "seed": int(seed),
            "split": [split, label],
            "faults": [*map(float, rates.values()), int(min_results)],
        }
        server = stack.enter_context(open_phase(plan))
        evaluate = stack.enter_context(open_evaluation(eval_plan, eval_examples, server)) if eval_plan else None
        journal = stack.enter_context(open_journal(folder, plan, initial, settings))
        if done := len(journal.rounds):
            _log.warning("%s has %d rounds already%s.", folder, done, "; resuming" * (done < rounds))
        record = history and stack.enter_context(open_history(Path(history), history_parameters or {}, done))
        task = "plan" if isinstance(server_plan, bytes) else Path(server_plan).resolve().parent.name
        playing = Rounds(
            client_plan=plan.client_bytes,
            server=server,
            population=population,
            backend=stack.enter_context(
                open_backend(backend, workers=workers, busiest=clients_per_round, ray_address=ray_address)
            ),
            clients_per_round=clients_per_round,
            min_results=min_results,
            fault_rates=rates,
            seed=seed,
            devices=folder and folder / "devices",
            task=task,
        )
        for number in range(done + 1, rounds + 1):
            result, new_state, metrics = playing.run(number, journal.state)
            scores = evaluate(new_state) if evaluate and (number % eval_every == 0 or number == rounds) else {}
            result = attrs.evolve(result, evaluation=plain(scores))
            if record:
                record(_step(result, metrics, scores, checkpoints.load(new_state) if history_weights else {}))
            journal.commit(result, new_state)
            if on_round:
                on_round(result)
        journal.publish_checkpoint(server)
        if folder:
            write_report(folder, task, journal.rounds)
        return SimulationResult(rounds=journal.rounds, state_bytes=journal.state)


def _step(result: RoundResult, *groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    variables = {"round": np.array(result.round), "applied": np.array(result.applied)}
    variables |= {f"outcomes/{name}": np.array(count) for name, count in result.outcomes.items()}
    for prefix, group in zip(("metrics", "evaluation", "weights"), groups, strict=True):
        variables |= {f"{prefix}/{name.removeprefix(prefix + '/')}": value for name, value in group.items()}
    return variables
