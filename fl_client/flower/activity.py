"""What the server has seen of its nodes, and the traffic of each round. Only the report reads it."""

import json
import logging
import time
from pathlib import Path

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.publishing import publish_file
from fl_client.reports import charts, devices, pages, words
from fl_client.reports.pages import Summary
from fl_client.server.rounds import DROPPED, Report

FORMAT_VERSION = 1
FILE_NAME = "nodes.json"
_log = logging.getLogger("flwr")


@attrs.define
class Traffic:
    """The bytes of our own fields, from the nodes' side. One node's are not kept, since they say how much it has."""

    downloaded: int = 0
    uploaded: int = 0


@attrs.define
class Activity:
    nodes: dict[int, devices.Device] = attrs.Factory(dict)
    rounds: dict[int, Traffic] = attrs.Factory(dict)

    @classmethod
    def resume(cls, folder: Path) -> "Activity":
        path = folder / FILE_NAME
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > FORMAT_VERSION:
                raise InvalidArgumentError(f"{path} is from a newer fl-client. Upgrade to resume the run.")
            activity = cls(
                {int(node): devices.Device(**fields) for node, fields in stored["nodes"].items()},
                {int(number): Traffic(**fields) for number, fields in stored["rounds"].items()},
            )
            activity.sections(0)  # a value of the wrong type must not end the run later
        except FileNotFoundError:  # earlier releases kept none
            return cls()
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            _log.warning("%s cannot be read. The report counts nodes and traffic from now on.", path)
            return cls()
        return activity

    def save(self, folder: Path) -> None:
        publish_file(folder / FILE_NAME, json.dumps({"version": FORMAT_VERSION, **attrs.asdict(self)}).encode())

    def add_run(self, node: int, report: Report) -> None:
        device = self.nodes.setdefault(node, devices.Device(f"node {node}"))
        device.add_run(report.outcome, report.message)
        if report.outcome != DROPPED:
            device.last_seen = time.time()

    def summary(self, last_round: int) -> Summary:
        return devices.summary(self.nodes.values(), "node") + Summary(self._totals(last_round))

    def sections(self, last_round: int) -> dict[str, str]:
        if not self.rounds:
            return {}
        series = [
            charts.Series("Downloaded", "first", {number: x.downloaded for number, x in self.rounds.items()}),
            charts.Series("Uploaded", "second", {number: x.uploaded for number, x in self.rounds.items()}),
        ]
        order = "By Flower's ids. Those whose last run went wrong come first. Evaluations on nodes count as runs here."
        counted = "That is plans, models and updates, without what Flower adds to carry them."
        return {
            "Nodes": pages.note(order) + devices.table(self.nodes.values(), "node"),
            "Traffic": pages.paragraph(" ".join([*self._totals(last_round), counted]))
            + charts.side_by_side([charts.columns("Traffic in each round", series, words.size)]),
        }

    def _totals(self, last_round: int) -> list[str]:
        if not self.rounds:
            return []
        down, up = sum(x.downloaded for x in self.rounds.values()), sum(x.uploaded for x in self.rounds.values())
        part = (
            f" in the {len(self.rounds):,} of {last_round:,} rounds on record" if len(self.rounds) < last_round else ""
        )
        return [f"The nodes downloaded {words.size(down)} and uploaded {words.size(up)}{part}."]
