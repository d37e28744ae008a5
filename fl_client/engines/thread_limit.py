"""Bounds NumPy's BLAS threads while runs ask for it, and then gives the host its setting back."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from fl_client.common import forking

_lock = forking.Lock()
_requests: list[tuple[int, int]] = []
"""Each a count, and the thread that asks for it."""
_host_setting = contextlib.ExitStack()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # it scans the loaded libraries, so only on demand

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """Limits the threads for the block. The pool belongs to the process, so the lowest limit of all runs holds."""
    if count is None:
        yield
        return
    request = (int(count), threading.get_ident())  # threadpoolctl refuses NumPy's integers
    try:
        with _lock:
            _requests.append(request)
            _apply()
        yield
    finally:
        with _lock:
            _requests.remove(request)
            _apply()


def _apply() -> None:
    _host_setting.close()
    if _requests:
        _host_setting.enter_context(_blas().limit(limits=min(_requests)[0]))


def _forget_other_threads() -> None:
    """In a forked child, their runs will never end."""
    if _requests:
        _requests[:] = [request for request in _requests if request[1] == threading.get_ident()]
        _apply()


os.register_at_fork(after_in_child=_forget_other_threads)
