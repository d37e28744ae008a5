"""What both kinds of server phase offer."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from fl_client.common.errors import FlClientError
from fl_client.common.tensors import Tensor
from fl_client.runtime.analysis import CheckpointTensor


class BadUpdateError(FlClientError):
    """One client's update cannot be aggregated. The round goes on without it."""


@attrs.frozen
class RoundOutput:
    state: bytes
    metrics: Mapping[str, Tensor]
    """By the plan's names for them."""


class ServerPhase(Protocol):
    """A plan's computation on the server. States and checkpoints are the bytes of their files."""

    @property
    def update_tensors(self) -> Sequence[CheckpointTensor]:
        """What it reads of each update."""

    def start_round(self, state: bytes) -> bytes:
        """Returns the clients' checkpoint. A round that was not finished is forgotten."""

    def add(self, update: Mapping[str, Tensor]) -> None:
        """Folds in an update that fits `update_tensors`: all of it, or none and raises `BadUpdateError`."""

    def finish_round(self) -> RoundOutput: ...
