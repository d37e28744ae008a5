"""Merge many devices' opstats into one SQLite database, with an HTML report beside it.

example:
  fl-client fleet simulation/devices collected/ --output fleet.db
"""

import argparse
import typing
from pathlib import Path

import attrs

from fl_client import fleet
from fl_client.cli import console
from fl_client.fleet import report
from fl_client.reports import charts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("places", type=Path, nargs="+", metavar="DIR", help="a state directory, or a folder with many under it")
    add("--output", type=Path, required=True, metavar="FILE", help="the database to create or add to")
    add("--mode", choices=typing.get_args(fleet.Mode), default="all", help="phase times, traffic, or all (the default)")


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    merged = fleet.merge(arguments.places, output, arguments.mode)
    page = output.with_name(f"{output.name.removesuffix('.db')}.html")
    charts.write_page(page, f"A fleet of {merged.devices:,} devices", report.sections(output))
    summary = {**attrs.asdict(merged), "output": str(output), "report": str(page)}
    if arguments.json:
        console.print_json(summary)
    else:
        console.print_table({**summary, "skipped": len(merged.skipped)}.items())
    return 0
