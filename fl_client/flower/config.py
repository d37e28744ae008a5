"""Reads Flower's node and run configurations, in which a mistyped key would otherwise go unnoticed."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs

from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits, parse_limits
from fl_client.common.tags import parse_tags
from fl_client.server.coordinator import RoundPolicy
from fl_client.server.evaluation import Evaluation
from fl_client.server.privacy import DEFAULT_DELTA
from fl_client.stores.locations import by_uri, named_source

_Config = TypeVar("_Config")
_KINDS = {str: "a text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


@attrs.frozen(kw_only=True)
class NodeConfig:
    examples: str = ""
    tags: str = ""
    state_dir: str = ""
    threads: int = 0
    isolate: bool = False
    timeout: float = 0.0
    limits: str = ""
    policy: str = ""

    def __attrs_post_init__(self) -> None:
        parse_tags(self.tags)

    def sources(self) -> dict[str | None, list[str]]:
        """One `[URI=]SOURCE` a line."""
        if not self.examples.strip():
            raise InvalidArgumentError("""The node has no examples. Start it with --node-config 'examples="FILE"'.""")
        return by_uri([named_source(line.strip()) for line in self.examples.splitlines() if line.strip()])

    def run_limits(self) -> Limits:
        return Limits(**dict(parse_limits(self.limits)))


@attrs.frozen(kw_only=True)
class RunConfig:
    plan: str = ""
    state: str = ""
    output: str = ""
    rounds: int = 10
    clients_per_round: int = 0
    min_results: int = 1
    min_nodes: int = attrs.field(default=1, validator=validators.count)
    tags: str = ""
    round_timeout: float = attrs.field(default=600.0, validator=validators.positive)
    seed: int = 0
    eval_plan: str = ""
    eval_examples: str = ""
    eval_every: int = 1
    delta: float = DEFAULT_DELTA
    max_epsilon: float = 0.0
    max_participations: int = 0
    min_separation: int = 0

    def __attrs_post_init__(self) -> None:
        if not (self.plan and self.output):
            raise InvalidArgumentError("""Name a plan and a folder: --run-config 'plan="FILE" output="DIR"'.""")
        parse_tags(self.tags)
        self.policy()

    def policy(self) -> RoundPolicy:
        return RoundPolicy(
            rounds=self.rounds,
            clients_per_round=self.clients_per_round or None,
            min_results=self.min_results,
            seed=abs(self.seed),
            eval_every=self.eval_every,
            delta=self.delta,
            max_epsilon=self.max_epsilon or None,
            max_participations=self.max_participations or None,
            min_separation=self.min_separation,
        )

    def evaluation(self) -> Evaluation | None:
        examples = by_uri([named_source(self.eval_examples)]) if self.eval_examples else None
        return Evaluation.if_given(Path(self.eval_plan).expanduser() if self.eval_plan else None, examples)


def read(kind: type[_Config], given: Mapping[str, Any]) -> _Config:
    """Keys that look like none of ours are left alone: Flower and other apps have their own."""
    fields, values = {field.name.replace("_", "-"): field for field in attrs.fields(kind)}, {}  # type: ignore[arg-type]
    for key, value in given.items():
        if field := fields.get(key.lower().replace("_", "-")):
            if not (type(value) is field.type or (type(value), field.type) == (int, float)):
                raise InvalidArgumentError(f"In Flower's configuration, {key} must be {_KINDS[field.type]}.")
            values[field.name] = value
        elif close := difflib.get_close_matches(key, fields, cutoff=0.85):
            raise InvalidArgumentError(f"Flower's configuration has the key {key!r}. Did you mean {close[0]!r}?")
    return kind(**values)
