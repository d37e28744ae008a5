"""Puts a CheckNumerics op behind each floating-point result of a GraphDef."""

import functools
from collections.abc import Iterator
from typing import Any

from fl_client.engines.tensorflow.graph_editing import node_lists, rename_references, typed_arguments

MARK = "fl-client checks "
_FLOAT_ENUMS = (1, 2, 19)
# These only hand on what the plan holds or another op made, such as a mask's -inf.
_NOT_PRODUCERS = (
    *("Const", "Identity", "Placeholder", "Fill", "Select", "SelectV2", "Reshape", "BroadcastTo"),
    *("Enter", "Exit", "Merge", "NextIteration", "Switch"),
)


def add_numerics_checks(graph_def: Any) -> None:
    for nodes, function in node_lists(graph_def):
        checks = {
            reference: (f"{node.name}/finite_{number}", dtype, f"{MARK}{node.name} {node.op} ")
            for node in nodes
            for number, (reference, dtype) in enumerate(_outputs(node, in_function=function is not None))
            if dtype in _FLOAT_ENUMS and node.op not in _NOT_PRODUCERS
        }
        suffix = ":output:0" if function is not None else ""
        renamed = {reference: name + suffix for reference, (name, _, _) in checks.items()}
        rename_references(nodes, function, functools.partial(_renamed, renamed))
        for reference, (name, dtype, message) in checks.items():
            check = nodes.add(name=name, op="CheckNumerics", input=[reference])
            check.attr["T"].type, check.attr["message"].s = dtype, message.encode()


def _renamed(new_names: dict[str, str], reference: str) -> str:
    return new_names.get(reference) or new_names.get(f"{reference}:0", reference)


def _outputs(node: Any, *, in_function: bool) -> Iterator[tuple[str, int]]:
    """How each output is referred to, and its dtype."""
    for position, (output, index, dtype) in enumerate(typed_arguments(node, "output")):
        reference = f"{node.name}:{output.name}:{index}" if in_function else f"{node.name}:{position}"
        yield reference, 0 if output.is_ref else dtype
