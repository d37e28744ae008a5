"""Merge many devices' opstats into one SQLite database, with an HTML report beside it.

example:
  fl-client fleet simulation/devices collected/ --output fleet.db
"""

import argparse
import typing
from pathlib import Path

import attrs

from fl_client import fleet
from fl_client.cli import console, progress
from fl_client.fleet import report
from fl_client.reports import pages, tables, words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("places", type=Path, nargs="+", metavar="DIR", help="a state directory, or a folder with many under it")
    add("--output", type=Path, required=True, metavar="FILE", help="the database to create or add to")
    add("--mode", choices=typing.get_args(fleet.Mode), default="all", help="phase times, traffic, or both")


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    page = output.with_name(f"{output.name.removesuffix('.db')}.html")
    with progress.shown("Looking for stores", quiet=arguments.json):
        merged = fleet.merge(arguments.places, output, arguments.mode)
        found = report.read(output)
    summary = found.overall + found.findings
    if merged.skipped:
        summary += pages.Summary(warnings=[f"{words.count(len(merged.skipped), 'store')} could not be read."])
    skipped = {"Stores that could not be read": tables.table("", ["Reason"], [[each] for each in merged.skipped])}
    title = f"Fleet of {words.count(merged.devices, 'device')}"
    pages.write_page(page, title, {pages.SUMMARY: summary.as_html(), **found.sections, **skipped})
    if arguments.json:
        console.print_json({**attrs.asdict(merged), "output": str(output), "report": str(page)})
    else:
        print(*map(console.printable, summary.as_lines()), "", sep="\n")
        console.print_table([("database", output), ("report", page)])
    return 0
