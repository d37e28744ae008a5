"""What the steps of one round share."""

import threading
import time
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

import attrs

from fl_client import runner
from fl_client.checkin.cache import ResourceCache
from fl_client.checkin.conditions.pause import Pause
from fl_client.checkin.journal import ComputationRecorder, Journal
from fl_client.checkin.keeping import ModelKeeper
from fl_client.checkin.schedule import RetryWindows
from fl_client.checkin.transport.link import Link
from fl_client.checkin.transport.loop import GRACE_SECONDS
from fl_client.checkpoints.stored import StoredCheckpoint
from fl_client.consent.ledger import Ledger
from fl_client.consent.policy import UploadPolicy
from fl_client.consent.review import Review
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from fl_client.result import RunResult
from fl_client.stores.sources import Examples

_Result = TypeVar("_Result")


@attrs.frozen
class PlanAndCheckpoint:
    plan: Plan
    checkpoint: StoredCheckpoint | None


@attrs.frozen(kw_only=True)
class RoundContext:
    population: str
    examples: Examples
    options: RunOptions
    policy: UploadPolicy
    ledger: Ledger
    slices_per_package: int
    link: Link
    cache: ResourceCache
    journal: Journal
    windows: RetryWindows
    stop: threading.Event
    pause: Pause
    keeper: ModelKeeper | None

    def wait_for(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        """Blocks until `call` has ended. If the round is stopped, it raises `CancelledError`."""
        return self.link.pool.loop.run(call, self.stop.is_set)

    def send_report(self, report: Coroutine[Any, Any, None]) -> None:
        """Like `wait_for`, but a round that has been stopped still gets a moment to say so."""
        deadline = time.monotonic() + (GRACE_SECONDS if self.stop.is_set() else 0)
        self.link.pool.loop.run(report, lambda: self.stop.is_set() and time.monotonic() >= deadline)

    def review(self, plan: Plan, participation: Sequence[ParticipationPolicy] = ()) -> Review:
        return Review(
            policy=self.policy,
            ledger=self.ledger,
            plan=plan,
            options=self.options,
            labels=self.journal.logger.labels,
            participation=participation,
            should_abort=self.stop.is_set,
        )

    def compute(
        self, payloads: PlanAndCheckpoint, examples: Examples, slices: ExampleIteratorFactory | None = None
    ) -> RunResult:
        return runner.run(
            payloads.plan,
            self.options,
            ComputationRecorder(self.journal),
            examples=examples,
            checkpoint=payloads.checkpoint,
            slices=slices,
            should_abort=self.stop.is_set,
            should_pause=self.pause.is_on if self.pause.has_conditions else None,
        )
