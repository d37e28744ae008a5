"""Which devices are failing, and when each was last seen."""

import collections
import time
from collections.abc import Collection

import attrs

from fl_client.reports import outcomes, tables, words
from fl_client.reports.pages import Summary

_SILENT_DAYS = 2
"""A device that works only while it charges at night is away for most of each day."""
_CONNECTION_FAULTS = ("NETWORK_ERROR", "SERVER_ERROR")


@attrs.define
class Device:
    name: str
    runs: int = 0
    succeeded: int = 0
    failed: int = 0
    outcome: str | None = None
    """Of its last run."""
    cause: str = ""
    last_seen: float | None = None

    def add_run(self, outcome: str, cause: str) -> None:
        """Oldest first. A check-in that found no task is no run, but shows that the server can be reached again."""
        if outcome not in outcomes.IDLE:
            self.runs += 1
            self.succeeded += outcomes.kind(outcome) == "succeeded"
            self.failed += outcomes.kind(outcome) == "failed"
            self.outcome, self.cause = outcome, cause
        elif self.outcome is None or (outcome == "REJECTED" and self.outcome in _CONNECTION_FAULTS):
            self.outcome, self.cause = outcome, ""

    @property
    def state(self) -> outcomes.Kind | None:
        return None if self.outcome is None or self.outcome in outcomes.IDLE else outcomes.kind(self.outcome)

    @property
    def last_run(self) -> str:
        return "" if self.outcome is None else outcomes.meaning(self.outcome)


def summary(devices: Collection[Device], noun: str = "device") -> Summary:
    ranked, facts, warnings = _worst_first(devices), [], []
    if failing := [each for each in ranked if each.state == "failed"]:
        warnings.append(_about_last_runs(failing, noun, "failed"))
    if unfinished := [each for each in ranked if each.state == "unfinished"]:
        facts.append(_about_last_runs(unfinished, noun, "did not finish"))
    if earlier := [f"{x.name} ({x.failed:,} of {x.runs:,} runs)" for x in ranked if x.failed and x.state != "failed"]:
        facts.append(f"{words.count(len(earlier), noun)} failed earlier: {words.listed(earlier)}.")
    now = time.time()  # a device whose clock is ahead must not make all others look silent
    seen = sorted((x.last_seen, x.name) for x in devices if x.last_seen is not None and x.last_seen <= now)
    if silent := [(when, name) for when, name in seen if when < seen[-1][0] - _SILENT_DAYS * 86400]:
        warnings.append(
            f"{words.count(len(silent), noun)} went silent over {_SILENT_DAYS} days before the newest run: "
            f"{words.listed([name for _, name in silent])}. {silent[0][1]} was last seen on {words.date(silent[0][0])}."
        )
    return Summary(facts, warnings)


def _about_last_runs(devices: list[Device], noun: str, verb: str) -> str:
    alike = collections.defaultdict(list)
    for each in devices:
        alike[each.last_run].append(each.name)
    named = "; ".join(f"{words.listed(names)} ({how[:1].lower()}{how[1:]})" for how, names in alike.items())
    return f"{words.count(len(devices), noun)} {verb} {'its' if len(devices) == 1 else 'their'} last run: {named}."


def table(devices: Collection[Device], noun: str = "device") -> str:
    rows = [
        (each.name, words.date(each.last_seen), each.runs, each.succeeded, each.failed, each.last_run, each.cause)
        for each in _worst_first(devices)
    ]
    return tables.table("", [noun.capitalize(), "Last seen", "Runs", "Succeeded", "Failed", "Last run", "Cause"], rows)


def _worst_first(devices: Collection[Device]) -> list[Device]:
    """Among equals, the one that has been away longest."""
    return sorted(
        devices, key=lambda x: (x.state != "failed", x.state != "unfinished", -x.failed, x.last_seen or 0, x.name)
    )
