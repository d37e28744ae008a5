"""A device's connection to one server."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeAlias, get_args

import attrs

from fl_client.checkin import cache
from fl_client.checkin.conditions import pause, sensors
from fl_client.checkin.journal import Journal
from fl_client.checkin.keeping import ModelKeeper
from fl_client.checkin.results import CheckInResult, PendingCheckIn
from fl_client.checkin.schedule import RetryWindows, Schedule
from fl_client.checkin.transport.addresses import endpoints_for
from fl_client.checkin.transport.stats import CallStats
from fl_client.common import extras, forking, validators
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.consent.ledger import Ledger
from fl_client.consent.policy import UploadPolicy, as_policy, enforced
from fl_client.engines.options import RunOptions
from fl_client.opstats.records import local_time
from fl_client.result import Outcome, outcome_of
from fl_client.stores.sources import Examples

IfEarly: TypeAlias = Literal["wait", "return", "go"]
_POLL_SECONDS = 0.1
_LONGEST_SLEEP_SECONDS = 60
"""Meanwhile the device may have been suspended, or its clock set."""
SECONDS_BETWEEN_TRIES = 1.0
"""While a condition fails."""


@attrs.frozen
class _Numbers:
    """The arguments that no other object checks."""

    connections: int = attrs.field(validator=validators.count)
    slices_per_package: int = attrs.field(validator=validators.count)
    network_timeout: float | None = attrs.field(validator=attrs.validators.optional(validators.seconds))
    retry_delay: float = attrs.field(validator=validators.seconds)
    longest_pause: float = attrs.field(validator=validators.seconds)


@attrs.frozen
class _Request:
    population: str
    examples: Examples
    if_early: IfEarly
    keeper: ModelKeeper | None


class CheckInClient:
    """Checks in to a server that speaks FCP's HTTP protocol. It needs the checkin extra.

    Any number of threads may share one, and a forked child may go on using it. Close it, or use it in a `with` block.

    Args:
        server: A URL, or the URLs of one server's endpoints in order of preference. Each may have
            tags, as in `https://eu.example.org#region:eu,tier:a`. HTTPS, or HTTP to localhost.
        state_dir: For opstats, retry windows and cached resources.
        policy: What the device agrees to send: an `UploadPolicy`, or its TOML file. Without one, anything.
        api_key: Sent with the protocol's calls, and never with a download.
        tags: Only endpoints that have all of these are used.
        ca_file: Certificates to trust, beside the usual ones, in PEM format.
        connections: The most connections to have open at once.
        slices_per_package: How many slices one connection fetches before it takes the next package.
        network_timeout: The seconds for which a connection may stall.
        retry_delay: The seconds by which the waits between retries are scaled.
        when: What must hold for the device to call the server or compute: any of `idle`, `charging` and
            `unmetered`, and functions that return true or false. Those are called on a background thread.
        longest_pause: The seconds for which a round waits for a condition, before it ends as `INTERRUPTED`.
        threads, isolate, limits, timeout: For each computation, as in `run_plan`.

    Raises:
        InvalidArgumentError: The message names the argument, or the condition that cannot be read, and the fix.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        state_dir: PathLike,
        policy: UploadPolicy | PathLike | None = None,
        api_key: str = "",
        tags: str = "",
        ca_file: PathLike | None = None,
        connections: int = 4,
        slices_per_package: int = 16,
        network_timeout: float = 60.0,
        retry_delay: float = 5.0,
        when: sensors.When = None,
        longest_pause: float = 300.0,
        threads: int | None = None,
        isolate: bool = False,
        limits: Limits | None = None,
        timeout: float | None = None,
    ) -> None:
        self._endpoints = endpoints_for(server, tags)
        if not (isinstance(api_key, str) and all("!" <= char <= "~" for char in api_key.strip())):
            raise InvalidArgumentError("The API key must be one word of printable ASCII. Give only the key.")
        if not state_dir:
            raise InvalidArgumentError("A device must record what it contributes. Give `state_dir=DIR`.")
        self._state_dir, self._api_key, self._slices_per_package = Path(state_dir), api_key.strip(), slices_per_package
        self._policy = as_policy(policy)
        options = RunOptions(threads=threads, isolate=isolate, limits=limits, timeout=timeout)
        self._options = enforced(self._policy, options)
        _Numbers(connections, slices_per_package, network_timeout, retry_delay, longest_pause)
        extras.require("httpx", extra="checkin", purpose="Checking in to a server")
        from fl_client.checkin.transport.pool import Pool

        self._pool = Pool(ca_file=ca_file, connections=connections, timeout=network_timeout, retry_delay=retry_delay)
        self._sensors, self._longest_pause = sensors.sensors_for(when, isolate=self._options.isolate), longest_pause
        self._lock = forking.Lock()
        self._schedules: dict[str, Schedule] = {}
        self._rounds: list[PendingCheckIn] = []
        self._is_closed = False

    def check_in(
        self,
        population: str,
        *,
        examples: Examples = None,
        if_early: IfEarly = "wait",
        should_abort: Callable[[], bool] | None = None,
        keep_model: PathLike | None = None,
        keep_task: str | None = None,
    ) -> CheckInResult:
        """Takes part in one round. Whatever the server, the network or the plan does is an outcome, not an exception.

        Args:
            population: Its name on the server.
            examples: As `run_plan` takes them.
            if_early: Before the retry window opens: `wait` for it, `return` `TOO_EARLY`, or `go` regardless.
                While a condition fails, `wait` waits too, and the others return `TOO_EARLY`.
            should_abort: Polled on the calling thread. True ends the round as `INTERRUPTED`.
            keep_model: A folder in which to keep the latest training task's `plan.pb` and `checkpoint.ckp`.
            keep_task: Of a population that trains several models, the task to keep. `*` stands for any text.
        """
        if should_abort is not None and should_abort():
            return CheckInResult(outcome=Outcome.INTERRUPTED, message="The check-in was not started, on request.")
        pending = self.start(
            population, examples=examples, if_early=if_early, keep_model=keep_model, keep_task=keep_task
        )
        try:
            while not (should_abort is not None and should_abort()):
                with contextlib.suppress(TimeoutError):
                    return pending.result(None if should_abort is None else _POLL_SECONDS)
        finally:
            pending.cancel()
            result = pending.result()
        return result

    def start(
        self,
        population: str,
        *,
        examples: Examples = None,
        if_early: IfEarly = "wait",
        keep_model: PathLike | None = None,
        keep_task: str | None = None,
    ) -> PendingCheckIn:
        """Like `check_in`, but in the background. Rounds of one population take turns."""
        if not (isinstance(population, str) and population):
            raise InvalidArgumentError("Give the population's name on the server.")
        if if_early not in get_args(IfEarly):
            raise InvalidArgumentError(f"if_early must be one of {', '.join(get_args(IfEarly))}, not {if_early!r}.")
        request = _Request(population, examples, if_early, ModelKeeper.if_asked(keep_model, keep_task))
        with self._lock:
            if self._is_closed:
                raise InvalidArgumentError("This CheckInClient is closed. Make a new one.")
            pending = PendingCheckIn(functools.partial(self._run, request))
            self._rounds = [*(each for each in self._rounds if not each.done()), pending]
        return pending

    def next_check_in(self, population: str) -> float:
        """When the retry window opens, in seconds since the Unix epoch. A time in the past means now."""
        return self._schedule(population).next_time()

    def call_stats(self) -> dict[str, CallStats]:
        """How this client's calls have been going, by kind of call."""
        return self._pool.calls.summary()

    def close(self) -> None:
        """Cancels the rounds that are going, and waits for their end."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        for pending in self._rounds:
            pending.cancel()
        for pending in self._rounds:
            with contextlib.suppress(Exception):  # it is for whoever collects that round
                pending.result()
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _schedule(self, population: str) -> Schedule:
        return self._schedules.setdefault(population, Schedule(self._state_dir, population, self._endpoints))

    def _run(self, request: _Request, stop: threading.Event) -> CheckInResult:
        schedule, if_early, result = self._schedule(request.population), request.if_early, None
        conditions, awaited = pause.Pause(self._sensors, self._longest_pause, stop), ""
        try:
            while result is None:
                with schedule.turn(stop):
                    if (due := schedule.next_time()) > time.time() and if_early != "go":
                        if if_early == "return":
                            message = f"The next check-in is not due until {local_time(due)}."
                            result = CheckInResult(outcome=Outcome.TOO_EARLY, message=message)
                    elif not (unmet := conditions.unmet_now()):
                        result = self._run_now(request, conditions, stop)
                    elif if_early == "wait":
                        due = time.time() + SECONDS_BETWEEN_TRIES
                        if (message := pause.described(unmet)) != awaited:
                            pause.log.info("Waiting. %s", awaited := message)
                    else:
                        message = pause.described(unmet)
                        result = CheckInResult(outcome=Outcome.TOO_EARLY, message=message, unmet_conditions=(*unmet,))
                if result is None:
                    stop.wait(min(due - time.time(), _LONGEST_SLEEP_SECONDS))
        except FlClientError as error:
            result = CheckInResult(outcome=outcome_of(error), message=str(error))
        with contextlib.suppress(FlClientError):
            result = attrs.evolve(result, next_check_in=schedule.next_time())
        return result

    def _run_now(self, request: _Request, conditions: pause.Pause, stop: threading.Event) -> CheckInResult:
        from fl_client.checkin.context import RoundContext  # these need the extra
        from fl_client.checkin.round import Round
        from fl_client.checkin.transport.link import Link

        population = request.population
        link = Link(self._pool, self._options.limits, conditions, spool_folder=self._state_dir)
        context = RoundContext(
            population=population,
            examples=request.examples,
            options=self._options,
            policy=self._policy,
            ledger=Ledger(self._state_dir),
            slices_per_package=self._slices_per_package,
            link=link,
            cache=cache.ResourceCache(self._state_dir / cache.FOLDER, " ".join(sorted(self._endpoints))),
            journal=Journal(self._state_dir, population, link.traffic, stop),
            windows=RetryWindows(self._schedule(population)),
            stop=stop,
            pause=conditions,
            keeper=request.keeper,
        )
        context.cache.prune()
        result = Round(context).run(self._endpoints, self._api_key)
        if result.endpoint is not None:
            # The next round starts at the endpoint that answered or, if that then failed, at the one after it.
            at = self._endpoints.index(result.endpoint)
            first = at + 1 if result.outcome in (Outcome.NETWORK_ERROR, Outcome.SERVER_ERROR) else at
            self._endpoints = self._endpoints[first:] + self._endpoints[:first]
        return result
