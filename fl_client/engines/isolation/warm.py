"""Children that have run a graph, and wait for a while in case it comes again.

A plan that has taken its child over keeps it, with all that it has seen. So a child only ever runs one graph.
"""

import atexit
import os
import threading
from collections.abc import Hashable

import attrs

from fl_client.engines.isolation.process import Child

MOST_CHILDREN = 2
"""A check-in may run an eligibility plan and a task."""
IDLE_SECONDS = 60.0


@attrs.frozen(eq=False)
class _Waiting:
    purpose: Hashable
    child: Child
    timer: threading.Timer


_waiting: list[_Waiting] = []


def take(purpose: Hashable) -> Child | None:
    for entry in list(_waiting):
        if entry.purpose == purpose and _claim(entry):
            if entry.child.is_alive():
                return entry.child
            entry.child.close()
    return None


def keep(purpose: Hashable, child: Child) -> None:
    child.set_paused(True)  # whatever has become of it, it computes nothing meanwhile
    entry: _Waiting = _Waiting(purpose, child, threading.Timer(IDLE_SECONDS, lambda: _end(entry)))
    entry.timer.name, entry.timer.daemon = "fl-client-warm-child", True
    _waiting.append(entry)
    entry.timer.start()
    for oldest in _waiting[:-MOST_CHILDREN]:
        _end(oldest)


def end_all() -> None:
    for entry in list(_waiting):
        _end(entry)


def _claim(entry: _Waiting) -> bool:
    """Of several threads, only one can remove an entry. So there is no lock for a fork to inherit."""
    try:
        _waiting.remove(entry)
    except ValueError:
        return False
    entry.timer.cancel()
    return True


def _end(entry: _Waiting) -> None:
    if _claim(entry):
        entry.child.close()


atexit.register(end_all)
os.register_at_fork(after_in_child=_waiting.clear)
