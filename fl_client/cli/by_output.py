"""The flags of build-plan that describe a model's outputs: their losses, metrics, labels and weights."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from fl_client.authoring.hub import is_pretrained
from fl_client.cli import console
from fl_client.cli.layout import Groups
from fl_client.common.errors import InvalidArgumentError

_FLAGS = {
    "--loss": (
        "[OUTPUT=]NAME",
        "such as sparse_categorical_crossentropy or mse; one, or one for each output",
    ),
    "--loss-weights": ("[OUTPUT=]X", "a factor for each output's loss (default: 1)"),
    "--metrics": ("[OUTPUT=]NAME", "such as accuracy"),
    "--weighted-metrics": ("[OUTPUT=]NAME", "metrics that use the sample or class weights"),
    "--sample-weight": ("[OUTPUT=]FEATURE", "the feature that holds each example's weight"),
    "--class-weight": ("CLASS=X", "such as 0=1,1=5; a class that is left out has 1"),
    "--label-dtype": ("[OUTPUT=]DTYPE", "float32 or int64 (default: int64 for class numbers, else float32)"),
    "--label-shape": (
        "[OUTPUT=]SHAPE",
        "such as 4x2, scalar, or any for a varying length (default: what the loss takes)",
    ),
}


def add_arguments(groups: Groups) -> None:
    for flag, (metavar, text) in _FLAGS.items():
        several: Any = {"nargs": "+", "action": "extend"} if flag.endswith("metrics") else {"action": "append"}
        group = groups.features if flag.startswith("--label") else groups.loss
        group.add_argument(flag, default=[], metavar=metavar, help=text, **several)
    groups.features.add_argument(
        "--labels",
        action="append",
        default=[],
        metavar="[OUTPUT=]A,B",
        help="the classes in order, for labels that are text (default: numbers, or a pretrained model's own)",
    )


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `build_plan` for these flags."""
    return {
        "loss": _one_each("--loss", _last_if_repeated("--loss", arguments.loss)),
        "loss_weights": _one_each("--loss-weights", arguments.loss_weights, float),
        "metrics": _grouped("--metrics", arguments.metrics),
        "weighted_metrics": _grouped("--weighted-metrics", arguments.weighted_metrics),
        "sample_weight": _one_each("--sample-weight", arguments.sample_weight),
        "class_weight": _one_each("--class-weight", arguments.class_weight, float),
        "label_dtype": _one_each("--label-dtype", _last_if_repeated("--label-dtype", arguments.label_dtype)),
        "label_shape": _one_each("--label-shape", arguments.label_shape, _shape),
        "labels": _labels(arguments.labels, is_pretrained(arguments.model)),
    }


def _labels(words: list[str], has_one_output: bool) -> str | dict[str, str] | None:
    """A class's name may have an equals sign, as in `<=50K`, so only a plain word before the first names an output."""
    if has_one_output:
        return words[-1] if words else None
    matches = [re.fullmatch(r"([\w.-]+)=(.*)", word) for word in words]
    by_output = {match[1]: match[2] for match in matches if match}
    if len(words) > 1 and len(by_output) < len(words):
        raise InvalidArgumentError("Give --labels once, as A,B, or once for each output, as OUTPUT=A,B.")
    return by_output or next(iter(words), None)


def _last_if_repeated(flag: str, words: list[str]) -> list[str]:
    """A script may override these flags by giving them again, as it could before models had several outputs."""
    if len(words) < 2 or any("=" in word for word in words):
        return words
    console.note(f"{flag} is given more than once, so the last counts. For several outputs, write {flag} A,B.")
    return words[-1:]


def _grouped(flag: str, words: list[str]) -> list[str] | dict[str, list[str]]:
    """A flag's values: as a list or, if they are given as KEY=VALUE, by key."""
    items = [item.strip() for word in words for item in word.split(",") if item.strip()]
    if not any("=" in item for item in items):
        return items
    groups: dict[str, list[str]] = {}
    for item in items:
        key, _, value = item.rpartition("=")
        if not key or not value:
            raise InvalidArgumentError(f"{flag} mixes forms at {item!r}. Give each as {_FLAGS[flag][0]}, or none.")
        groups.setdefault(key, []).append(value)
    return groups


def _one_each(flag: str, words: list[str], parse: Callable[[str], Any] = str) -> Any:
    """None, one value, a list of them, or a dict."""
    given = _grouped(flag, words)
    try:
        if isinstance(given, dict):
            return {key: parse(value) for key, (value,) in given.items()}
        values = list(map(parse, given))
    except ValueError:
        metavar, text = _FLAGS[flag]
        raise InvalidArgumentError(f"Cannot read {flag} {' '.join(words)}. Give {metavar} once each: {text}.") from None
    return values if len(values) > 1 else next(iter(values), None)


def _shape(text: str) -> tuple[int | None, ...]:
    return () if text == "scalar" else tuple(None if size == "any" else int(size) for size in text.split("x"))
