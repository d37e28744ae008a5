"""Show the runs that this device has recorded, and what each sent.

examples:
  fl-client opstats
  fl-client opstats --state-dir state --json
"""

import argparse
from typing import Any

import attrs

from fl_client.cli import console, options
from fl_client.common.wording import as_flags
from fl_client.opstats.records import RunRecord, local_time
from fl_client.opstats.store import OpStatsStore
from fl_client.opstats.tables import SCHEMA_VERSION

_HEADINGS = ("started", "population", "task", "outcome", "examples", "seconds", "sent", "error")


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
        _what_was_sent(record),
        as_flags(record.error),
    )


def _what_was_sent(record: RunRecord) -> str:
    if (sent := record.sent) is None:  # an earlier release recorded only the traffic
        uploaded = sum(each.bytes_uploaded for each in record.transfers if each.phase == "result upload")
        return f"{uploaded:,} bytes in the clear" if uploaded else "-"
    parts = []
    if sent.masked_values:
        parts.append(f"{sent.masked_values:,} masked values")
    if sent.clear_bytes:
        parts.append(f"{sent.clear_bytes:,} bytes {'of raw rows ' if sent.has_raw_rows else ''}in the clear")
    return f"{' and '.join(parts)}, by plan {sent.plan_sha256[:12]}"
