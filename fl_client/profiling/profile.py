"""One profile's data, and its file."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs

from fl_client.common import forking
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import reason, write_atomically
from fl_client.profiling.tree import Label, Tree

Format: TypeAlias = Literal["hatchet", "chrome"]
Context: TypeAlias = Literal["scopes", "python"]

TREE_KEY = "flClientTree"
"""A Chrome trace carries the tree too, which stays complete when the events run out."""
MAX_EVENTS = 1_000_000


@attrs.define(eq=False)
class Profile:
    path: Path
    format: Format
    context: Context
    _tree: Tree = attrs.Factory(Tree)
    _events: list[tuple[Label, int, int, int, Mapping[str, Any]]] = attrs.Factory(list)
    _lock: forking.Lock = attrs.Factory(forking.Lock)

    def add(self, path: tuple[Label, ...], started: int | None, nanoseconds: int, metrics: Mapping[str, Any]) -> None:
        with self._lock:
            node = self._tree.at(path)
            node.nanoseconds += nanoseconds
            for name, value in metrics.items():
                node.metrics[name] += value
            if self.format == "chrome" and started is not None:
                self._add_event(path, started, nanoseconds, metrics)

    def add_ops(
        self, path: tuple[Label, ...], ops: Sequence[tuple[Label, int, int]], started: int, times: Sequence[int]
    ) -> None:
        """Like `add` for each, but quickly: many take less time than it does to record them."""
        with self._lock:
            children = self._tree.at(path).children
            for (label, count, size), nanoseconds in zip(ops, times, strict=True):
                node = children[label]
                node.nanoseconds += nanoseconds
                node.metrics["count"] += count
                node.metrics["bytes"] += size
                if self.format == "chrome":
                    self._add_event((*path, label), started, nanoseconds, {"count": count, "bytes": size})
                    started += nanoseconds

    def _add_event(self, path: tuple[Label, ...], started: int, nanoseconds: int, metrics: Mapping[str, Any]) -> None:
        if len(self._events) < MAX_EVENTS:
            within = {"within": path[-2].name} if len(path) > 1 else {}
            self._events.append((path[-1], threading.get_native_id(), started, nanoseconds, {**metrics, **within}))

    def write(self) -> None:
        with self._lock:
            document: Any = self._tree.as_hatchet()
            if self.format == "chrome":
                document = {"traceEvents": [_event(*event) for event in self._events], TREE_KEY: document}
        try:
            write_atomically(self.path, json.dumps(document).encode())
        except OSError as error:
            raise InvalidArgumentError(f"Cannot write the profile {self.path}: {reason(error)}.") from error


def _event(label: Label, thread: int, started: int, nanoseconds: int, details: Mapping[str, Any]) -> dict[str, Any]:
    timing = {"ph": "X", "ts": started / 1e3, "dur": nanoseconds / 1e3}
    return {"name": label.name, "cat": label.kind, "pid": os.getpid(), "tid": thread, **timing, "args": details}
