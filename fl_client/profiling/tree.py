"""A call tree, and Hatchet's JSON form of it."""

import collections
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs

Kind: TypeAlias = Literal["scope", "frame", "state", "phase", "function", "op"]
INCLUSIVE_TIME = "time (inc)"
OWN_METRICS = ("time", INCLUSIVE_TIME, "count", "bytes")


class Label(NamedTuple):
    name: str
    kind: Kind


@attrs.define
class Tree:
    nanoseconds: int = 0
    """Including the children's."""
    metrics: dict[str, float] = attrs.Factory(lambda: collections.defaultdict(int))
    children: dict[Label, "Tree"] = attrs.Factory(lambda: collections.defaultdict(Tree))

    def at(self, path: tuple[Label, ...]) -> "Tree":
        for label in path:
            self = self.children[label]
        return self

    def as_hatchet(self) -> list[dict[str, Any]]:
        return [self._node(Label("all", "scope"), dict.fromkeys([*OWN_METRICS, *sorted(self._metric_names())], 0))]

    def _metric_names(self) -> set[str]:
        return set(self.metrics).union(*(child._metric_names() for child in self.children.values()))

    def _node(self, label: Label, zeros: dict[str, int]) -> dict[str, Any]:
        """Hatchet wants every metric in every node. A node that only groups others has their time."""
        children = [child._node(name, zeros) for name, child in self.children.items()]
        below = sum(child["metrics"][INCLUSIVE_TIME] for child in children)
        total = max(self.nanoseconds / 1e9, below)
        return {
            "frame": {"name": label.name, "type": label.kind},
            "metrics": {**zeros, **self.metrics, "time": total - below, INCLUSIVE_TIME: total},
            "children": children,
        }
