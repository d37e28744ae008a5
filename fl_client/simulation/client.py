"""One simulated device's turn. It runs in a worker, which shares no disk with the server."""

import time
from typing import Literal, TypeAlias

import attrs

from fl_client.common import limits
from fl_client.common.errors import CancelledError
from fl_client.common.files import PathLike
from fl_client.opstats.records import CollectionStats
from fl_client.result import Outcome
from fl_client.runner import run_plan
from fl_client.stores.doubles import FailingStore

Fault: TypeAlias = Literal["dropout", "store failure", "interruption"] | None


@attrs.frozen
class Turn:
    examples: list[bytes]
    fault: Fault
    limits: limits.Limits


@attrs.frozen
class Report:
    outcome: Outcome
    message: str
    update: bytes | None
    collections: dict[str, CollectionStats]
    started: float
    seconds: float


def take_turn(plan: PathLike | bytes, checkpoint: PathLike | bytes, turn: Turn, threads: int) -> Report:
    started, half = time.time(), len(turn.examples) // 2
    examples = {
        "store failure": FailingStore(turn.examples, after=half),
        "interruption": FailingStore(turn.examples, after=half, error=CancelledError("The device was needed.")),
    }.get(turn.fault or "", turn.examples)
    result = run_plan(plan, checkpoint=checkpoint, examples=examples, threads=threads, limits=turn.limits)
    return Report(
        result.outcome, result.message, result.update_bytes, dict(result.collections), started, result.seconds
    )
