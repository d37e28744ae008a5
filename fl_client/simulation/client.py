"""One simulated device's turn. It runs in a worker, which shares no disk with the server."""

import time
from typing import Literal, TypeAlias

import attrs

from fl_client import runner
from fl_client.common.errors import CancelledError
from fl_client.common.files import PathLike
from fl_client.common.tensors import Tensor
from fl_client.engines.options import RunOptions
from fl_client.opstats.records import CollectionStats
from fl_client.plan.loading import Plan
from fl_client.result import Outcome
from fl_client.stores.doubles import FailingStore

Fault: TypeAlias = Literal["dropout", "store failure", "interruption"] | None


@attrs.frozen
class Turn:
    examples: list[bytes]
    fault: Fault


@attrs.frozen
class TurnResult:
    outcome: Outcome
    message: str
    """The cause of a failure, or the warnings of a success."""
    update: bytes | None
    secure_inputs: dict[str, Tensor]
    """A secure plan's vectors, which take the place of an update."""
    collections: dict[str, CollectionStats]
    started: float
    seconds: float


def take_turn(
    plan: PathLike | bytes | Plan, checkpoint: PathLike | bytes, turn: Turn, options: RunOptions
) -> TurnResult:
    started, half = time.time(), len(turn.examples) // 2
    examples = {
        "store failure": FailingStore(turn.examples, after=half),
        "interruption": FailingStore(turn.examples, after=half, error=CancelledError("The device was needed.")),
    }.get(turn.fault or "", turn.examples)
    result = runner.run(plan, options, checkpoint=checkpoint, examples=examples)
    message = result.message or " ".join(result.warnings)
    secure_inputs = {name: tensor.values for name, tensor in result.secure_tensors.items()}
    return TurnResult(
        result.outcome, message, result.update_bytes, secure_inputs, dict(result.collections), started, result.seconds
    )
