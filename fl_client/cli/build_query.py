"""Turn a question in SQL into a plan, whose answers the server adds up by group.

examples:
  fl-client build-query "SELECT country, count(*) AS n, sum(ms) AS ms FROM launches GROUP BY country" \\
      --group-by country --sums n,ms --min-devices 20 --output query
  fl-client build-query "SELECT word, count(*) AS n FROM typed GROUP BY word" --group-by word --sums n \\
      --epsilon 1 --max-groups 8 --max-values n=10 --try-on device.db --output words
"""

import argparse
from pathlib import Path
from typing import Any

from fl_client.authoring.sql import build_query
from fl_client.cli import console, options, progress
from fl_client.cli.layout import Groups
from fl_client.reports import answers

_DEFAULTS = build_query.__kwdefaults__ or {}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups, count, number = Groups(parser), options.number(int, at_least=1), options.number(float, at_least=0)
    parser.add_argument("sql", metavar="SQL", help="one SQLite SELECT, which each device runs on its own tables")

    add = groups.files.add_argument
    add("--output", type=Path, metavar="DIR", help="for plan.pb and server_plan.pb")
    add("--try-on", "--try", metavar="FILE", help="show what the device with this file would send")
    add("--collection", metavar="URI", help="under which devices serve their tables")

    add = groups.query.add_argument
    add("--group-by", action="append", metavar="NAME[:integer]", help="key columns, text unless it says; repeatable")
    add(
        "--sums",
        "--sum",
        action="append",
        metavar="NAME[:integer|:real]",
        help="the columns to add up, as A,B",
    )
    add("--keys", metavar="FILE", help="a table of the only keys to count, with a header row (default: all)")
    add("--period", metavar="TIME", help="devices answer once in each, such as 1d (default: just once)")

    add = groups.privacy.add_argument
    add("--min-devices", type=count, metavar="N", help="leave out groups with fewer")
    add("--max-groups", type=count, metavar="N", help="the most groups that one device adds to (default: no bound)")
    add(
        "--max-values",
        type=_bounds,
        action="extend",
        metavar="NAME=NUMBER",
        help="the most that one device adds to a sum in a group, as in n=10,ms=500; repeatable (default: no bound)",
    )
    add("--epsilon", type=number, metavar="E", help="add noise; needs both bounds, and the privacy extra on the server")
    add("--delta", type=number, metavar="D", help="with --epsilon")
    groups.secure.add_argument(
        "--secure-aggregation", action="store_true", help="the server sees only sums; needs --keys and --max-values"
    )
    parser.set_defaults(**_DEFAULTS | {"group_by": [], "sums": []})


def _bounds(text: str) -> list[tuple[str, float]]:
    return list(map(_bound, text.split(",")))


def _bound(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"needs NAME=NUMBER, not {text!r}")
    return name.strip(), options.number(float, at_least=0)(value)


def run(arguments: argparse.Namespace) -> int:
    chosen: dict[str, Any] = {name: getattr(arguments, name) for name in (*_DEFAULTS, "sums")}
    chosen["max_values"] = dict(arguments.max_values or [])
    with progress.shown("Building the query", quiet=arguments.json):
        built = build_query(arguments.sql, **chosen)
    paths = {"plan": built.plan, "server_plan": built.server_plan}
    if arguments.json:
        console.print_json({name: path and str(path) for name, path in paths.items()} | {"tried": built.tried})
        return 0
    if built.tried is not None:
        print("\n".join(answers.as_lines(built.tried, most=None)) or "This device would send no groups.")
    console.print_table([(name.replace("_", " "), path) for name, path in paths.items() if path])
    return 0
