"""One open round: whom it admits, and what becomes of their reports."""

import collections
from collections.abc import Mapping, Sequence
from typing import TypeVar

import attrs
import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.secagg import VectorSpec
from fl_client.server.phase import BadUpdateError, SecurePhase, ServerPhase
from fl_client.server.server_plan import ServerPlan
from fl_client.server.updates import UpdateCheck

SUCCESS, DROPPED, BAD_UPDATE = "SUCCESS", "DROPPED", "BAD_UPDATE"
_Client = TypeVar("_Client")


@attrs.frozen
class Report:
    """What the server learns of one client's turn."""

    outcome: str
    """The name of an `Outcome`, or `DROPPED` if nothing arrived."""
    message: str = ""
    """Whatever is worth telling the operator: the cause of a failure, or a warning."""
    update: bytes | None = None


@attrs.define(kw_only=True)
class Round:
    """One thread at a time may use it."""

    number: int
    plan: ServerPlan
    is_evaluation: bool
    checkpoint: bytes
    """What each client is sent, beside the plan."""
    random: np.random.Generator
    """From the seed and the round's number alone, so that a resumed run goes on as it would have."""
    _size: int | None
    _phase: ServerPhase
    _check: UpdateCheck
    started: float
    outcomes: collections.Counter[str] = attrs.field(factory=lambda: collections.Counter({SUCCESS: 0}), init=False)
    _message_count: int = attrs.field(default=0, init=False)
    _first_message: str = attrs.field(default="", init=False)

    @property
    def most_update_bytes(self) -> int:
        return self._check.most_bytes

    def sample(self, candidates: Sequence[_Client]) -> list[_Client]:
        """Draws the round's clients, or takes all if there are too few."""
        count = min(self._size or len(candidates), len(candidates))
        return [candidates[index] for index in self.random.choice(len(candidates), count, replace=False)]

    def receive(self, report: Report) -> Report:
        """Folds in the report's update, and keeps nothing else of it. Returns the report as it is counted."""
        if report.update is not None:
            try:
                is_noisy_model = self.plan.privacy is not None and not self.plan.query
                self._phase.add(self._check.decode(report.update, is_noisy=is_noisy_model))
            except BadUpdateError as error:
                report = Report(BAD_UPDATE, report.message or str(error))  # a client's own warning names the cause
        return self._count(report, 1)

    def vector_specs(self, cohort_size: int) -> dict[str, VectorSpec]:
        """What a cohort sums for a secure plan, by the names of the client graph's outputs.

        A cohort of that size cannot overflow the moduli. They are powers of two, except in a modular sum.
        """
        assert isinstance(self._phase, SecurePhase)
        return self._phase.vector_specs(cohort_size)

    def receive_sum(self, sums: Mapping[str, Tensor], clients: int) -> Report:
        """Folds in one cohort's flat uint64 sums. Returns the report that is counted for each of its `clients`."""
        assert isinstance(self._phase, SecurePhase)
        try:
            report = Report(SUCCESS, self._phase.add_sum(sums, clients))
        except BadUpdateError as error:
            report = Report(BAD_UPDATE, str(error))
        return self._count(report, clients)

    def _count(self, report: Report, clients: int) -> Report:
        self.outcomes[report.outcome] += clients
        if report.message:
            self._message_count += clients
            self._first_message = self._first_message or report.message
        return report

    def note(self) -> str:
        if not self._message_count:
            return ""
        return f"{self._message_count} of {self.outcomes.total()} devices had trouble. The first: {self._first_message}"
