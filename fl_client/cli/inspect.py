"""Explain a plan or a checkpoint.

examples:
  fl-client inspect plans/digits/plan.pb
  fl-client inspect update.ckp --json
"""

import argparse
import shutil
import textwrap
from pathlib import Path
from typing import Any

from fl_client.cli import console, options
from fl_client.cli.inspection import inspect_file

_LONGEST_LIST_OF_CLASSES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a plan or a checkpoint")
    options.add_limits(parser)


def run(arguments: argparse.Namespace) -> int:
    report = inspect_file(arguments.file, options.limits_of(arguments))
    if arguments.json:
        console.print_json(report)
    elif report["type"] == "checkpoint":
        print(f"checkpoint in format {report['format']}")
        print_tensors("tensors", report["tensors"])
    else:
        _print_plan(report)
    return 0


def _print_plan(report: dict[str, Any]) -> None:
    collections = ["(computed while running)" if uri is None else uri or "(unnamed)" for uri in report["collections"]]
    verdict = f"yes, on the {report['engine']} engine" if report["can_run"] else "no"
    console.print_table(
        [
            ("kind", report["kind"]),
            ("sha256", report["sha256"]),
            ("format", " with ".join(filter(None, [report["format"], " and ".join(report["graphs"])]))),
            ("collections", ", ".join(collections) or "none"),
            *_embedded_rows(report),
            ("sends", _what_is_sent(report)),
            *_query_rows(report["grouped"] or {}),
            ("runs here", verdict + (f"; try {report['install']}" if report["install"] else "")),
            *_prediction_rows(report),
            *_portability_rows(report),
        ]
    )
    for sql in report["sql"]:
        print("\nsql")
        console.print_table([[line] for line in sql.expandtabs().split("\n")], indent=2)
    for section in ("features", "embedded", "restores", "saves", "outputs", "predicts_from", "predicts"):
        print_tensors(section.replace("_", " "), report[section])
    for kernel in dict.fromkeys(op["kernel"] for op in report["ops"]):
        names = console.printable(", ".join(op["name"] for op in report["ops"] if op["kernel"] == kernel))
        print(f"\nops: {kernel}")
        print(textwrap.fill(names, shutil.get_terminal_size().columns, initial_indent="  ", subsequent_indent="  "))


def _embedded_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    if not report["embedded"]:
        return []
    return [("embedded", f"{report['embedded_bytes'] / 1e6:,.1f} MB of constant inputs, such as frozen weights")]


def _query_rows(rules: dict[str, Any]) -> list[tuple[str, str]]:
    bounds = ", ".join(f"{name}={bound:g}" for name, bound in rules.get("max_values", {}).items())
    return [(name.replace("_", " "), str(value)) for name, value in (rules | {"max_values": bounds}).items() if value]


def _prediction_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    if report["kind"] != "federated":
        return []
    return [("can predict", "yes" if report["can_predict"] else f"no. {report['why_no_prediction']}")]


def _portability_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    if not report["own_ops"]:
        return []
    return [("other clients", f"cannot run it: only fl-client has {' and '.join(report['own_ops'])}")]


def _what_is_sent(report: dict[str, Any]) -> str:
    if report["kind"] == "local":
        return "nothing"
    if report["kind"] == "eligibility":
        return "tasks' names and weights, in the clear"
    if report["raw_rows"]:
        return f"raw rows, in the clear: {report['raw_rows']}"
    ways = {tensor["how"] for tensor in report["sends"]}
    if report["grouped"]:
        return f"grouped rows, {'under secure aggregation' if 'secure_aggregation' in ways else 'in the clear'}"
    if "secure_aggregation" not in ways:
        return "what it saves, in the clear"
    return "its outputs, under secure aggregation" + ("; what it saves, in the clear" if "clear" in ways else "")


def print_tensors(title: str, tensors: list[dict[str, Any]]) -> None:
    if tensors:
        print(f"\n{title}")
        console.print_table([(t["name"], t["dtype"], _shape(t["shape"]), _remarks(t)) for t in tensors], indent=2)


def _shape(shape: list[int] | None) -> str:
    return "shape not declared" if shape is None else f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]"


def _remarks(tensor: dict[str, Any]) -> str:
    if "required" not in tensor:
        return textwrap.shorten(", ".join(tensor.get("classes", ())), _LONGEST_LIST_OF_CLASSES)
    origin = ", ".join(filter(None, tensor["collections"]))
    return ("required" if tensor["required"] else "optional") + (f", from {origin}" if origin else "")
