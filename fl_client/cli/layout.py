"""How a command's --help is laid out."""

import argparse
from typing import TypeAlias

Flags: TypeAlias = argparse._ActionsContainer
"""A parser, or one of its groups."""
MOST_UNGROUPED_FLAGS = 8


class Groups:
    """The headings under which a command lists its flags, in their order. Empty ones are not shown."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group
        self.files = add("input and output")
        self.features = add("features and labels")
        self.loss = add("loss and metrics")
        self.pretrained = add("a pretrained model, from hf://NAME or a folder")
        self.training = add("training on a device")
        self.server_update = add("the server's update")
        self.query = add("the query")
        self.rounds = add("rounds")
        self.simulated = add("simulated devices")
        self.evaluation = add("evaluation")
        self.privacy = add("privacy")
        self.secure = add("secure aggregation")
        self.network = add("network")
        self.computation = add("computation")
        self.records = add("records")


class Formatter(argparse.RawDescriptionHelpFormatter):
    """Adds each flag's default. Where that is no value, the flag's own text says what happens without it."""

    def _get_help_string(self, action: argparse.Action) -> str:
        text, default = action.help or "", action.default
        if default is None or default is False or default in ("", [], argparse.SUPPRESS):
            return text
        return f"{text} (default: %(default){'g' if isinstance(default, float) else 's'})"


def shorten_usage(parser: argparse.ArgumentParser) -> None:
    """Of many flags, the usage names only those that are required."""
    if sum(bool(action.option_strings) for action in parser._actions) <= MOST_UNGROUPED_FLAGS:
        return
    words = [
        f"[{action.metavar}]" if action.nargs == "?" else " ".join([*action.option_strings[:1], str(action.metavar)])
        for action in parser._actions
        if action.required or not action.option_strings
    ]
    parser.usage = " ".join(["%(prog)s", *words, "[FLAG ...]"])
