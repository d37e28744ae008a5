"""The one round loop. The simulator, Flower and any other way to reach clients only carry its messages."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import attrs
import numpy as np
from attrs.validators import optional

from fl_client import checkpoints
from fl_client.common import validators
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.server.clipping import Clipping
from fl_client.server.evaluation import Evaluate, HeldOut, open_evaluation
from fl_client.server.journal import Journal, open_journal
from fl_client.server.phase import RoundOutput, ServerPhase
from fl_client.server.results import RoundResult, plain
from fl_client.server.rounds import SUCCESS, Round
from fl_client.server.server_plan import ServerPlan
from fl_client.server.updates import UpdateCheck, is_finite


@attrs.frozen(kw_only=True)
class RoundPolicy:
    rounds: int = attrs.field(validator=validators.count)
    """How many there are to be in all."""
    clients_per_round: int | None = attrs.field(default=None, validator=optional(validators.count))
    """None takes all who are there."""
    min_results: int = attrs.field(default=1, validator=validators.count)
    seed: int = attrs.field(default=0, validator=validators.whole_number(0))
    eval_every: int = attrs.field(default=1, validator=validators.count)

    def __attrs_post_init__(self) -> None:
        if self.clients_per_round and self.min_results > self.clients_per_round:
            raise InvalidArgumentError("min_results cannot exceed clients_per_round.")

    def is_evaluated(self, number: int) -> bool:
        return number % self.eval_every == 0 or number == self.rounds


class Transport(Protocol):
    """A way to reach clients."""

    def carry(self, current: Round) -> None:
        """Takes the plan and the round's checkpoint to clients, and hands `current.receive` one report for each.

        The round closes when this returns. If it raises, the round is forgotten.
        """


@attrs.frozen
class ClosedRound:
    """A round that is about to be committed, with its tensors in their own dtypes."""

    result: RoundResult
    output: RoundOutput
    scores: Mapping[str, Tensor]


@attrs.frozen
class Coordinator:
    plan: ServerPlan
    policy: RoundPolicy
    journal: Journal
    _phase: ServerPhase
    _clipping: list[Clipping]
    _evaluate: Evaluate | None

    def run(
        self,
        transport: Transport,
        on_round: Callable[[RoundResult], None] | None = None,
        before_commit: Callable[[ClosedRound], None] | None = None,
    ) -> None:
        """Runs the rounds that the journal lacks. `on_round` hears of each once it is safely stored."""
        for number in range(len(self.journal.rounds) + 1, self.policy.rounds + 1):
            current = self._open(number)
            transport.carry(current)
            closed = self._close(current)
            if before_commit:
                before_commit(closed)
            self.journal.commit(closed.result, closed.output.state)
            if on_round:
                on_round(closed.result)
        self.journal.publish_checkpoint(self._checkpoint())

    def _checkpoint(self) -> bytes:
        try:
            return self._phase.start_round(self.journal.state)
        except ComputationError as error:
            raise ComputationError(f"{error} Check that the state was built with this plan.") from None

    def _open(self, number: int) -> Round:
        started, checkpoint = time.perf_counter(), self._checkpoint()
        sent = checkpoints.decode(checkpoint, "The clients' checkpoint") if self._clipping else {}
        check = UpdateCheck(self._phase.update_tensors, {each.names: each.norm(sent) for each in self._clipping})
        random = np.random.default_rng([self.policy.seed, number])
        return Round(number, checkpoint, random, self.policy.clients_per_round, self._phase, check, started=started)

    def _close(self, current: Round) -> ClosedRound:
        results, least = current.outcomes[SUCCESS], self.policy.min_results
        output, problem = RoundOutput(self.journal.state, {}), ""
        if results < least:
            problem = f"Too few results ({results} of {least}), so the state is unchanged."
        elif _overflows((finished := self._phase.finish_round()).state, self.journal.state):
            problem = "The updates add up to NaN or infinity, so the state is unchanged."
        else:
            output = finished
        seconds = time.perf_counter() - current.started
        scores = self._evaluate(output.state) if self._evaluate and self.policy.is_evaluated(current.number) else {}
        result = RoundResult(
            round=current.number,
            metrics=plain(output.metrics),
            outcomes=dict(current.outcomes),
            applied=not problem,
            message=f"{problem} {current.note()}".strip(),
            evaluation=plain(scores),
            seconds=seconds,
        )
        return ClosedRound(result, output, scores)


def _overflows(new_state: bytes, old_state: bytes) -> bool:
    """Finite updates can still have a sum that is not. A state may hold an infinity of its own, such as a bound."""
    spoilt = [name for name, tensor in checkpoints.decode(new_state, "The new state").items() if not is_finite(tensor)]
    old = checkpoints.decode(old_state, "The state") if spoilt else {}
    return any(name not in old or is_finite(old[name]) for name in spoilt)


@contextlib.contextmanager
def open_coordinator(
    plan: ServerPlan,
    state: bytes,
    policy: RoundPolicy,
    *,
    output: Path | None,
    settings: Mapping[str, Any],
    held_out: HeldOut | None = None,
) -> Iterator[Coordinator]:
    """Starts from `state`, or resumes the run in `output` if that has the same plan, first state and `settings`."""
    with contextlib.ExitStack() as stack:
        phase = stack.enter_context(plan.open_phase())
        evaluate = stack.enter_context(open_evaluation(held_out, phase, plan.options)) if held_out else None
        journal = stack.enter_context(open_journal(output, plan, state, settings))
        yield Coordinator(plan, policy, journal, phase, plan.clipping(), evaluate)
