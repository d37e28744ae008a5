"""Work on a background thread."""

import contextvars
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

_Result = TypeVar("_Result")


def in_background(work: Callable[[], _Result], name: str) -> tuple[threading.Thread, futures.Future[_Result]]:
    """Starts `work` on a daemon thread.

    An executor would not do: the interpreter joins its threads at exit, and a store may block for ever.
    """
    future: futures.Future[_Result] = futures.Future()
    future.set_running_or_notify_cancel()
    worker = threading.Thread(
        target=contextvars.copy_context().run, args=(_fulfil, future, work), name=name, daemon=True
    )
    worker.start()
    return worker, future


def _fulfil(future: futures.Future[_Result], work: Callable[[], _Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
