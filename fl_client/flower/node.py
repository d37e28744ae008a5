"""The ClientApp: it runs the plan that it is sent on the node's own stores."""

import logging
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_client import runner
from fl_client.common.errors import FlClientError
from fl_client.consent.ledger import Ledger
from fl_client.consent.policy import as_policy
from fl_client.consent.review import Review
from fl_client.engines.options import RunOptions
from fl_client.flower import config, messages
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import EventKind, RunLabels
from fl_client.plan.loading import load_plan
from fl_client.plan.routers import check_for_upload
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from fl_client.result import Outcome, RunResult, outcome_of

client_app = ClientApp()
_log = logging.getLogger("flwr")


@client_app.train()
def run(message: Message, context: Context) -> Message:
    try:
        participation = messages.participation_in(message)
        result = _run(message, context, participation)
    except FlClientError as error:
        result = RunResult(outcome=outcome_of(error), message=str(error))
    if result.outcome is Outcome.SUCCESS:
        for warning in result.warnings:
            _log.warning("%s", warning)
        confirmation = {"participation_enforced": "yes"} if participation else {}
        return Message(messages.content(update=result.update_bytes or b"", **confirmation), reply_to=message)
    _log.error("The plan ended in %s. %s", result.outcome.name, result.message)
    return messages.failure(result.outcome, message)


@client_app.query()
def tell_tags(message: Message, context: Context) -> Message:
    try:
        return Message(
            messages.content(tags=config.read(config.NodeConfig, context.node_config).tags), reply_to=message
        )
    except FlClientError as error:
        _log.error("%s", error)
        return messages.failure(outcome_of(error), message)


def _run(message: Message, context: Context, participation: Sequence[ParticipationPolicy]) -> RunResult:
    node = config.read(config.NodeConfig, context.node_config)
    options = RunOptions(
        threads=node.threads or None,
        isolate=node.isolate,
        limits=node.run_limits(),
        # Once the server has given up on the message, the work is wasted.
        timeout=min(node.timeout or message.metadata.ttl, message.metadata.ttl),
    )
    plan = load_plan(messages.field(message, "plan", bytes), limits=options.limits)
    check_for_upload(plan)
    task = messages.field(message, "task", str)
    review = Review(
        policy=as_policy(node.policy or None),
        ledger=Ledger(Path(node.state_dir)) if node.state_dir else None,
        plan=plan,
        options=options,
        labels=RunLabels(population="flower", session=str(context.run_id), task=task, round=message.metadata.group_id),
        participation=participation,
    )
    logger = OpStatsLogger(node.state_dir or None, review.labels)
    try:
        review.check_plan()
    except FlClientError as error:
        logger.update(outcome=outcome_of(error).name, error=str(error))
        logger.add_event(EventKind.CHECKIN_ERROR_INVALID_PAYLOAD)
        raise
    with review.counting(node.sources()) as examples:
        checkpoint = messages.field(message, "checkpoint", bytes) or None
        result = runner.run(plan, options, logger, examples=examples, checkpoint=checkpoint)
    if result.outcome is Outcome.SUCCESS:
        try:
            logger.update(sent=review.release(result))
        except FlClientError as error:
            logger.update(outcome=outcome_of(error).name, error=str(error))
            raise
    return result
