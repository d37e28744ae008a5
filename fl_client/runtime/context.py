"""What kernels with side effects can reach during one run."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import attrs

from fl_client.errors import CancelledError
from fl_client.plan.workspace import Workspace

_Resource = TypeVar("_Resource")


@attrs.frozen
class RunContext:
    workspace: Workspace
    stop: threading.Event
    machine: Any = None
    """The C module's, if it is built."""
    is_profiled: bool = False
    _resources: dict[Hashable, Any] = attrs.field(factory=dict, init=False)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise CancelledError("The run was stopped.")

    def resource(self, key: Hashable, create: Callable[[], _Resource]) -> _Resource:
        """State that lasts for the run: a variable, a table, a random stream."""
        if key not in self._resources:
            self._resources[key] = create()
        return self._resources[key]
