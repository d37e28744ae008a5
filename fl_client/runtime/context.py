"""What kernels with side effects can reach during one run."""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Protocol, TypeVar

import attrs

from fl_client.checkpoints.stored import SavedFile
from fl_client.common import collector, mapping
from fl_client.common.errors import CancelledError
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor

_Resource = TypeVar("_Resource")
_SECONDS_BETWEEN_PAUSES = 0.02


class Files(Protocol):
    """The files that a graph may use. Paths come as the graph computed them; each method refuses with KernelError."""

    def read(self, path: bytes) -> bytes: ...

    def read_checkpoint(self, path: bytes) -> Mapping[str, Tensor]: ...

    def write(self, path: bytes, content: bytes | SavedFile) -> None: ...

    def append(self, path: bytes, content_at: Callable[[int], bytes]) -> None:
        """Adds to a file. `content_at` gets the offset at which its result will start."""

    def delete_file(self, path: bytes) -> None: ...

    def delete_directory(self, path: bytes, *, recursively: bool) -> None: ...


@attrs.define(eq=False)
class RunContext:
    workspace: Files
    stop: threading.Event
    limits: Limits
    machine: Any = None
    """The C module's, if it is built."""
    is_profiled: bool = False
    mapped: Collection[mapping.MappedFile] = attrs.field(default=(), kw_only=True)
    """The files that hold the weights. Reading one that has been cut short would end the process."""
    _next_pause: float = attrs.field(default=0.0, init=False)
    _resources: dict[Hashable, Any] = attrs.field(factory=dict, init=False)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise CancelledError("The run was stopped.")
        for file in self.mapped:
            file.check_unchanged()
        # A thread that drops the GIL for microseconds at a time always wins it back, and would starve the
        # host's threads, the one that watches for an abort among them. A real sleep hands it over.
        if time.monotonic() > self._next_pause:
            collector.catch_up()
            time.sleep(1e-6)
            self._next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES

    def resource(self, key: Hashable, create: Callable[[], _Resource]) -> _Resource:
        """State that lasts as long as the context: a variable, a table, a random stream."""
        if key not in self._resources:
            self._resources[key] = create()
        return self._resources[key]
