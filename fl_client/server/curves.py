"""A run's metrics, round by round: in words, in charts and as cells of a table."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from fl_client.plan.update_names import METRICS_PREFIX
from fl_client.reports import charts, words
from fl_client.reports.pages import Summary
from fl_client.server.results import RoundResult

_MOST_IN_A_SENTENCE = 2


@attrs.frozen
class Metric:
    name: str
    on_devices: dict[int, float] = attrs.Factory(dict)
    """By round, as the devices reported it with their updates."""
    evaluated: dict[int, float] = attrs.Factory(dict)

    @property
    def is_accuracy(self) -> bool:
        return self.name.endswith("accuracy")

    def write(self, value: float) -> str:
        return words.percent(value) if self.is_accuracy and 0 <= value <= 1 else words.number(value)

    def chart(self) -> str:
        series = [
            charts.Series("On the round's devices", "first", self.on_devices),
            charts.Series("Evaluation", "second", self.evaluated),
        ]
        title, present = self.name[:1].upper() + self.name[1:], [each for each in series if each.by_round]
        return charts.lines(title, present, write=self.write if self.is_accuracy else words.short_number)


def metrics_of(rounds: Sequence[RoundResult]) -> list[Metric]:
    """Those that are single numbers, with accuracy and loss first."""
    values: dict[str, tuple[dict[int, float], dict[int, float]]] = collections.defaultdict(lambda: ({}, {}))
    for result in rounds:
        for source, group in enumerate((result.metrics, _scores(result.evaluation))):
            for name, value in group.items():
                if isinstance(value, int | float):
                    values[name][source][result.round] = value
    short = {name: re.sub(r".*/(?=\D)", "", name).replace("_", " ") for name in values}
    uses = collections.Counter(short.values())
    found = [Metric(short[name] if uses[short[name]] == 1 else name, *pair) for name, pair in values.items()]
    return sorted(found, key=lambda each: (not each.is_accuracy, not each.name.endswith("loss")))


def _scores(evaluation: Mapping[str, Any]) -> Mapping[str, Any]:
    """A client plan from build-plan also gives the totals that its metrics are made of."""
    return {name: value for name, value in evaluation.items() if name.startswith(METRICS_PREFIX)} or evaluation


def summary(metrics: Sequence[Metric], last_round: int) -> Summary:
    """An evaluation says more about the model than the devices' own figures, so it comes first."""
    facts: list[str] = []
    for source, curves in (
        ("the evaluation gives", [(each, each.evaluated) for each in metrics if each.evaluated]),
        ("the devices report", [(each, each.on_devices) for each in metrics if each.on_devices]),
    ):
        scores = [(each, values) for each, values in curves if isinstance(values[max(values)], float)] or curves
        if phrases := [_progress(each, values, last_round) for each, values in scores[:_MOST_IN_A_SENTENCE]]:
            start = source.capitalize() if facts else f"After {words.count(last_round, 'round')}, {source}"
            facts.append(f"{start} {words.listed(phrases)}.")
    warnings = []
    for each in metrics:
        if bad := {x for x, y in (*each.on_devices.items(), *each.evaluated.items()) if not math.isfinite(y)}:
            warnings.append(f"The metric {each.name} was not a finite number in {words.rounds(sorted(bad))}.")
    if warnings:
        warnings[-1] += " If training has diverged, lower the learning rate."
    return Summary(facts, warnings)


def _progress(metric: Metric, values: dict[int, float], last_round: int) -> str:
    first, last = min(values), max(values)
    start, end = metric.write(values[first]), metric.write(values[last])
    text = f"{metric.name} {end}" if math.isfinite(values[last]) else f"no finite {metric.name}"
    if last != last_round:
        text += f" in round {last}"
    if first == last:
        return text
    if start == end:
        return f"{text} (as in round {first})"
    if not (math.isfinite(values[first]) and math.isfinite(values[last])):
        return f"{text} ({start} in round {first})"
    return f"{text} ({'up' if values[last] > values[first] else 'down'} from {start} in round {first})"
