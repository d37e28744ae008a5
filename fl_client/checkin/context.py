"""What the steps of one round share."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

import attrs

from fl_client.checkin.journal import Journal
from fl_client.checkin.resources import Resources, Work
from fl_client.checkin.transport.link import Link
from fl_client.checkin.transport.loop import FAREWELL_SECONDS, STOPPED
from fl_client.checkin.windows import Windows
from fl_client.common.errors import CancelledError
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.result import RunResult
from fl_client.runner import Request, run_request

_Result = TypeVar("_Result")


@attrs.frozen(kw_only=True)
class RoundContext:
    population: str
    link: Link
    resources: Resources
    journal: Journal
    windows: Windows
    stop: threading.Event
    settings: Request
    """For each computation, all but its plan and checkpoint."""
    slices_per_package: int

    def wait_for(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        return self.link.pool.loop.run(call, self.stop.is_set)

    def say_last(self, call: Coroutine[Any, Any, None]) -> None:
        """For a report that goes out even if the round has been stopped, and then has only a moment."""
        if not self.stop.is_set():
            self.wait_for(call)
            return
        try:
            self.link.pool.loop.run(asyncio.wait_for(call, FAREWELL_SECONDS))
        except TimeoutError:
            raise CancelledError(STOPPED) from None

    def compute(self, work: Work, slices: ExampleIteratorFactory | None = None) -> RunResult:
        request = attrs.evolve(
            self.settings, plan=work.plan, checkpoint=work.checkpoint, slices=slices, should_abort=self.stop.is_set
        )
        return run_request(request, self.journal)
