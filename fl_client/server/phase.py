"""What both kinds of server phase offer."""

from typing import Protocol

from fl_client.common.errors import FlClientError
from fl_client.common.tensors import Tensor


class RejectedUpdateError(FlClientError):
    """One client's update cannot be aggregated. The round goes on without it."""


class ServerPhase(Protocol):
    """States, checkpoints and updates are the bytes of their files."""

    def start_round(self, state: bytes) -> bytes:
        """Returns the clients' checkpoint. A round that was not finished is forgotten."""

    def add(self, update: bytes) -> None:
        """Folds the update in, and keeps nothing else of it."""

    def finish_round(self) -> tuple[bytes, dict[str, Tensor]]:
        """The new state, and the metrics by the plan's names for them."""
