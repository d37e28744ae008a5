"""The ClientApp: it runs the plan that it is sent on the node's own stores."""

import logging

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_client.common.errors import FlClientError
from fl_client.flower import config, messages
from fl_client.opstats.records import RunLabels
from fl_client.plan.loading import load_plan
from fl_client.plan.routers import check_for_upload
from fl_client.result import Outcome, RunResult, outcome_of
from fl_client.runner import run_plan

client_app = ClientApp()
_log = logging.getLogger("flwr")


@client_app.train()
def run(message: Message, context: Context) -> Message:
    try:
        result = _run(message, context)
    except FlClientError as error:
        result = RunResult(outcome=outcome_of(error), message=str(error))
    if result.outcome is Outcome.SUCCESS:
        for warning in result.warnings:
            _log.warning("%s", warning)
        return Message(messages.content(update=result.update_bytes or b""), reply_to=message)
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


def _run(message: Message, context: Context) -> RunResult:
    node = config.read(config.NodeConfig, context.node_config)
    limits = node.run_limits()
    plan = load_plan(messages.field(message, "plan", bytes), limits=limits)
    check_for_upload(plan)
    return run_plan(
        plan,
        checkpoint=messages.field(message, "checkpoint", bytes) or None,
        examples=node.sources(),
        threads=node.threads or None,
        isolate=node.isolate,
        limits=limits,
        # Once the server has given up on the message, the work is wasted.
        timeout=min(node.timeout or message.metadata.ttl, message.metadata.ttl),
        state_dir=node.state_dir or None,
        labels=RunLabels(
            population="flower",
            session=str(context.run_id),
            task=messages.field(message, "task", str),
            round=message.metadata.group_id,
        ),
    )
