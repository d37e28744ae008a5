"""Keeps track of where the program is, and reports to the active profiles."""

import contextlib
import contextvars
import math
import numbers
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fl_client.common.errors import InvalidArgumentError
from fl_client.profiling import registry
from fl_client.profiling.tree import OWN_METRICS, Kind, Label

_PACKAGE = __name__.partition(".")[0]


class _Position(NamedTuple):
    by_scopes: tuple[Label, ...]
    by_stack: tuple[Label, ...]
    is_in_engine: bool
    state: list[str | None]
    """Shared with the thread that started the run, whose callbacks may change it."""


_position: contextvars.ContextVar[_Position | None] = contextvars.ContextVar("profiling position", default=None)
_thread = threading.local()


def _here() -> _Position:
    return _position.get() or _Position((), (), False, vars(_thread).setdefault("state", [None]))


def _host_frames() -> tuple[Label, ...]:
    if not any(profile.context == "python" for profile in registry.opened()):
        return ()
    frames = [
        Label(f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{line})", "frame")
        for frame, line in traceback.walk_stack(sys._getframe())
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (_PACKAGE, "contextlib")
    ]
    return tuple(reversed(frames))


def _inside(outer: _Position, label: Label) -> _Position:
    """The position one level further in. The state goes right above an op, unless the path has it already."""
    state = None if outer.state[0] is None else Label(outer.state[0], "state")
    steps = (state, label) if state and label.kind == "op" and state not in outer.by_scopes else (label,)
    by_stack = outer.by_stack if outer.is_in_engine else _host_frames()
    return _Position(
        outer.by_scopes + steps, by_stack + steps, outer.is_in_engine or label.kind != "scope", outer.state
    )


def _report(position: _Position, started: int | None, nanoseconds: int, metrics: Mapping[str, Any]) -> None:
    for profile in registry.active:
        if profile.context == "scopes":
            profile.add(position.by_scopes, started, nanoseconds, metrics)
        else:  # what ran in a host's scope lies under its own frames, and must not count twice
            profile.add(position.by_stack, started, nanoseconds if position.is_in_engine else 0, metrics)


@contextlib.contextmanager
def _entered(label: Label, metrics: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    position, measured = _inside(_here(), label), {"count": 1, **metrics}
    token, started = _position.set(position), time.perf_counter_ns()
    try:
        yield measured
    finally:
        _report(position, started, time.perf_counter_ns() - started, measured)
        _position.reset(token)


def scope(name: str, metrics: Mapping[str, float] | None = None) -> contextlib.AbstractContextManager[object]:
    """A block, or a decorated function, under which everything inside is grouped. `metrics` add up over its calls."""
    return _entered(Label(str(name), "scope"), _checked(metrics or {}))


def add_metrics(metrics: Mapping[str, float]) -> None:
    """Adds to the metrics of the innermost scope."""
    here = _here()
    _report(here if here.by_scopes else here._replace(by_stack=_host_frames()), None, 0, _checked(metrics))


def set_state(label: str | None) -> None:
    """Groups the ops that follow, in this thread and the runs that it starts, under `label`. None ends that."""
    _here().state[0] = None if label is None else str(label)


def _checked(metrics: Mapping[str, float]) -> dict[str, float]:
    for name, value in metrics.items():
        if name in (*OWN_METRICS, "name", "node") or not isinstance(name, str):
            raise InvalidArgumentError(f"A metric cannot be called {name!r}. Choose another name.")
        if not (isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()) or not math.isfinite(value):
            raise InvalidArgumentError(f"Metric {name!r} must be a finite number.")
    return {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}


def phase(name: str) -> contextlib.AbstractContextManager[Any]:
    """A step of the engine's own. It yields its metrics, for the block to add `bytes` to."""
    return _entered(Label(name, "phase"), {}) if registry.is_in_use() else contextlib.nullcontext({})


def timed(function: Callable[..., Any], name: str, kind: Kind) -> Callable[..., Any]:
    """Wraps `function` so that each call is recorded. An op's bytes are those of its results."""
    label = Label(name, kind)

    def call(*arguments: Any, **keywords: Any) -> Any:
        position, size = _inside(_here(), label), 0
        token, started = _position.set(position), time.perf_counter_ns()
        try:
            result = function(*arguments, **keywords)
            if kind == "op":
                results = result if isinstance(result, tuple | list) else [result]
                size = sum(getattr(each, "nbytes", 0) for each in results)
            return result
        finally:
            _report(position, started, time.perf_counter_ns() - started, {"count": 1, "bytes": size})
            _position.reset(token)

    return call


def record_ops(ops: Sequence[tuple[Label, int, int]], nanoseconds: Sequence[int], started: int | None = None) -> None:
    """Ops that ran one after another outside Python, each with its count and bytes. By default they have just ended."""
    position, started = _inside(_here(), Label("", "op")), started or time.perf_counter_ns() - sum(nanoseconds)
    for profile in registry.active:
        path = position.by_scopes if profile.context == "scopes" else position.by_stack
        profile.add_ops(path[:-1], ops, started, nanoseconds)


def timed_reads() -> Callable[[Iterator[Any], str], Iterator[Any]]:
    """A way to time a store's reads. TensorFlow reads from threads of its own; those count as from here."""
    if not registry.is_in_use():
        return lambda examples, _: examples
    origin = _here()

    def read(examples: Iterator[Any], uri: str) -> Iterator[Any]:
        label, started = Label(f"read {uri}".strip(), "phase"), time.perf_counter_ns()
        for example in examples:
            metrics = {"count": 1, "bytes": len(example) if isinstance(example, bytes) else 0}
            _report(_inside(_position.get() or origin, label), started, time.perf_counter_ns() - started, metrics)
            yield example
            started = time.perf_counter_ns()

    return read
