"""The ClientApp: it runs the plan that it is sent on the node's own stores."""

import logging
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fl_client import runner
from fl_client.checkin import cache
from fl_client.common.errors import FlClientError
from fl_client.common.files import default_state_dir
from fl_client.common.limits import Limits
from fl_client.consent.ledger import Ledger
from fl_client.consent.policy import as_policy, enforced
from fl_client.consent.review import Review
from fl_client.engines.options import RunOptions
from fl_client.flower import config, messages
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import EventKind, RunLabels, Transfer
from fl_client.plan.loading import Plan, load_plan
from fl_client.plan.routers import check_for_upload
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from fl_client.result import Outcome, RunResult, outcome_of

client_app = ClientApp()
_log = logging.getLogger("flwr")
_ENDPOINT = "Flower"
_CACHE_SECONDS = 30 * 24 * 3600


class _PlanNotCachedError(Exception):
    pass


@client_app.train()
def run(message: Message, context: Context) -> Message:
    try:
        participation = messages.participation_in(message)
        result = _run(message, context, participation)
    except _PlanNotCachedError:
        return Message(Error(messages.PLAN_NOT_CACHED, "The node needs the plan."), reply_to=message)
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


def _plan_in(message: Message, node: config.NodeConfig, limits: Limits) -> Plan:
    """A plan with embedded weights comes with its hash, under which the node keeps it. Later only the hash comes."""
    if not messages.has_field(message, "plan_sha256"):
        return load_plan(messages.field(message, "plan", bytes), limits=limits)
    state_dir = Path(node.state_dir) if node.state_dir else default_state_dir()
    plans = cache.ResourceCache(state_dir / cache.FOLDER, "Flower")
    if messages.only_names_its_plan(message):
        if not (entry := plans.get(messages.field(message, "plan_sha256", str), _CACHE_SECONDS)):
            raise _PlanNotCachedError
        return entry.plan(limits)
    plan = load_plan(content := messages.field(message, "plan", bytes), limits=limits)
    plans.put(plan.sha256, content, _CACHE_SECONDS, plan.sha256)
    return plan


def _run(message: Message, context: Context, participation: Sequence[ParticipationPolicy]) -> RunResult:
    node = config.read(config.NodeConfig, context.node_config)
    options = RunOptions(
        threads=node.threads or None,
        isolate=node.isolate,
        limits=node.run_limits(),
        # Once the server has given up on the message, the work is wasted.
        timeout=min(node.timeout or message.metadata.ttl, message.metadata.ttl),
    )
    options = enforced(policy := as_policy(node.policy or None), options)
    plan = _plan_in(message, node, options.limits)
    check_for_upload(plan)
    task = messages.field(message, "task", str)
    review = Review(
        policy=policy,
        ledger=Ledger(Path(node.state_dir)) if node.state_dir else None,
        plan=plan,
        options=options,
        labels=RunLabels(population="flower", session=str(context.run_id), task=task, round=message.metadata.group_id),
        participation=participation,
    )
    logger = OpStatsLogger(node.state_dir or None, review.labels)
    downloaded = messages.size(message.content)
    logger.update(transfers=(Transfer(_ENDPOINT, downloaded),))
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
            transfer = Transfer(_ENDPOINT, downloaded, len(result.update_bytes or b""))
            logger.update(sent=review.release(result), transfers=(transfer,))
        except FlClientError as error:
            logger.update(outcome=outcome_of(error).name, error=str(error))
            raise
    return result
