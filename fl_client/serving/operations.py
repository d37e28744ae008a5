"""Long-running operations: calls that cannot be answered yet, and that the device polls."""

import collections
import time
from collections.abc import Callable
from typing import TypeAlias

import attrs
from google.protobuf import any_pb2
from google.protobuf.message import Message

from fl_client.proto import checkin_pb2 as fcp
from fl_client.serving import wire

MOST_OPERATIONS = 100_000
_SECONDS_UNPOLLED = 120
_POLLS_PER_SECOND, _SHORTEST_POLLING_SECONDS = 1000, 0.2
_SUBMISSION = "operations/submission-"
"""How the name of a submission starts, so that it is known for one even when it has been forgotten."""
Answer: TypeAlias = Callable[[], Message | None]
"""Gives an operation's response, or None while there is none. It may raise `RequestError`."""


@attrs.define
class _Operation:
    answer: Answer
    metadata: any_pb2.Any | None
    polled: float = attrs.Factory(time.monotonic)
    response: Message | None = None


class Operations:
    def __init__(self) -> None:
        self._by_name: collections.OrderedDict[str, _Operation] = collections.OrderedDict()
        """The one that was polled longest ago is first."""

    def count_pending(self) -> int:
        self._forget_abandoned()
        return sum(operation.response is None for operation in self._by_name.values())

    def polling_seconds(self) -> float:
        """The more devices wait, the less often each is to ask."""
        return max(len(self._by_name) / _POLLS_PER_SECOND, _SHORTEST_POLLING_SECONDS)

    def start(self, answer: Answer, metadata: Message | None = None, *, is_submission: bool = False) -> fcp.Operation:
        if (response := answer()) is not None:
            return fcp.Operation(done=True, response=wire.packed(response))
        self._forget_abandoned()
        if len(self._by_name) >= MOST_OPERATIONS:
            raise wire.RequestError(503, "Too many devices are waiting.")
        name = (_SUBMISSION if is_submission else "operations/") + wire.new_token()
        self._by_name[name] = _Operation(answer, wire.packed(metadata) if metadata else None)
        return fcp.Operation(name=name, metadata=self._by_name[name].metadata)

    def poll(self, name: str) -> fcp.Operation:
        if (operation := self._by_name.get(name)) is None:
            if name.startswith(_SUBMISSION):  # after ABORTED, a device whose input is in a sum would take part again
                raise wire.RequestError(404, "The server has forgotten the submission. The update may have counted.")
            raise wire.round_is_over()
        operation.polled = time.monotonic()
        self._by_name.move_to_end(name)
        try:
            # The response is kept for a device that did not get it, and asks again.
            operation.response = operation.response or operation.answer()
        except wire.RequestError as error:
            del self._by_name[name]
            return fcp.Operation(name=name, done=True, error=error.as_status())
        if operation.response is None:
            return fcp.Operation(name=name, metadata=operation.metadata)
        return fcp.Operation(name=name, done=True, response=wire.packed(operation.response))

    def cancel(self, name: str) -> None:
        self._by_name.pop(name, None)

    def _forget_abandoned(self) -> None:
        while self._by_name and next(iter(self._by_name.values())).polled < time.monotonic() - _SECONDS_UNPOLLED:
            self._by_name.popitem(last=False)
