"""Compares commands that time rounds. They take turns, so that a slow spell of the machine hits them alike."""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import measure
from benchmarks.networks.workloads import PLANS


class Figures(NamedTuple):
    """Medians over a command's processes."""

    first_seconds: float
    later_seconds: float
    peak_megabytes: float


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plans", type=Path, default=PLANS, help="where benchmarks.networks.build has put them")
    parser.add_argument("--turns", type=int, default=3, help="how many fresh processes each contender gets")
    return parser


def built(folder: Path) -> Path:
    """The folder, if it has a plan."""
    if not (folder / "plan.pb").is_file():
        build = f"python -m benchmarks.networks.build --plans={folder.parent} {folder.name}"
        sys.exit(f"There is no plan in {folder}. Build it where TensorFlow is installed: {build}")
    return folder


def plan_command(folder: Path, *options: str) -> list[object]:
    return [sys.executable, "-m", "benchmarks.networks.time_plan", built(folder), *options]


def take_turns(commands: Sequence[Sequence[object]], turns: int) -> list[Figures]:
    reports = [[json.loads(measure(command).output) for command in commands] for _ in range(turns)]
    return [_medians(each) for each in zip(*reports, strict=True)]


def _medians(reports: Sequence[dict[str, Any]]) -> Figures:
    return Figures(
        first_seconds=statistics.median(report["seconds"][0] for report in reports),
        later_seconds=statistics.median(seconds for report in reports for seconds in report["seconds"][1:]),
        peak_megabytes=statistics.median(report["peak_megabytes"] for report in reports),
    )
