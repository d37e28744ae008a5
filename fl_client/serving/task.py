"""A task as the server runs it: the coordinator's transport, and the rules by which devices decide to take part."""

import asyncio
import contextlib
import datetime
import gzip
import secrets
from collections.abc import Callable

import attrs
import re2

from fl_client.common.errors import CancelledError, InvalidArgumentError
from fl_client.common.mapping import sha256
from fl_client.engines.client_graph import needs_of
from fl_client.proto import checkin_pb2 as fcp
from fl_client.proto import plan_pb2
from fl_client.reports import pages
from fl_client.server import report
from fl_client.server.coordinator import Coordinator
from fl_client.server.results import RoundResult
from fl_client.server.rounds import Round
from fl_client.server.server_plan import ServerPlan
from fl_client.serving.config import TaskConfig
from fl_client.serving.open_round import OpenRound
from fl_client.serving.secure_round import SecureRound

ONCE_A_ROUND = fcp.EligibilityPolicyEvalSpec(
    name="once a round", min_version=1, min_sep_policy={"current_index": 0, "minimum_separation": 0}
)
"""A device passes this unless it has contributed to a task of that name, and each round has a name of its own.

FCP's usual way, one name and a rising index inside the plan, would change the plan each round, and so defeat caching.
"""
_INDEX_ZERO = plan_pb2.ClientOnlyPlan(client_persisted_data={"min_sep_policy_index": 0}).SerializeToString()


@attrs.frozen
class ServedPlan:
    pieces: tuple[bytes, ...]
    gzipped: bytes | None
    """None with embedded weights, which hardly shrink."""
    cache_id: str

    @classmethod
    def of(cls, plan: ServerPlan) -> "ServedPlan":
        pieces = (plan.client_bytes, _INDEX_ZERO)  # joining two messages merges them
        return cls(pieces, None if plan.client.embedded else gzip.compress(b"".join(pieces), 1), sha256(*pieces))


@attrs.frozen
class Offer:
    """A round that is open or soon will be, under the name by which devices ask for it."""

    name: str
    policies: list[fcp.EligibilityPolicyEvalSpec]


class ServedTask:
    """`run` and `carry` block, on a thread of their own. Everything else is for the event loop."""

    def __init__(self, config: TaskConfig, coordinator: Coordinator) -> None:
        self.config, self.coordinator, self.name = config, coordinator, coordinator.plan.name
        self.open: OpenRound | None = None
        self.last_round: OpenRound | None = None
        """It still answers a device that did not hear that its update counted."""
        self.plans = {plan.digest: ServedPlan.of(plan) for plan in coordinator.device_plans()}
        if any(plan.is_secure for plan in coordinator.device_plans()):
            config.cohorts().check(config.clients_per_round)
        else:
            config.refuse_secure_options()
        self._data_policies = _data_policies(config, coordinator.plan)
        # A round that a crash cut short runs again under a new name, so that its devices may take part again,
        # unless participation limits or min_period keep them out.
        self._start_id = secrets.token_hex(3)
        self._is_stopped = False

    @property
    def is_finished(self) -> bool:
        return len(self.coordinator.journal.rounds) >= self.coordinator.last_round

    def offers(self) -> list[Offer]:
        """This round, its evaluation, and the next, for which a device may then wait."""
        number, offers = len(self.coordinator.journal.rounds) + 1, []
        for each in range(number, min(number + 1, self.coordinator.last_round) + 1):
            policies = [ONCE_A_ROUND, *self._history_policies(each), *self._data_policies]
            offers.append(Offer(self._name_of(each, is_evaluation=False), policies))
            if each == number and self.coordinator.evaluates_on_devices(each):
                offers.append(Offer(self._name_of(each, is_evaluation=True), [ONCE_A_ROUND, *self._data_policies]))
        return offers

    @property
    def has_policies(self) -> bool:
        """Whether devices must apply policies beyond the one for which a long retry window can stand in."""
        return bool(self._data_policies or self._history_policies(1))

    def stop(self) -> None:
        self._is_stopped = True
        if self.open:
            self.open.end(CancelledError())

    def run(self, loop: asyncio.AbstractEventLoop, on_round: Callable[[RoundResult], None]) -> None:
        def after_round(result: RoundResult) -> None:
            self._write_report()
            on_round(result)

        self._loop = loop
        with contextlib.suppress(CancelledError):
            self.coordinator.run(self, after_round)
        self._write_report()

    def carry(self, current: Round) -> None:
        if not current.is_evaluation:
            self.coordinator.journal.publish_checkpoint(current.checkpoint)
        asyncio.run_coroutine_threadsafe(self._hold(current), self._loop).result()

    async def _hold(self, current: Round) -> None:
        if self._is_stopped:
            raise CancelledError
        name = self._name_of(current.number, is_evaluation=current.is_evaluation)
        self.open = (SecureRound if current.plan.is_secure else OpenRound)(current, name, self.config)
        try:
            await self.open.wait_until_over()
        finally:
            self.open, self.last_round = None, self.open

    def _name_of(self, number: int, *, is_evaluation: bool) -> str:
        return f"{self.name}{'-eval' if is_evaluation else ''}@{number}.{self._start_id}"

    def _history_policies(self, number: int) -> list[fcp.EligibilityPolicyEvalSpec]:
        policies = []
        if self.config.min_period:
            period = datetime.timedelta(seconds=self.config.min_period)
            swor = {"min_period": period, "group_regex": f"{re2.escape(self.name)}@.*"}
            policies.append(fcp.EligibilityPolicyEvalSpec(name="min_period", min_version=1, swor_policy=swor))
        if limits := self.coordinator.participation_policy(number):
            version = 2 if limits.period_seconds else 1
            policies.append(
                fcp.EligibilityPolicyEvalSpec(name="participation", min_version=version, participation_policy=limits)
            )
        return policies

    def _write_report(self) -> None:
        assert self.coordinator.journal.folder is not None
        plan = self.coordinator.plan
        sections = report.sections(self.coordinator.journal.rounds, plan.query, is_secure=plan.is_secure)
        pages.write_page(self.coordinator.journal.folder / "report.html", f"Rounds of {self.name}", sections)


def _data_policies(config: TaskConfig, plan: ServerPlan) -> list[fcp.EligibilityPolicyEvalSpec]:
    if not config.min_examples:
        return []
    needs = needs_of(plan.client, plan.options)
    if needs.queries or None in needs.collections or not needs.collections:
        raise InvalidArgumentError("`min_examples=` needs a plan whose graph names the collections that it reads.")
    return [
        fcp.EligibilityPolicyEvalSpec(
            name="min_examples",
            min_version=1,
            data_availability_policy={"selector": {"collection_uri": uri}, "min_example_count": config.min_examples},
        )
        for uri in needs.collections
    ]
