"""What a report says of the rounds, whoever carried them: the result, the outcomes and privacy."""

import collections
from collections.abc import Sequence

from fl_client.reports import answers, charts, outcomes, pages, tables, words
from fl_client.reports.pages import Summary
from fl_client.server import curves
from fl_client.server.grouped.intrinsics import Query
from fl_client.server.results import RoundResult, rounded_up
from fl_client.server.rounds import SUCCESS

_MOST_METRIC_COLUMNS = 2
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1), ("milliseconds", 0.001))


def sections(
    rounds: Sequence[RoundResult],
    query: Query | None = None,
    *,
    is_secure: bool = False,
    more: Summary | None = None,
    rest_at: str = "",
) -> dict[str, str]:
    """`more` is added to the summary. `rest_at` is for a page that refreshes itself, as in `tables.table`."""
    metrics = curves.metrics_of(rounds)
    return {
        pages.SUMMARY: (_summary(rounds, metrics, query, is_secure) + (more or Summary())).as_html(),
        "Answer": _answer(rounds, query, rest_at) if query else "",
        "Metrics": charts.side_by_side(each.chart() for each in metrics),
        "Rounds": _rounds(rounds, metrics, query, rest_at) if rounds else "",
        "Privacy": _privacy(rounds, query),
    }


def total_outcomes(rounds: Sequence[RoundResult]) -> collections.Counter[str]:
    total: collections.Counter[str] = collections.Counter()
    for result in rounds:
        total.update(result.outcomes)
    return total


def _summary(
    rounds: Sequence[RoundResult], metrics: Sequence[curves.Metric], query: Query | None, is_secure: bool
) -> Summary:
    if not rounds:
        return Summary(["No round has finished."])
    last, counts, lost = rounds[-1], total_outcomes(rounds), [each.round for each in rounds if not each.applied]
    found, warnings = curves.summary(metrics, last.round), []
    facts, effect = list(found.facts), "gave no answer" if query else "left the model unchanged"
    if len(lost) == len(rounds):
        facts.insert(0, f"{'The only round' if len(lost) == 1 else f'All {len(lost):,} rounds'} {effect}.")
    elif query and (answered := _last_answered(rounds)):
        facts.insert(0, f"Round {answered.round} {answers.in_words(answered.answer or [], query.keys, query.errors)}.")
    elif not facts:
        reason = "withholds its metrics" if last.metrics_withheld else "has no metric that is a single number"
        facts.append(f"{words.count(len(rounds), 'round')} finished. The plan {reason}.")
    if 0 < len(lost) < len(rounds):
        warnings.append(f"{len(lost):,} of {len(rounds):,} rounds {effect}: {words.rounds(lost)}.")
    if last.message:
        (facts if last.applied else warnings).append(f"Round {last.round}: {last.message}")
    took = f"The {'round' if len(rounds) == 1 else 'rounds'} took {words.duration(sum(x.seconds for x in rounds))}."
    facts.append(f"{outcomes.sentence(counts, ' on devices') if counts.total() else 'No device took part.'} {took}")
    if last.epsilon is not None:
        facts.append(f"Privacy spent: epsilon is {rounded_up(last.epsilon)} at delta {last.delta:g}.")
    if is_secure:
        facts.append("Secure aggregation added up the updates, so that the server got only their sums.")
    return Summary(facts, [*warnings, *found.warnings])


def _last_answered(rounds: Sequence[RoundResult]) -> RoundResult | None:
    return next((each for each in reversed(rounds) if each.answer is not None), None)


def _answer(rounds: Sequence[RoundResult], query: Query, rest_at: str) -> str:
    if (last := _last_answered(rounds)) is None or not last.answer:
        return ""
    text = f"From round {last.round}. results.csv has every group of every round. {query.caveats}"
    return pages.note(text) + answers.as_html(last.answer, query.keys, query.errors, rest_at)


def _rounds(rounds: Sequence[RoundResult], metrics: Sequence[curves.Metric], query: Query | None, rest_at: str) -> str:
    kinds = {each.round: outcomes.by_kind(each.outcomes) for each in rounds}
    series = [
        charts.Series(name, kind, {number: counts[kind] for number, counts in kinds.items()})
        for kind, name in outcomes.KINDS.items()
    ]
    figures = [charts.columns("Devices in each round", series), _times(rounds)] if len(rounds) > 1 else []
    by_remark = collections.defaultdict(list)
    for each in reversed(rounds):
        by_remark[each.message].append(str(each.round))
    remarks = [(words.listed(numbers), remark) for remark, numbers in by_remark.items() if remark]
    return (
        pages.note("A run is one device's turn in one round.")
        + charts.side_by_side(figures)
        + outcomes.table(total_outcomes(rounds))
        + tables.table("Remarks, newest first", ["Rounds", "Remark"], remarks, rest_at)
        + _each_round(rounds, metrics[:_MOST_METRIC_COLUMNS], query, rest_at)
    )


def _times(rounds: Sequence[RoundResult]) -> str:
    longest = max(each.seconds for each in rounds)
    unit, factor = next((each for each in _TIME_UNITS if longest >= 3 * each[1]), _TIME_UNITS[-1])
    times = charts.Series("", "first", {each.round: each.seconds / factor for each in rounds})
    return charts.columns(f"Round time, in {unit}", [times])


def _each_round(
    rounds: Sequence[RoundResult], metrics: Sequence[curves.Metric], query: Query | None, rest_at: str
) -> str:
    columns = [(f"{each.name[:1].upper()}{each.name[1:]}", each, each.on_devices) for each in metrics]
    columns += [(f"Evaluated {each.name}", each, each.evaluated) for each in metrics]

    def row(result: RoundResult) -> list[tables.Cell]:
        if query:
            effect = "No answer" if result.answer is None else words.count(len(result.answer), "group")
        else:
            effect = "Applied" if result.applied else "Not applied"
        scores = (x.write(values[result.round]) if result.round in values else "" for _, x, values in columns)
        return [
            str(result.round),
            effect,
            tables.Amount(f"{result.outcomes.get(SUCCESS, 0):,} of {sum(result.outcomes.values()):,}"),
            *map(tables.Amount, scores),
            None if result.epsilon is None else tables.Amount(rounded_up(result.epsilon)),
            tables.Amount(words.duration(result.seconds)),
        ]

    headings = ["Round", "Result", "Succeeded", *(heading for heading, _, _ in columns), "Epsilon", "Time"]
    return tables.table("Each round, newest first", headings, list(map(row, reversed(rounds))), rest_at)


def _privacy(rounds: Sequence[RoundResult], query: Query | None) -> str:
    """What epsilon promises, and what it does not."""
    if not (spent := {each.round: each.epsilon for each in rounds if each.epsilon is not None}):
        return ""
    last = rounds[-1]
    claim = (
        f"After round {last.round}, epsilon is {rounded_up(spent[max(spent)])} at delta {last.delta:g}. That bounds "
        f"what this run's {'answers' if query else 'models'}, all together, reveal of one device's whole data; lower "
        "is more private. It takes no credit for sampling."
    )
    exact_metrics = "The metrics of training, which are exact. A plan can be built to withhold them."
    scores = (
        "An evaluation's scores, which are exact. Evaluating on devices is outside the limits on participation too."
    )
    uncovered = [
        *([] if query or last.metrics_withheld else [exact_metrics]),
        *([] if query else [scores]),
        "Who took part, how many did, how much they sent, and how each one's turn ended.",
        "What the server sees before it adds the noise: each update or, with secure aggregation, each cohort's sum.",
        "Any other use of the same data, such as the run that made this one's first state.",
    ]
    withheld = " The plan withholds the metrics of training." if last.metrics_withheld else ""
    chart = charts.lines("Epsilon spent", [charts.Series("", "first", spent)], from_zero=True) if len(spent) > 1 else ""
    return (
        pages.paragraph(claim + withheld)
        + charts.side_by_side([chart])
        + pages.paragraph("Epsilon does not cover:")
        + pages.bullets(uncovered)
    )
