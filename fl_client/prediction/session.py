"""An engine's session that stays open between predictions, so that tables and tokenizers are loaded once."""

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Collection, Mapping

import attrs

from fl_client.common.errors import CancelledError
from fl_client.common.mapping import MappedFile
from fl_client.common.tensors import Tensor
from fl_client.engines.interface import Environment, Session
from fl_client.engines.interruption import Interruption
from fl_client.engines.options import RunOptions
from fl_client.plan.workspace import Workspace
from fl_client.prediction.graph import InferenceGraph


@attrs.define
class _Deadline:
    at: float = math.inf

    def has_passed(self) -> bool:
        return time.monotonic() >= self.at


class _Opened:
    """One session, from its first run to its first failure."""

    def __init__(self, graph: InferenceGraph, environment: Environment) -> None:
        self._graph, self.environment = graph, environment
        self._session: Session | None = None
        self.stack = contextlib.ExitStack()

    def run(self, feeds: Mapping[str, Tensor]) -> list[Tensor]:
        if self._session is None:
            self._session = self.stack.enter_context(self._graph.choice.open(self.environment))
        try:
            return self._session.run(feeds, self._graph.signature.fetches)
        except BaseException:
            with self.stack:  # the engine explains some failures only as its session ends
                raise


class SharedSession:
    """Threads take turns. It opens when it is needed, also after a failure, a fork or `close`."""

    def __init__(self, graph: InferenceGraph, options: RunOptions, mapped: Collection[MappedFile]) -> None:
        self._graph, self._options, self._mapped = graph, options, mapped
        self._deadline = _Deadline()
        self._opened: _Opened | None = None
        self.lock = threading.RLock()
        with _registry_lock:
            _sessions.add(self)

    def run(self, feeds: Mapping[str, Tensor], deadline: float) -> list[Tensor]:
        """`deadline` is on the monotonic clock, and counts only if the options have a timeout."""
        with self.lock:
            opened, self._opened = self._opened or self._open(), None
            results = opened.run(feeds) if self._options.timeout is None else self._watched(opened, feeds, deadline)
            self._opened = opened
        return results

    def _watched(self, opened: _Opened, feeds: Mapping[str, Tensor], deadline: float) -> list[Tensor]:
        self._deadline.at, grace = deadline, self._graph.choice.engine.seconds_to_cancel
        try:
            return opened.environment.interruption.run(lambda: opened.run(feeds), None, lambda: grace)
        except CancelledError:
            raise CancelledError(
                f"The prediction did not finish within its timeout of {self._options.timeout:g} s."
            ) from None

    def _open(self) -> _Opened:
        environment = Environment(
            options=attrs.evolve(self._options, timeout=None),
            workspace=Workspace(self._options.limits),
            interruption=Interruption(self._deadline.has_passed),
            mapped=self._mapped,
        )
        return _Opened(self._graph, environment)

    def close(self) -> None:
        with self.lock:
            opened, self._opened = self._opened, None
            if opened is not None:
                opened.stack.close()


_sessions: "weakref.WeakSet[SharedSession]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork: list[SharedSession] = []


def _before_fork() -> None:
    """A child would inherit a session without its threads, and wait for them for ever."""
    _registry_lock.acquire()
    for session in list(_sessions):
        session.lock.acquire()
        _held_for_fork.append(session)
        session.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _registry_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
