"""Starts the tasks and the HTTP server, and sees both to their end."""

import asyncio
import contextlib
import functools
import queue
import secrets
import time
import urllib.parse
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits
from fl_client.common.threads import in_background
from fl_client.server.coordinator import open_coordinator
from fl_client.server.evaluation import Evaluation
from fl_client.server.results import RoundResult
from fl_client.server.server_plan import load_server_plan, read_state, state_beside
from fl_client.serving import http_server
from fl_client.serving.config import Access, TaskConfig
from fl_client.serving.pacing import SHORTEST_SECONDS, Pacer
from fl_client.serving.population import Population
from fl_client.serving.protocol import Service
from fl_client.serving.results import ServerAddresses
from fl_client.serving.secure_protocol import SecureService
from fl_client.serving.status import Status
from fl_client.serving.task import ServedTask

SECONDS_TO_LINGER = 2 * SHORTEST_SECONDS
"""After the last round, for the devices that are polling to hear that there is no other."""
_POLL_SECONDS = 0.05


def open_tasks(configs: Sequence[TaskConfig], limits: Limits | None, stack: contextlib.ExitStack) -> list[ServedTask]:
    tasks: dict[str, ServedTask] = {}
    for config in configs:
        plan = load_server_plan(config.server_plan, limits)
        plan = attrs.evolve(plan, name=config.name or plan.name)
        if plan.name in tasks:
            raise InvalidArgumentError(f"Two tasks are called {plan.name!r}. Give each a name of its own.")
        state = config.state
        if state is None and not isinstance(config.server_plan, bytes):
            state = state_beside(Path(config.server_plan))
        coordinator = open_coordinator(
            plan,
            read_state(state, plan.options.limits),
            config.policy(),
            output=Path(config.output),
            settings={"clients": "devices that check in"},
            evaluation=Evaluation.if_given(config.eval_plan, config.eval_examples),
        )
        tasks[plan.name] = ServedTask(config, stack.enter_context(coordinator))
    return list(tasks.values())


def run(
    tasks: Sequence[ServedTask],
    access: Access,
    pacer: Pacer,
    on_start: Callable[[ServerAddresses], None],
    on_round: Callable[[RoundResult], None],
    should_abort: Callable[[], bool],
) -> None:
    names = dict.fromkeys(task.config.population for task in tasks)
    populations = {name: Population(name, [x for x in tasks if x.config.population == name]) for name in names}
    service = Service(populations, access, pacer)
    # Where devices need a key, so does the status page. One that the operator chose is not shown again.
    made_up_key = secrets.token_urlsafe() if access.api_key and not access.status_key else ""
    status = Status(service, access.status_key or made_up_key)
    app = http_server.create_app([*service.routes(), *SecureService(service).routes(), *status.routes()], access)
    with http_server.listen(access) as listener, http_server.running(app, listener, access) as loop:
        url = http_server.url_of(access, listener)
        query = f"?{urllib.parse.urlencode({'key': made_up_key})}" if made_up_key else ""
        _run_tasks(tasks, loop, lambda: on_start(ServerAddresses(url, f"{url}/{query}")), on_round, should_abort)
        if any(population.check_ins for population in populations.values()):
            time.sleep(SECONDS_TO_LINGER)


def _run_tasks(
    tasks: Sequence[ServedTask],
    loop: asyncio.AbstractEventLoop,
    on_ready: Callable[[], None],
    on_round: Callable[[RoundResult], None],
    should_abort: Callable[[], bool],
) -> None:
    """Each task has a thread. The callbacks run on this one."""
    results: queue.SimpleQueue[RoundResult] = queue.SimpleQueue()
    running = [in_background(functools.partial(x.run, loop, results.put), "fl-client-task")[1] for x in tasks]

    def pass_on() -> None:
        while not results.empty():
            on_round(results.get())
        for future in running:
            if future.done():
                future.result()

    try:
        while not all(
            task.open or task.last_round or future.done() for task, future in zip(tasks, running, strict=True)
        ):
            time.sleep(_POLL_SECONDS / 10)  # a plan that cannot open a round fails before any device is invited
        for future in running:
            if future.done():
                future.result()
        on_ready()
        while futures.wait(running, _POLL_SECONDS).not_done and not should_abort():
            pass_on()
    finally:
        for task in tasks:
            loop.call_soon_threadsafe(task.stop)
        futures.wait(running)
    pass_on()
