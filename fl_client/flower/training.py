"""The ServerApp: it runs the coordinator's rounds over Flower's nodes."""

import logging
import time
from pathlib import Path

import attrs
from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tags import parse_tags
from fl_client.common.wording import as_keys
from fl_client.flower import config, messages
from fl_client.flower.activity import Activity
from fl_client.flower.nodes import Nodes
from fl_client.reports import answers, pages
from fl_client.server import report
from fl_client.server.coordinator import Coordinator, open_coordinator
from fl_client.server.results import RoundResult, brief
from fl_client.server.rounds import BAD_UPDATE, DROPPED, SUCCESS, Report, Round
from fl_client.server.server_plan import load_server_plan, read_state, state_beside

server_app = ServerApp()
_log = logging.getLogger("flwr")


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        _train(grid, config.read(config.RunConfig, context.run_config))
    except FlClientError as error:
        error.args = (as_keys(str(error), joiner="-"),)
        raise error.with_traceback(None) from None  # Flower prints it, and marks the run as failed


def _train(grid: Grid, run: config.RunConfig) -> None:
    path, output = Path(run.plan).expanduser(), Path(run.output).expanduser()
    plan, nodes = load_server_plan(path), Nodes(grid, parse_tags(run.tags), run.round_timeout)
    state = read_state(Path(run.state).expanduser() if run.state else state_beside(path), plan.options.limits)
    settings = {"clients": "Flower's nodes"}
    with open_coordinator(
        plan, state, run.policy(), output=output, settings=settings, evaluation=run.evaluation()
    ) as coordinator:
        if any(each.is_secure for each in coordinator.device_plans()):
            raise InvalidArgumentError(
                "The plan or the eval-plan needs secure aggregation, and Flower would carry its updates in the clear. "
                "Run it on fl-client's own server, or build it without secure aggregation."
            )
        least = max(run.min_nodes, run.min_results)
        if len(coordinator.journal.rounds) < coordinator.last_round and (found := len(nodes.available(least))) < least:
            wanted = f"nodes with the tags {run.tags}" if run.tags else "nodes"
            raise InvalidArgumentError(
                f"Only {found} of {least} {wanted} came within {run.round_timeout:g} s. Start more, or lower min-nodes."
            )
        activity = Activity.resume(output) if coordinator.journal.rounds else Activity()

        def after_round(result: RoundResult) -> None:
            activity.rounds[result.round] = nodes.take_traffic()
            activity.save(output)
            _write_report(output, coordinator, activity)
            _log_round(result)

        coordinator.run(_FlowerTransport(nodes, coordinator, activity), after_round)
        _write_report(output, coordinator, activity)


def _write_report(folder: Path, coordinator: Coordinator, activity: Activity) -> None:
    plan, rounds = coordinator.plan, coordinator.journal.rounds
    sections = report.sections(rounds, plan.query, more=activity.summary(len(rounds))) | activity.sections(len(rounds))
    pages.write_page(folder / "report.html", f"Rounds of {plan.name} on Flower", sections)


def _log_round(result: RoundResult) -> None:
    _log.info("round %d: %s. %s", result.round, brief(result), result.message)
    for line in answers.as_lines(result.answer or []):
        _log.info("%s", line)


@attrs.frozen
class _FlowerTransport:
    _nodes: Nodes
    _coordinator: Coordinator
    _activity: Activity

    def carry(self, current: Round) -> None:
        if (period := current.plan.period_seconds) and current.number > 1:
            _log.info("Waiting %.0f s for the query's next period.", wait := period - time.time() % period)
            time.sleep(wait)
        plan, chosen = current.plan, current.sample(self._nodes.available(self._coordinator.policy.min_results))
        limits = None if current.is_evaluation else self._coordinator.participation_policy(current.number)
        fields: dict[str, str | bytes] = {"checkpoint": current.checkpoint, "task": plan.name}
        if limits is not None:
            fields["participation"] = limits.SerializeToString()
        if plan.client.embedded:  # nodes keep such a plan, so it is only named at first
            fields["plan_sha256"] = plan.client.sha256
            content, with_plan = messages.content(**fields), messages.content(plan=plan.client_bytes, **fields)
        else:
            content, with_plan = messages.content(plan=plan.client_bytes, **fields), None
        for node, reply in self._nodes.ask(chosen, messages.RUN, content, str(current.number), with_plan):
            counted = current.receive(_report_in(reply, has_limits=limits is not None))
            self._activity.add_run(node, counted)
            if counted.outcome != SUCCESS:
                _log.warning("Node %d: %s. %s", node, counted.outcome, counted.message)


def _report_in(reply: Message | None, *, has_limits: bool) -> Report:
    if reply is None:
        return Report(DROPPED, "It did not reply within round-timeout.")
    if reply.has_error():
        if (outcome := messages.outcome_in(reply.error)) == DROPPED:
            return Report(DROPPED, "Flower got no reply from the node.")
        return Report(outcome, "The node's own log says why it failed.")
    if has_limits and not _confirms_limits(reply):
        return Report(BAD_UPDATE, "The node does not keep to limits on participation. Upgrade its fl-client.")
    try:
        return Report(SUCCESS, update=messages.field(reply, "update", bytes))
    except InvalidArgumentError as error:
        return Report(BAD_UPDATE, str(error))


def _confirms_limits(reply: Message) -> bool:
    """A node of an older release would ignore them, and epsilon relies on them."""
    try:
        return messages.field(reply, "participation_enforced", str) == "yes"
    except InvalidArgumentError:
        return False
