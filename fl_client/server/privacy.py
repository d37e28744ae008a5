"""A run's differential privacy: what it is allowed, what each round has cost, and where it must stop."""

import bisect

import attrs
from attrs.validators import optional

from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto import checkin_pb2
from fl_client.server import accounting
from fl_client.server.journal import Journal
from fl_client.server.ledger import Ledger
from fl_client.server.results import RoundResult, rounded_up
from fl_client.server.server_plan import ServerPlan

DEFAULT_DELTA = 1e-6
_MOST_ROUNDS = 10**9


@attrs.frozen(kw_only=True)
class PrivacyPolicy:
    delta: float = attrs.field(
        default=DEFAULT_DELTA, validator=validators.number("a number above 0 and below 1", lambda x: 0 < x < 1)
    )
    max_epsilon: float | None = attrs.field(default=None, validator=optional(validators.positive))
    max_participations: int | None = attrs.field(
        default=None, validator=optional(validators.whole_number(1, _MOST_ROUNDS))
    )
    """The most rounds of the run that one device contributes to."""
    min_separation: int = attrs.field(default=0, validator=validators.whole_number(0, _MOST_ROUNDS))
    """How many rounds must lie between two of them."""
    period_seconds: int = 0
    """From the plan of a query that repeats: a device contributes once in each."""

    def limits(self) -> dict[str, int | None]:
        """None for one that is off. They cannot change in a run, since its epsilon rests on them for every round."""
        return {name: int(getattr(self, name) or 0) or None for name in ("max_participations", "min_separation")}

    @property
    def has_limits(self) -> bool:
        return bool(self.period_seconds) or any(self.limits().values())

    def check_against(self, plan: ServerPlan) -> None:
        if plan.privacy is None and (self.max_epsilon is not None or self.delta != DEFAULT_DELTA):
            name = "delta" if self.max_epsilon is None else "max_epsilon"
            raise InvalidArgumentError(
                f"`{name}=` needs a plan with noise, and this one states none. "
                f"Build it with {'`epsilon=`' if plan.query else '`noise_multiplier=` and `clip_norm=`'}, "
                f"or leave `{name}=` out."
            )
        if plan.query and self.delta not in (DEFAULT_DELTA, plan.proto.groups.delta):
            raise InvalidArgumentError("A query's delta is set when it is built. Leave `delta=` out here.")


class Accountant:
    """Keeps the journal's ledger. For a plan without noise it charges nothing."""

    def __init__(self, plan: ServerPlan, policy: PrivacyPolicy, journal: Journal, rounds: int) -> None:
        self._noise, self._policy, self._journal, self._rounds = plan.privacy, policy, journal, rounds
        self._ledger = journal.ledger or Ledger()
        noise = plan.query.noise if plan.query else None
        self._delta = noise.noise_delta if noise else policy.delta
        self._threshold_delta = noise.threshold_delta if noise else 0.0
        if self._noise is not None:
            # A round without an epsilon was stored before there were ledgers.
            journal.rounds = [self._charged(each) if each.epsilon is None else each for each in journal.rounds]
            self._ledger = self._ledger.with_budget(policy.max_epsilon, self._delta)
        if self._noise is not None or policy.has_limits:
            journal.keep_ledger(self._ledger)
        self.last_round = self._last_affordable(after=len(journal.rounds))

    def participation_policy(self, number: int) -> checkin_pb2.ParticipationPolicy | None:
        if not self._policy.has_limits:
            return None
        return checkin_pb2.ParticipationPolicy(
            run_id=self._ledger.run_id,
            round=number,
            min_separation=self._policy.min_separation,
            max_participations=self._policy.max_participations,
            period_seconds=self._policy.period_seconds,
        )

    def account_for(self, result: RoundResult) -> RoundResult:
        """Charges the round's model, if it has one, on the disk. Returns the result with its epsilon."""
        if self._noise is None:
            return result
        result = self._charged(result)
        if result.applied:
            self._journal.keep_ledger(self._ledger)
        self.last_round = self._last_affordable(after=result.round)
        return result

    def reason_to_stop(self) -> str:
        """Once `last_round` is accounted for: why no more will run. Empty if no more were asked for."""
        if self.last_round >= self._rounds:
            return ""
        following = self.last_round + 1
        epsilon = rounded_up(self._epsilon(range(following, following + 1)))
        return (
            f"Stopped before round {following} of {self._rounds}, which would take epsilon to {epsilon}, "
            f"past the `max_epsilon=` of {self._ledger.max_epsilon:g}. Raise that to go on."
        )

    def _charged(self, result: RoundResult) -> RoundResult:
        if result.applied:
            self._ledger = self._ledger.charged(result.round)
        delta = min(self._delta + self._compositions() * self._threshold_delta, 1)
        return attrs.evolve(result, epsilon=self._epsilon(), delta=float(delta))

    def _epsilon(self, planned: range = range(0)) -> float:
        assert self._noise is not None
        return accounting.gaussian_epsilon(self._noise.noise_multiplier, self._compositions(planned), self._delta)

    def _compositions(self, planned: range = range(0)) -> int:
        return accounting.most_compositions(
            self._ledger.released,
            planned,
            max_participations=self._policy.max_participations,
            min_separation=self._policy.min_separation,
        )

    def _last_affordable(self, after: int) -> int:
        if self._noise is None or self._ledger.max_epsilon is None:
            return self._rounds
        to_come = range(after + 1, self._rounds + 1)
        affordable = bisect.bisect_right(
            to_come, self._ledger.max_epsilon, key=lambda last: self._epsilon(range(after + 1, last + 1))
        )
        return after + affordable
