"""Reads a profile's file back, for `fl-client profile`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import reason
from fl_client.profiling.profile import TREE_KEY
from fl_client.profiling.tree import INCLUSIVE_TIME, OWN_METRICS


def summarize(path: Path) -> dict[str, Any]:
    """The tree as rows, the slowest child first, and the ops by their own time."""
    try:
        document = json.loads(path.read_bytes())
        roots = document[TREE_KEY] if isinstance(document, dict) else document
        rows = [row for root in roots for row in _rows(root, 0)]
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path}: {reason(error)}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        rows = []
    if not rows:
        raise InvalidArgumentError(f"{path} is not a profile, or is damaged. Give the file that a profiled run wrote.")
    ops: dict[str, dict[str, Any]] = {}
    for row in rows:
        if row["type"] == "op":
            total = ops.setdefault(row["name"], {"name": row["name"], "own_seconds": 0, "count": 0, "bytes": 0})
            for key in ("own_seconds", "count", "bytes"):
                total[key] += row[key]
    return {"tree": rows, "ops": sorted(ops.values(), key=lambda op: -op["own_seconds"])}


def _rows(node: dict[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    metrics = node["metrics"]
    yield {
        "depth": depth,
        "name": str(node["frame"]["name"]),
        "type": node["frame"]["type"],
        "seconds": float(metrics[INCLUSIVE_TIME]),
        "own_seconds": float(metrics["time"]),
        "count": int(metrics["count"]),
        "bytes": int(metrics["bytes"]),
        "metrics": {name: float(value) for name, value in metrics.items() if value and name not in OWN_METRICS},
    }
    for child in sorted(node["children"], key=lambda child: -child["metrics"][INCLUSIVE_TIME]):
        yield from _rows(child, depth + 1)
