"""Keeps `fork()` from handing a child what only a thread of the parent could release.

A child has only the thread that forked. What it can replace, it replaces: see `Lock` and `renew_in_child`. For what it
cannot, such as SQLite's table of locked files, the fork waits: see `postponed`.
"""

# Hooks run before a fork in the reverse order of their registration. These two take locks that a `postponed` block
# may need, so they must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import contextlib
import functools
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

_LONGEST_WAIT_SECONDS = 15
"""Then the fork goes ahead, so that a stuck disk cannot hang the host."""
_IMPORT_POLL_SECONDS = 0.005
_PACKAGE = __name__.partition(".")[0]
_Owner = TypeVar("_Owner")
_renewals: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def renew_in_child(owner: _Owner, renew: Callable[[_Owner], None]) -> None:
    """Calls `renew(owner)` in each child that is forked while `owner` lives. It must be quick, and take no lock."""
    _renewals[owner] = renew


class Lock:
    """A re-entrant lock that is free in a child, unless the thread that forked holds it.

    What it guards may be half changed there. If that matters, change it in a `postponed` block.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        renew_in_child(self, Lock._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class _Gate:
    """Any number of threads may be inside. A fork shuts it to newcomers, and waits for the others to leave."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: dict[object, int] = {}
        """The thread of each open block."""
        self._forking: set[int] = set()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        block, thread = object(), threading.get_ident()
        try:
            with self._changed:
                if self._forking and thread not in (*self._inside.values(), *self._forking):
                    self._changed.wait_for(lambda: not self._forking)
                self._inside[block] = thread
            yield
        finally:
            with self._changed:
                self._inside.pop(block, None)
                if self._forking:
                    self._changed.notify_all()

    def shut(self, seconds: float) -> None:
        with self._changed:
            self._forking.add(threading.get_ident())
            self._changed.wait_for(lambda: self._forking.issuperset(self._inside.values()), seconds)

    def reopen(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()

    def renew(self) -> None:
        self._changed, self._forking = threading.Condition(), set()
        self._inside = {block: thread for block, thread in self._inside.items() if thread == threading.get_ident()}


_gate = _Gate()


def postponed() -> contextlib.AbstractContextManager[None]:
    """Another thread's fork waits for the block's end. The block must be short, and wait for no other thread."""
    return _gate.entered()


def _is_importing_for_us(frame: FrameType | None) -> bool:
    is_importing = False
    while frame is not None:
        if is_importing and _is_ours(frame.f_globals.get("__name__")):
            return True
        is_importing = is_importing or frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == _PACKAGE


def _before_fork() -> None:
    deadline, thread = time.monotonic() + _LONGEST_WAIT_SECONDS, threading.get_ident()
    _gate.shut(_LONGEST_WAIT_SECONDS)
    # Many of our imports are lazy, and a child would wait for ever for a module that another thread had begun.
    while time.monotonic() < deadline and any(
        other != thread and _is_importing_for_us(frame) for other, frame in sys._current_frames().items()
    ):
        time.sleep(_IMPORT_POLL_SECONDS)


def _renew_cached_properties() -> None:
    """In Python 3.11, each has one lock for all instances, which is held while any of them computes its value."""
    modules = [module for name, module in sys.modules.items() if _is_ours(name) and module is not None]
    for kind in {value for module in modules for value in vars(module).values() if isinstance(value, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


def _in_child() -> None:
    _gate.renew()
    for owner, renew in list(_renewals.items()):
        renew(owner)
    if sys.version_info < (3, 12):
        _renew_cached_properties()


os.register_at_fork(before=_before_fork, after_in_parent=_gate.reopen, after_in_child=_in_child)
