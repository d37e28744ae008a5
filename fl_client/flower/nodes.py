"""The server's view of the nodes: which are there, what tags they have, and their replies as they come."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

import attrs
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tags import parse_tags
from fl_client.flower import messages
from fl_client.flower.activity import Traffic

_POLL_SECONDS = 0.25
_REPLIES_AT_A_TIME = 16
"""So that memory does not grow with the number of nodes."""
_log = logging.getLogger("flwr")


@attrs.define
class Nodes:
    grid: Grid
    tags: frozenset[str]
    timeout: float
    _matches: dict[int, bool] = attrs.Factory(dict)
    _traffic: Traffic = attrs.Factory(Traffic)

    def take_traffic(self) -> Traffic:
        """Since the last call."""
        taken, self._traffic = self._traffic, Traffic()
        return taken

    def available(self, at_least: int) -> list[int]:
        """Those with the tags. It waits for `at_least` of them, but no longer than the timeout."""
        deadline = time.monotonic() + self.timeout
        if len(nodes := self._matching()) < at_least:
            _log.info("Waiting for %d nodes; %d are there.", at_least, len(nodes))
        while len(nodes) < at_least and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            nodes = self._matching()
        return nodes

    def _matching(self) -> list[int]:
        connected = sorted(self.grid.get_node_ids())
        if not self.tags:
            return connected
        for node, reply in self.ask([node for node in connected if node not in self._matches], messages.TAGS):
            if reply is not None:  # one that was silent is asked again
                self._matches[node] = False
                with contextlib.suppress(InvalidArgumentError):
                    self._matches[node] = reply.has_content() and self.tags <= parse_tags(
                        messages.field(reply, "tags", str)
                    )
                if reply.has_error():
                    _log.warning("Node %d cannot tell its tags, and is left out. Its own log says why.", node)
        return [node for node in connected if self._matches.get(node)]

    def ask(
        self,
        nodes: Sequence[int],
        kind: str,
        content: RecordDict | None = None,
        group: str = "",
        with_plan: RecordDict | None = None,
    ) -> Iterator[tuple[int, Message | None]]:
        """Each node once: with its reply, or with None if that did not come in time.

        If `content` only names its plan, `with_plan` goes to each node that answers that it needs it.
        """

        def push(to: Sequence[int], record: RecordDict, ttl: float) -> dict[str, int]:
            sent = [Message(record, node, kind, ttl=ttl, group_id=group) for node in to]
            ids = list(self.grid.push_messages(sent)) if sent else []
            pushed = {id_: node for id_, node in zip(ids, to, strict=False) if id_}
            self._traffic.downloaded += len(pushed) * messages.size(record)
            return pushed

        waiting = push(nodes, content or RecordDict(), self.timeout)
        deadline, silent, have_plan = time.monotonic() + self.timeout, set(nodes), set()
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            ids = list(waiting)
            for start in range(0, len(ids), _REPLIES_AT_A_TIME):
                for reply in self.grid.pull_messages(ids[start : start + _REPLIES_AT_A_TIME]):
                    if (node := waiting.pop(reply.metadata.reply_to_message_id, None)) is None:
                        continue
                    self._traffic.uploaded += messages.size(reply.content) if reply.has_content() else 0
                    if with_plan is not None and node not in have_plan and messages.needs_the_plan(reply):
                        have_plan.add(node)
                        waiting |= push([node], with_plan, max(deadline - time.monotonic(), _POLL_SECONDS))
                    else:
                        silent.remove(node)
                        yield node, reply
        yield from ((node, None) for node in sorted(silent))
