"""A simulation's HTML report: its learning curves and outcomes, then its fleet's."""

from collections.abc import Sequence
from pathlib import Path

from fl_client import fleet
from fl_client.fleet.report import sections as fleet_sections
from fl_client.reports import charts
from fl_client.server.rounds import RoundResult


def write_report(folder: Path, task: str, rounds: Sequence[RoundResult]) -> None:
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for result in rounds:
        for series, metrics in (("training", result.metrics), ("evaluation", result.evaluation)):
            for name, value in metrics.items():
                if isinstance(value, int | float):
                    curves.setdefault(name, {}).setdefault(series, []).append((result.round, value))
    names = dict.fromkeys(name for result in rounds for name in result.outcomes)
    outcomes = {name: [(result.round, result.outcomes.get(name, 0)) for result in rounds] for name in names}
    skipped = [(result.round, result.message) for result in rounds if result.message]
    sections = {
        "Learning curves": "".join(charts.lines(name, "round", series) for name, series in curves.items()),
        "Rounds": charts.lines("clients by outcome", "round", outcomes) + charts.table(["round", "note"], skipped),
    }
    if (folder / "devices").is_dir():
        fleet.merge([folder / "devices"], folder / "fleet.db", "all")
        sections |= fleet_sections(folder / "fleet.db")
    charts.write_page(folder / "report.html", f"Simulation of {task}", sections)
