"""What both kinds of server phase offer."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import attrs

from fl_client.common.errors import FlClientError
from fl_client.common.tensors import Tensor
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.secagg import VectorSpec
from fl_client.server.results import Row


class BadUpdateError(FlClientError):
    """One client's update cannot be aggregated. The round goes on without it."""


@attrs.frozen
class RoundOutput:
    state: bytes
    metrics: Mapping[str, Tensor]
    """By the plan's names for them."""
    answer: Sequence[Row] | None = None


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


@runtime_checkable
class SecurePhase(ServerPhase, Protocol):
    """The phase of a secure plan. It takes cohorts' sums, and refuses single updates."""

    def vector_specs(self, cohort_size: int) -> dict[str, VectorSpec]:
        """The started round's vectors, by the names of the client graph's outputs."""

    def add_sum(self, sums: Mapping[str, Tensor], clients: int) -> str:
        """Folds in flat uint64 sums: all, or none and raises `BadUpdateError`. Returns a warning, or nothing."""
