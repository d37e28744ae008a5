"""Show the runs that this device has recorded.

examples:
  fl-client opstats
  fl-client opstats --state-dir state --json
"""

import argparse
from typing import Any

import attrs

from fl_client.cli import console, options
from fl_client.opstats.records import RunRecord, local_time
from fl_client.opstats.store import OpStatsStore
from fl_client.opstats.tables import SCHEMA_VERSION

_HEADINGS = ("started", "population", "task", "outcome", "examples", "seconds", "error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    store = OpStatsStore(arguments.state_dir)
    history = store.read()
    if arguments.json:
        runs = list(map(_as_json, history.runs))
        console.print_json({"version": SCHEMA_VERSION, "complete_since": history.complete_since, "runs": runs})
    elif history.runs:
        console.print_table([_HEADINGS, *map(_as_row, history.runs)])
    else:
        print(console.printable(f"No runs are recorded in {store.path}."))
    return 0


def _as_json(record: RunRecord) -> dict[str, Any]:
    fields = attrs.asdict(record)
    events = [{"kind": event.kind.name, "time": event.time} for event in record.events]
    network = attrs.asdict(record.network, filter=attrs.filters.exclude("endpoint", "phase"))
    return {**fields.pop("labels"), **fields, "events": events, "network": network}


def _as_row(record: RunRecord) -> tuple[object, ...]:
    times = [event.time for event in record.events] or [0.0]
    return (
        local_time(times[0]),
        record.labels.population or "-",
        record.labels.task or "-",
        record.outcome or "unfinished",
        sum(stats.example_count for stats in record.collections.values()),
        f"{times[-1] - times[0]:.2f}" if record.outcome else "-",
        record.error,
    )
