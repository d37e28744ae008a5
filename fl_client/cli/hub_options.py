"""The flags of build-plan for a pretrained model."""

import argparse
from typing import Any

import attrs

from fl_client.authoring.hub.settings import DEFAULT_MAX_LENGTH, TASKS, Settings
from fl_client.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a pretrained model, from hf://NAME or a folder").add_argument
    count = options.number(int, at_least=1)
    add("--task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    add("--lora", type=count, metavar="RANK", help="train an adapter and the head, and freeze the rest")
    add("--lora-targets", metavar="A,B", help="the layers to adapt (default: peft's choice, or else all)")
    add("--max-length", type=count, metavar="N", help=f"the most tokens of a text (default: {DEFAULT_MAX_LENGTH})")


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `build_plan` for these flags."""
    return {name: getattr(arguments, name) for name in attrs.fields_dict(Settings) if name != "labels"}
