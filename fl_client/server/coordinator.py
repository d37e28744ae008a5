"""The one round loop. The simulator, Flower and any other way to reach clients only carry its messages."""

import contextlib
import logging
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
from fl_client.plan.update_names import DELTA_PREFIX, SECURE_PREFIX
from fl_client.proto import checkin_pb2
from fl_client.server.clipping import Clipping
from fl_client.server.evaluation import Evaluate, Evaluation, open_held_out
from fl_client.server.grouped.phase import MOST_UPDATE_BYTES
from fl_client.server.journal import Journal, open_journal
from fl_client.server.phase import RoundOutput, ServerPhase
from fl_client.server.privacy import Accountant, PrivacyPolicy
from fl_client.server.results import RoundResult, plain
from fl_client.server.rounds import SUCCESS, Round
from fl_client.server.server_plan import ServerPlan, load_server_plan
from fl_client.server.updates import UpdateCheck, is_finite

_log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class RoundPolicy(PrivacyPolicy):
    rounds: int = attrs.field(validator=validators.count)
    """How many there are to be in all."""
    clients_per_round: int | None = attrs.field(default=None, validator=optional(validators.count))
    """None takes all who are there."""
    min_results: int = attrs.field(default=1, validator=validators.count)
    seed: int = attrs.field(default=0, validator=validators.whole_number(0))
    eval_every: int = attrs.field(default=1, validator=validators.count)

    def __attrs_post_init__(self) -> None:
        if self.clients_per_round and self.min_results > self.clients_per_round:
            raise InvalidArgumentError("`min_results=` cannot exceed `clients_per_round=`.")

    @classmethod
    def taken_from(cls, settings: object) -> "RoundPolicy":
        """From the attributes of the same names, in a front end's own configuration."""
        return cls(**{name: getattr(settings, name) for name in attrs.fields_dict(cls) if hasattr(settings, name)})

    def random(self, number: int, *, is_evaluation: bool = False) -> np.random.Generator:
        return np.random.default_rng([self.seed, number, 1] if is_evaluation else [self.seed, number])


class Transport(Protocol):
    """A way to reach clients."""

    def carry(self, current: Round) -> str | None:
        """Takes the round's plan and checkpoint to clients, and hands `current.receive` one report for each.

        The round closes when this returns, and any text returned goes into its message. If this raises, the round is
        forgotten.
        """


@attrs.frozen
class ClosedRound:
    """A round that is about to be committed, with its tensors in their own dtypes."""

    result: RoundResult
    output: RoundOutput
    scores: Mapping[str, Tensor]


@attrs.frozen
class _Stage:
    """A plan that devices run, with its server phase."""

    plan: ServerPlan
    phase: ServerPhase
    clipping: list[Clipping]
    is_evaluation: bool = False

    def checkpoint(self, state: bytes) -> bytes:
        try:
            return self.phase.start_round(state)
        except ComputationError as error:
            raise ComputationError(f"{error} Check that the state was built with this plan.") from None

    def open(self, number: int, state: bytes, policy: RoundPolicy) -> Round:
        started, checkpoint = time.perf_counter(), self.checkpoint(state)
        sent = checkpoints.decode(checkpoint, "The devices' checkpoint") if self.clipping else {}
        return Round(
            number=number,
            plan=self.plan,
            is_evaluation=self.is_evaluation,
            checkpoint=checkpoint,
            random=policy.random(number, is_evaluation=self.is_evaluation),
            size=policy.clients_per_round,
            phase=self.phase,
            check=UpdateCheck(
                self.phase.update_tensors,
                {each.names: each.norm(sent) for each in self.clipping},
                MOST_UPDATE_BYTES if self.plan.query else None,
            ),
            started=started,
        )


@attrs.frozen
class Coordinator:
    policy: RoundPolicy
    journal: Journal
    _accountant: Accountant
    _training: _Stage
    _evaluation: _Stage | None
    """On the devices."""
    _score_held_out: Evaluate | None

    @property
    def plan(self) -> ServerPlan:
        return self._training.plan

    @property
    def last_round(self) -> int:
        """The last that will run as things stand. Any thread may ask."""
        return self._accountant.last_round

    def participation_policy(self, number: int) -> checkin_pb2.ParticipationPolicy | None:
        """The limits that devices must keep to in a round's training. They do not apply to its evaluation."""
        return self._accountant.participation_policy(number)

    def device_plans(self) -> list[ServerPlan]:
        return [stage.plan for stage in (self._training, self._evaluation) if stage]

    def evaluates_on_devices(self, number: int) -> bool:
        return self._evaluation is not None and self._is_evaluated(number)

    def _is_evaluated(self, number: int) -> bool:
        return number % self.policy.eval_every == 0 or number == self.last_round

    def run(
        self,
        transport: Transport,
        on_round: Callable[[RoundResult], None] | None = None,
        before_commit: Callable[[ClosedRound], None] | None = None,
    ) -> None:
        """Runs the rounds that the journal lacks. `on_round` hears of each once it is safely stored."""
        if len(self.journal.rounds) == self.last_round and (reason := self._accountant.reason_to_stop()):
            _log.warning("%s", reason)
        self._publish_answers()  # a kill may have come between a round's commit and its table
        while (number := len(self.journal.rounds) + 1) <= self.last_round:
            current = self._training.open(number, self.journal.state, self.policy)
            closed = self._close(current, transport.carry(current) or "")
            if self._is_evaluated(number):
                closed = self._evaluated(closed, transport)
            if before_commit:
                before_commit(closed)
            self.journal.commit(closed.result, closed.output.state)
            self._publish_answers()
            if on_round:
                on_round(closed.result)
        self.journal.publish_checkpoint(self._training.checkpoint(self.journal.state))

    def _publish_answers(self) -> None:
        if self.plan.query and self.journal.rounds:
            self.journal.publish_answers(self.plan.query.columns)

    def _close(self, current: Round, remark: str) -> ClosedRound:
        """The new model is charged to the ledger here, before anything else sees it."""
        results, least = current.outcomes[SUCCESS], self.policy.min_results
        output, problem = RoundOutput(self.journal.state, {}), ""
        if results < least:
            effect = "there is no answer" if self.plan.query else "the state is unchanged"
            problem = f"Too few results ({results} of {least}), so {effect}."
        elif _overflows((finished := self._training.phase.finish_round()).state, self.journal.state):
            problem = "The updates add up to NaN or infinity, so the state is unchanged."
        else:
            output = finished
        result = RoundResult(
            round=current.number,
            metrics=plain(output.metrics),
            outcomes=dict(current.outcomes),
            applied=not problem,
            message=_joined(problem, remark, current.note(), self._why_empty(output)),
            seconds=time.perf_counter() - current.started,
            task=self.plan.name,
            metrics_withheld=self.plan.proto.privacy.withholds_metrics,
            answer=output.answer,
        )
        result = self._accountant.account_for(result)
        if result.round == self.last_round:
            result = attrs.evolve(result, message=_joined(result.message, self._accountant.reason_to_stop()))
        return ClosedRound(result, output, {})

    def _why_empty(self, output: RoundOutput) -> str:
        return self.plan.query.caveats if self.plan.query and output.answer == [] else ""

    def _evaluated(self, closed: ClosedRound, transport: Transport) -> ClosedRound:
        scores: Mapping[str, Tensor] = {}
        message = closed.result.message
        if self._score_held_out:
            scores = self._score_held_out(closed.output.state)
        elif self._evaluation:
            current = self._evaluation.open(closed.result.round, closed.output.state, self.policy)
            remark = transport.carry(current) or ""
            if current.outcomes[SUCCESS] >= self.policy.min_results:
                scores = self._evaluation.phase.finish_round().metrics
            else:
                message = _joined(message, "Too few devices finished the evaluation.", remark, current.note())
        return ClosedRound(
            attrs.evolve(closed.result, evaluation=plain(scores), message=message), closed.output, scores
        )


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _overflows(new_state: bytes, old_state: bytes) -> bool:
    """Finite updates can still have a sum that is not. A state may hold an infinity of its own, such as a bound."""
    spoilt = [name for name, tensor in checkpoints.decode(new_state, "The new state").items() if not is_finite(tensor)]
    old = checkpoints.decode(old_state, "The state") if spoilt else {}
    return any(name not in old or is_finite(old[name]) for name in spoilt)


def _check_evaluation(evaluation: _Stage, training: ServerPlan) -> None:
    """What devices send for an evaluation has none of the training's noise, limits or secure aggregation."""
    if evaluation.plan.query:
        raise InvalidArgumentError("The evaluation plan is a query. Serve it as a task of its own.")
    names = [tensor.name for tensor in evaluation.phase.update_tensors]
    names += [spec.name for spec in evaluation.plan.client.phase.tensorflow_spec.output_tensor_specs]
    if any(name.removeprefix(SECURE_PREFIX).startswith(DELTA_PREFIX) for name in names):
        raise InvalidArgumentError(
            "The evaluation plan is a training plan: devices would send their changes to the model. "
            'Build one with `kind="eval"`.'
        )
    if training.is_secure and not evaluation.plan.is_secure:
        _log.warning(
            "The evaluation plan has no secure aggregation, so the server sees each device's metrics. "
            "To hide them, build it with `secure_aggregation=True`."
        )


def _for_query(policy: RoundPolicy, plan: ServerPlan, evaluation: Evaluation | None) -> RoundPolicy:
    """A device answers once, or once in each of the plan's periods."""
    if evaluation:
        raise InvalidArgumentError("A query has no model to evaluate. Leave `eval_plan=` out.")
    if plan.period_seconds:
        return attrs.evolve(policy, period_seconds=plan.period_seconds)
    if policy.max_participations not in (None, 1):
        raise InvalidArgumentError("A device answers a query once. For `max_participations=`, build it with `period=`.")
    return attrs.evolve(policy, max_participations=1)


@contextlib.contextmanager
def open_coordinator(
    plan: ServerPlan,
    state: bytes,
    policy: RoundPolicy,
    *,
    output: Path | None,
    settings: Mapping[str, Any],
    evaluation: Evaluation | None = None,
) -> Iterator[Coordinator]:
    """Starts from `state`, or resumes the run in `output` if that has the same plan, first state and `settings`."""
    policy.check_against(plan)
    if plan.query:
        policy = _for_query(policy, plan, evaluation)
    with contextlib.ExitStack() as stack:
        training = _Stage(plan, stack.enter_context(plan.open_phase()), plan.clipping())
        on_devices = score_held_out = None
        if evaluation and evaluation.examples is None:
            other = load_server_plan(evaluation.plan, plan.options.limits)
            on_devices = _Stage(other, stack.enter_context(other.open_phase()), other.clipping(), is_evaluation=True)
            _check_evaluation(on_devices, plan)
            on_devices.checkpoint(state)  # a plan that does not fit is refused before any device has worked
        elif evaluation:
            score_held_out = stack.enter_context(open_held_out(evaluation, training.phase, plan.options))
        journal = stack.enter_context(open_journal(output, plan, state, {**settings, **policy.limits()}))
        yield Coordinator(
            policy, journal, Accountant(plan, policy, journal, policy.rounds), training, on_devices, score_held_out
        )
