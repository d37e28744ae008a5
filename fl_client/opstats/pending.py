"""Runs that ended while the store was locked. Each waits in a file of its own for the store's next write."""

import contextlib
import json
import os
import time
import zlib
from pathlib import Path

import attrs

from fl_client.common.files import write_atomically
from fl_client.opstats.records import CollectionStats, Event, EventKind, RunLabels, RunRecord, Sent, Transfer

MOST_RUNS = 100
_PATTERN = "opstats-pending-v1-*.json"


def paths(state_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(state_dir.glob(_PATTERN))


def write(state_dir: Path, record: RunRecord) -> None:
    events = [(event.kind.value, event.time) for event in record.events]
    content = json.dumps(attrs.asdict(record) | {"events": events}).encode()
    name = _PATTERN.replace("*", f"{time.time_ns()}-{os.urandom(4).hex()}-{zlib.crc32(content):08x}")
    write_atomically(state_dir / name, content)


def read(path: Path) -> RunRecord | None:
    """None if the file is gone, or does not match the checksum in its name."""
    with contextlib.suppress(FileNotFoundError):
        content = path.read_bytes()
        if path.stem.endswith(f"{zlib.crc32(content):08x}"):
            fields = json.loads(content)
            return RunRecord(
                labels=RunLabels(**fields.pop("labels")),
                events=tuple(Event(EventKind(kind), when) for kind, when in fields.pop("events")),
                collections={uri: CollectionStats(**stats) for uri, stats in fields.pop("collections").items()},
                transfers=tuple(Transfer(**transfer) for transfer in fields.pop("transfers")),
                sent=Sent(**sent) if (sent := fields.pop("sent", None)) else None,
                **fields,
            )
    return None
