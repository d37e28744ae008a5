"""What a report says of a fleet's database: how the devices did, where the time went, and the traffic."""

import collections
import contextlib
import re
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs
import numpy as np

from fl_client.fleet.analysis import STRAGGLER_FACTOR
from fl_client.reports import devices, outcomes, pages, tables, words
from fl_client.reports.pages import Summary
from fl_client.reports.tables import Amount

_ROUND_IN_NAME = re.compile(r"@(\d+)\.[0-9a-f]{6}$")
"""Our server offers each round under a task name of its own."""
_NOTICEABLE_SECONDS = 0.1
_PHASES = {
    "eligibility checkin": "Asking which tasks there are",
    "eligibility computation": "Deciding which tasks it may do",
    "multiple assignment": "Asking for several tasks",
    "checkin": "Asking for a task",
    "computation": "Computing",
    "result upload": "Uploading the result",
    "failure upload": "Reporting a failure",
}


@attrs.frozen
class _Run:
    device: devices.Device
    device_id: str
    task: str
    round: str
    started: float | None
    outcome: str
    cause: str


@attrs.frozen
class FleetReport:
    overall: Summary
    """A simulation's rounds say this already."""
    findings: Summary
    sections: Mapping[str, str]


def read(path: Path) -> FleetReport:
    with contextlib.closing(sqlite3.connect(path)) as database:
        fleet = {key: devices.Device(name) for key, name in database.execute("SELECT id, name FROM devices")}
        runs = _runs(database, fleet)
        present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        time = _time(database, runs) if "phase_times" in present else ""
        totals, traffic = _traffic(database) if "traffic_matrix" in present else (Summary(), "")
    work = [run for run in runs.values() if run.outcome not in outcomes.IDLE]
    order = pages.note("Those whose last run went wrong come first. A device was last seen when it last began a run.")
    sections = {
        "Devices": order + devices.table(fleet.values()),
        "Problems": _problems(work),
        "Tasks": _tasks(work),
        "Time": time,
        "Traffic": traffic,
    }
    return FleetReport(_overall(work, len(runs) - len(work), fleet), devices.summary(fleet.values()) + totals, sections)


def _runs(database: sqlite3.Connection, fleet: Mapping[str, devices.Device]) -> dict[tuple[str, int], _Run]:
    """Also adds each to its device, in the order of the store: times are only as good as the device's clock."""
    runs = {}
    for key, run, population, task, round_, started, outcome, cause in database.execute(
        """SELECT device, run, population, ifnull(task, ''), ifnull(round, ''), started, ifnull(outcome, ?),
        ifnull(cause, '') FROM runs ORDER BY device, run""",
        [outcomes.NO_END],
    ):
        served = _ROUND_IN_NAME.search(task)
        name = _ROUND_IN_NAME.sub("", task) or "No task"
        name += f" in {population}" if population else ""
        runs[key, run] = _Run(fleet[key], key, name, served[1] if served else round_, started, outcome, cause)
        fleet[key].add_run(outcome, cause)
        fleet[key].last_seen = fleet[key].last_seen if started is None else started
    return runs


def _overall(work: list[_Run], idle: int, fleet: Mapping[str, devices.Device]) -> Summary:
    counts, busy = collections.Counter(run.outcome for run in work), sum(each.runs > 0 for each in fleet.values())
    facts = [outcomes.sentence(counts, f" on {words.count(busy, 'device')}") if work else "No device has run a task."]
    if times := [run.started for run in work if run.started is not None]:
        first, last = words.date(min(times)), words.date(max(times))
        facts.append(f"The records are from {first}{'' if first == last else f' to {last}'}.")
    if idle:
        facts.append(f"{words.count(idle, 'check-in')} found no task to do, which is normal and counts as no run.")
    if work and (unused := [each.name for each in fleet.values() if not each.runs]):
        facts.append(f"{words.count(len(unused), 'device')} never ran a task: {words.listed(unused)}.")
    return Summary(facts)


def _latest(runs: Iterable[_Run]) -> str:
    return words.date(max((run.started for run in runs if run.started is not None), default=None))


def _problems(work: list[_Run]) -> str:
    """Failures first, and then the most frequent."""
    alike = collections.defaultdict(list)
    for run in work:
        if outcomes.kind(run.outcome) != "succeeded":
            alike[run.outcome, run.cause].append(run)
    rows = []
    for outcome, cause in sorted(alike, key=lambda key: (outcomes.kind(key[0]) != "failed", -len(alike[key]))):
        runs = alike[outcome, cause]
        counts = collections.Counter((run.device_id, run.device.name) for run in runs)
        names = words.listed([name for (_, name), _ in counts.most_common()])
        rows.append((outcomes.meaning(outcome), len(runs), names, _latest(runs), cause))
    return tables.table("", ["What happened", "Runs", "Devices", "Last time", "Cause"], rows)


def _tasks(work: list[_Run]) -> str:
    by_task = collections.defaultdict(list)
    for run in work:
        by_task[run.task].append(run)
    rows = []
    for task, runs in sorted(by_task.items(), key=lambda item: -len(item[1])):
        kinds = collections.Counter(outcomes.kind(run.outcome) for run in runs)
        rounds, members = {run.round for run in runs if run.round}, {run.device_id for run in runs}
        rows.append((task, len(rounds) or None, len(members), *(kinds[x] for x in outcomes.KINDS), _latest(runs)))
    return tables.table("", ["Task", "Rounds", "Devices", *outcomes.KINDS.values(), "Last run"], rows)


def _time(database: sqlite3.Connection, runs: Mapping[tuple[str, int], _Run]) -> str:
    timed = collections.defaultdict(list)
    for device, number, phase, seconds in database.execute(
        "SELECT device, run, phase, seconds FROM phases WHERE seconds >= 0"
    ):
        run = runs[device, number]
        timed[run.task, _PHASES.get(phase, phase)].append((seconds, run))
    rows, slow = [], []
    for (task, step), times in sorted(timed.items(), key=lambda item: -sum(seconds for seconds, _ in item[1])):
        median, *others = np.percentile([seconds for seconds, _ in times], [50, 90, 99, 100]).tolist()
        rows.append((step, task, len(times), *(Amount(words.duration(x)) for x in (median, *others))))
        least = max(STRAGGLER_FACTOR * median, median + _NOTICEABLE_SECONDS)
        slow += [(seconds, median, step, run) for seconds, run in times if seconds > least]
    slow.sort(key=lambda each: each[1] - each[0])
    stragglers = [
        (run.device.name, step, run.task, words.date(run.started), *(Amount(words.duration(x)) for x in times))
        for *times, step, run in slow
    ]
    return tables.table(
        "", ["Step", "Task", "Runs", "Median", "90% within", "99% within", "Slowest"], rows
    ) + tables.table(
        f"Steps that took over {STRAGGLER_FACTOR} times their median",
        ["Device", "Step", "Task", "When", "Took", "Median"],
        stragglers,
    )


def _traffic(database: sqlite3.Connection) -> tuple[Summary, str]:
    def table(title: str, heading: str, column: str, group: str) -> str:
        found = database.execute(
            f"""SELECT {column}, total(bytes_downloaded) AS down, total(bytes_uploaded) AS up,
            total(bytes_per_second * seconds) / sum(seconds) FROM traffic_matrix GROUP BY {group} ORDER BY -down - up"""
        )
        rows = [
            (name, Amount(words.size(down)), Amount(words.size(up)), Amount(f"{words.size(rate)}/s") if rate else None)
            for name, down, up, rate in found
        ]
        return tables.table(title, [heading, "Downloaded", "Uploaded", "Speed"], rows)

    down, up = database.execute("SELECT total(bytes_downloaded), total(bytes_uploaded) FROM traffic_matrix").fetchone()
    if not down + up:
        return Summary(), pages.paragraph("The devices recorded no traffic.")
    return (
        Summary([f"The devices downloaded {words.size(down)} and uploaded {words.size(up)}."]),
        table("With each server", "Server", "endpoint", "endpoint")
        + table("Of each device, busiest first", "Device", "name", "device"),
    )
