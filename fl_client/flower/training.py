"""The ServerApp: it drives a server plan's rounds over Flower's nodes. It needs the tensorflow extra."""

import logging
import random
from pathlib import Path

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tags import parse_tags
from fl_client.flower import config, messages
from fl_client.flower.nodes import Nodes
from fl_client.server import load_server_plan, open_phase
from fl_client.server.journal import open_journal
from fl_client.server.rounds import DROPPED, OpenRound, brief
from fl_client.server.server_plan import read_state, state_beside

server_app = ServerApp()
_log = logging.getLogger("flwr")


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        _train(grid, config.read(config.RunConfig, context.run_config))
    except FlClientError as error:
        raise error.with_traceback(None) from None  # Flower prints it, and marks the run as failed


def _train(grid: Grid, run: config.RunConfig) -> None:
    path, output = Path(run.plan).expanduser(), Path(run.output).expanduser()
    plan, state = load_server_plan(path), read_state(Path(run.state).expanduser() if run.state else state_beside(path))
    nodes = Nodes(grid, parse_tags(run.tags), run.round_timeout)
    with open_phase(plan) as server, open_journal(output, plan, state, {"clients": "Flower's nodes"}) as journal:
        done, least = len(journal.rounds), max(run.min_nodes, run.min_results)
        if done < run.rounds and (found := len(nodes.available(least))) < least:
            raise InvalidArgumentError(
                f"Only {found} of {least} nodes{f' with the tags {run.tags}' * bool(run.tags)} came within "
                f"{run.round_timeout:g} s. Start more, or lower min-nodes."
            )
        for number in range(done + 1, run.rounds + 1):
            present = nodes.available(run.min_results)
            count = min(run.clients_per_round or len(present), len(present))
            chosen = random.Random(f"{run.seed} {number}").sample(present, count)
            going = OpenRound(server, number, journal.state)
            order = messages.content(
                plan=plan.client_bytes, checkpoint=going.checkpoint, task=path.resolve().parent.name
            )
            for node, reply in nodes.ask(chosen, messages.RUN, order, group=str(number)):
                outcome, why = going.receive(*_opened(reply))
                if outcome != "SUCCESS":
                    _log.warning("Node %d: %s. %s", node, outcome, why)
            result, new_state, _ = going.finish(run.min_results, "")
            journal.commit(result, new_state)
            _log.info("round %d: %s. %s", number, brief(result), result.message)
        journal.publish_checkpoint(server)


def _opened(reply: Message | None) -> tuple[str, str, bytes | None]:
    if reply is None:
        return DROPPED, "It did not reply within round-timeout.", None
    if reply.has_error():
        return messages.outcome_in(reply.error), "The node's own log says why.", None
    try:
        return "SUCCESS", "", messages.field(reply, "update", bytes)
    except InvalidArgumentError as error:
        return "BAD_UPDATE", str(error), None
