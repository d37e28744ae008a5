"""The sections of an HTML report that come from the rounds: learning curves and outcomes."""

from collections.abc import Sequence

from fl_client.reports import charts
from fl_client.server.results import RoundResult


def sections(rounds: Sequence[RoundResult]) -> dict[str, str]:
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for result in rounds:
        for series, metrics in (("training", result.metrics), ("evaluation", result.evaluation)):
            for name, value in metrics.items():
                if isinstance(value, int | float):
                    curves.setdefault(name, {}).setdefault(series, []).append((result.round, value))
    names = dict.fromkeys(name for result in rounds for name in result.outcomes)
    outcomes = {name: [(result.round, result.outcomes.get(name, 0)) for result in rounds] for name in names}
    skipped = [(result.round, result.message) for result in rounds if result.message]
    return {
        "Learning curves": "".join(charts.lines(name, "round", series) for name, series in curves.items()),
        "Rounds": charts.lines("clients by outcome", "round", outcomes) + charts.table(["round", "note"], skipped),
    }
