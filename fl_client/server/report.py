"""The sections of an HTML report that come from the rounds: learning curves, outcomes and privacy."""

from collections.abc import Sequence
from html import escape

from fl_client.reports import answers, charts
from fl_client.server.grouped.intrinsics import Query
from fl_client.server.results import RoundResult, brief, rounded_up


def sections(rounds: Sequence[RoundResult], query: Query | None = None) -> dict[str, str]:
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for result in rounds:
        for series, metrics in (("training", result.metrics), ("evaluation", result.evaluation)):
            for name, value in metrics.items():
                if isinstance(value, int | float):
                    curves.setdefault(name, {}).setdefault(series, []).append((result.round, value))
    names = dict.fromkeys(name for result in rounds for name in result.outcomes)
    outcomes = {name: [(result.round, result.outcomes.get(name, 0)) for result in rounds] for name in names}
    skipped = [(result.round, result.message) for result in rounds if result.message]
    if query:
        found = {"Answer": _answer(rounds, query)}
    else:
        found = {"Learning curves": "".join(charts.lines(name, "round", series) for name, series in curves.items())}
    found["Rounds"] = charts.lines("clients by outcome", "round", outcomes) + charts.table(["round", "note"], skipped)
    if epsilons := [(result.round, result.epsilon) for result in rounds if result.epsilon is not None]:
        found["Privacy"] = _privacy(rounds[-1], epsilons[-1][1], query) + charts.lines(
            "epsilon", "round", {"spent": epsilons}
        )
    return found


def _answer(rounds: Sequence[RoundResult], query: Query) -> str:
    last = next((each for each in reversed(rounds) if each.answer is not None), None)
    if last is None or last.answer is None:
        return ""
    text = f"Round {last.round}: {brief(last)}. results.csv has every group of every round. {query.caveats}"
    return f"<p>{escape(text)}</p>{answers.as_html(last.answer, query.keys, query.errors)}"


def _privacy(last: RoundResult, epsilon: float, query: Query | None) -> str:
    """What epsilon promises, and what it does not."""
    claim = (
        f"After round {last.round}, epsilon is {rounded_up(epsilon)} at delta {last.delta:g}. That bounds what this "
        f"run's {'answers' if query else 'models'}, all together, reveal of one device's whole data. "
        "It takes no credit for sampling."
    )
    exact_metrics = "The metrics of training, which are exact. build-plan --withhold-metrics withholds them."
    scores = (
        "An evaluation's scores, which are exact. Evaluating on devices is outside the limits on participation too."
    )
    uncovered = [
        *([] if query or last.metrics_withheld else [exact_metrics]),
        *([] if query else [scores]),
        "Who took part, how many did, and how each one's turn ended.",
        "What the server sees before it adds the noise: each update or, with secure aggregation, each cohort's sum.",
        "Any other use of the same data, such as the run that made this one's first state.",
    ]
    withheld = " The plan withholds the metrics of training." if last.metrics_withheld else ""
    items = "".join(f"<li>{escape(item)}</li>" for item in uncovered)
    return f"<p>{escape(claim + withheld)}</p><p>Epsilon does not cover:</p><ul>{items}</ul>"
