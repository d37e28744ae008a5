"""A server that speaks FCP's HTTP protocol. `protocol` has the calls, and `task` connects them to the coordinator."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from fl_client.common import extras
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.server.results import RoundResult, SimulationResult
from fl_client.serving.config import Access, TaskConfig, read_tasks
from fl_client.serving.pacing import Pacer
from fl_client.serving.results import ServerAddresses, ServeResult

__all__ = ["ServeResult", "serve"]


def serve(
    server_plan: PathLike | bytes | None = None,
    *,
    config: PathLike | None = None,
    output: PathLike | None = None,
    population: str | None = None,
    clients_per_round: int | None = None,
    rounds: int | None = None,
    name: str | None = None,
    state: PathLike | bytes | Mapping[str, Any] | None = None,
    min_results: int = 1,
    over_selection: float = 1.3,
    deadline: float = 600.0,
    assignment: Literal["single", "multiple"] = "single",
    min_examples: int = 0,
    min_period: float = 0.0,
    max_uploads: int | None = None,
    eval_plan: PathLike | bytes | None = None,
    eval_examples: Any = None,
    eval_every: int = 1,
    cohort_size: int = 100,
    min_cohort: int | None = None,
    step_timeout: float = 60.0,
    delta: float = 1e-6,
    max_epsilon: float | None = None,
    max_participations: int | None = None,
    min_separation: int = 0,
    host: str = "127.0.0.1",
    port: int = 8080,
    api_key: str = "",
    status_key: str = "",
    cert: PathLike | None = None,
    key: PathLike | None = None,
    proxy: str | None = None,
    check_ins_per_second: float = 100.0,
    limits: Limits | None = None,
    on_start: Callable[[ServerAddresses], None] | None = None,
    on_round: Callable[[RoundResult], None] | None = None,
    should_abort: Callable[[], bool] | None = None,
) -> ServeResult:
    """Runs rounds with the devices that check in, or resumes those in `output`. It needs the serve extra.

    It returns after the last round. The callbacks run on the calling thread.

    Args:
        server_plan: A full `Plan`, with a `ServerPhase` or a `ServerPhaseV2`.
        config: Instead, a TOML file of tasks, each with the arguments from `server_plan` to `min_separation` as keys.
        output: A folder for the state, the rounds and the report. With `config`, each task gets a folder in it.
        population: The name that devices check in under.
        clients_per_round: The goal: a round closes once it has this many updates.
        rounds: How many rounds there are to be in all.
        name: The task's. By default, that of the plan's folder.
        state: The server's state before the first round. By default, `server_state.ckp` beside the plan.
        min_results: With fewer at the deadline, a round leaves the state unchanged.
        over_selection: A round admits this many times its goal, since some devices will not finish.
        deadline: The seconds for which a round stays open, from its first check-in.
        assignment: A device gets one `single` task for each check-in, and every `multiple` one that has room.
        min_examples: Devices with fewer stay away.
        min_period: The seconds for which a device stays away after it has contributed.
        max_uploads: How many updates are received at once. By default, as many as fit in 256 MiB.
        eval_plan: A plan to score the state with, after every `eval_every` rounds and the last.
        eval_examples: Held-out examples for it. Without them, devices run it on their own.
        eval_every: See `eval_plan`.
        cohort_size: For a plan with secure aggregation, the most devices whose updates are summed together.
        min_cohort: The fewest devices in a sum that the server sees. It is never less than a majority of the cohort.
        step_timeout: The seconds for which each of secure aggregation's four steps waits for a silent device.
        delta: For a plan with noise, the delta at which each round states its epsilon.
        max_epsilon: The run ends before the round that would exceed it.
        max_participations: The most rounds that one device contributes to. Devices enforce it.
        min_separation: How many rounds must lie between two of one device. Devices enforce it.
        host: The address to listen on. Any but loopback needs `api_key`, and `cert` or `proxy`.
        port: 0 picks a free one.
        api_key: What devices must send.
        status_key: Opens the status page and the metrics. With an `api_key`, one is made up if none is given.
        cert: A certificate chain for TLS, in PEM format.
        key: Its private key.
        proxy: The https address of a proxy that provides TLS and passes devices' calls on.
        check_ins_per_second: Retry windows hold the fleet to this rate.
        limits: For the plans and the states.
        on_start: Called with the addresses, once the server listens.
        on_round: Called after each round, once it is safely stored.
        should_abort: Polled. True forgets the open rounds and returns.

    Raises:
        FlClientError: The message names the cause and the fix.
    """
    arguments = locals()
    given = {
        field.name: arguments[field.name]
        for field in attrs.fields(TaskConfig)
        if arguments[field.name] is not None and not _is_default(arguments[field.name], field.default)
    }
    if config is None:
        needed = (field.name for field in attrs.fields(TaskConfig) if field.default is attrs.NOTHING)
        if missing := [f"`{name}=`" for name in needed if name not in given]:
            raise InvalidArgumentError(f"Give {', '.join(missing)}, or a file of tasks as `config=`.")
        configs = [TaskConfig(**given)]
    elif misplaced := sorted(given.keys() - {"output"}):
        raise InvalidArgumentError(f"With a config file, `{misplaced[0]}=` belongs in that file.")
    else:
        configs = read_tasks(config, output)
    access = Access(host=host, port=port, api_key=api_key, status_key=status_key, cert=cert, key=key, proxy=proxy)
    pacer = Pacer(check_ins_per_second)
    for module in ("starlette", "uvicorn", "uvloop", "httptools", "prometheus_client", "cryptography"):
        extras.require(module, extra="serve", purpose="A server")
    from fl_client.serving import server

    with contextlib.ExitStack() as stack:
        tasks = server.open_tasks(configs, limits, stack)
        server.run(tasks, access, pacer, on_start or _ignore, on_round or _ignore, should_abort or (lambda: False))
    results = {task.name: task.coordinator.journal.result() for task in tasks}
    first: SimulationResult = results[tasks[0].name]
    return ServeResult(rounds=first.rounds, state_bytes=first.state_bytes, tasks=results)


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, str | int | float) and value == default


def _ignore(_: object) -> None:
    pass
