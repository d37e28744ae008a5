"""Attributes of the wrong type, or with senseless values, in both formats."""

import contextlib
import re

import attrs
import pytest

import fl_client
from fl_client.cli.inspection import inspect_plan
from fl_client.common.limits import Limits
from fl_client.proto.graph_pb2 import Attribute, GraphDef
from fl_client.runtime.readers.signatures import signature_of
from tests.support.paths import DIGITS

BFLOAT16, VARIANT, COMPLEX = 14, 21, 8
HUGE = {"dimensions": [{"size": 1 << 62}] * 2}
VALUES = {
    "bool": [{"flag": True}],
    "int": [{"integer": -1}, {"integer": 1 << 62}],
    "float": [{"real": float("nan")}],
    "text": [{"text": b"\xff"}],
    "dtype": [{"dtype": BFLOAT16}, {"dtype": VARIANT}],
    "shape": [{"shape": {"unknown_rank": True}}, {"shape": HUGE}],
    "tensor": [{"tensor": {"dtype": BFLOAT16}}, {"tensor": {"dtype": 7}}, {"tensor": {"dtype": 1, "shape": HUGE}}],
    "function": [{"function": {"name": "absent"}}],
    "ints": [{"list": {"ints": [-1]}}],
    "texts": [{"list": {"strings": [b"x"]}}],
    "dtypes": [{"list": {"dtypes": [dtype] * count}} for dtype in (BFLOAT16, VARIANT, COMPLEX) for count in (0, 2)],
    "shapes": [
        {"list": {"shapes": [shape] * 2}} for shape in ({"unknown_rank": True}, HUGE, {"dimensions": [{"size": -2}]})
    ],
}


@pytest.fixture(scope="module")
def plan():
    return fl_client.load_plan(DIGITS / "plan.pb")


def run(plan):
    """On a table, so that a store has to work with the features that the plan declares."""
    examples = [{"x": [0.0] * 64, "y": 1}]
    return fl_client.run_plan(plan, checkpoint=DIGITS / "checkpoint.ckp", examples=examples, engine="lite")


def with_each_attribute_set(plan, values_for):
    """Yields a name and a damaged plan, for each op that the run needs."""
    needed = inspect_plan(attrs.evolve(plan, tflite_graph=b""), Limits())["ops"]
    for op in ["Const", "Placeholder", *(op["name"] for op in needed)]:
        for name, spec in signature_of(op).attributes.items():
            for value in values_for(spec.kind):
                graph_def = GraphDef.FromString(plan.graph_def)
                in_functions = (node for function in graph_def.library.functions for node in function.nodes)
                for node in (*graph_def.nodes, *in_functions):
                    if node.op == op:
                        node.attributes[name].CopyFrom(Attribute(**value))
                yield name, attrs.evolve(plan, tflite_graph=b"", graph_def=graph_def.SerializeToString())


@pytest.mark.parametrize("name", ["dtypes", "Tdense", "dense_shapes", "Tstate", "output_types"])
def test_a_flex_ops_list_of_another_kind_is_refused(plan, name):
    entry = re.escape(bytes([0x0A, len(name)]) + name.encode())
    as_strings, count = re.subn(b"(%s\x12.\x0a.)[\x32\x3a]" % entry, b"\\1\x12", plan.tflite_graph, flags=re.DOTALL)
    assert count
    damaged = attrs.evolve(plan, tflite_graph=as_strings)
    assert re.search(f"attribute '{name}' of node .* must be a list of", run(damaged).message)
    with pytest.raises(fl_client.FlClientError, match=f"attribute '{name}'"):
        inspect_plan(damaged, Limits())


def test_a_flex_op_cannot_hide_another_op(plan):
    # The first is the name that the resolver sees, and the second is in the NodeDef.
    assert b"\x12\x09RestoreV2" in plan.tflite_graph
    damaged = attrs.evolve(plan, tflite_graph=plan.tflite_graph.replace(b"\x12\x09RestoreV2", b"\x12\x09WriteFile"))
    assert "RestoreV2 op holds the node of a 'WriteFile'" in run(damaged).message


def test_a_graph_defs_attribute_of_another_kind_is_refused(plan):
    def another_kind(kind):
        return VALUES["texts" if kind == "ints" else "ints"]

    for name, damaged in with_each_attribute_set(plan, another_kind):
        assert re.search(f"attribute '{name}' of node .* must be", run(damaged).message)


@pytest.mark.slow
def test_senseless_values_end_in_an_outcome(plan):
    outcomes = set()
    for _, damaged in with_each_attribute_set(plan, VALUES.__getitem__):
        outcomes.add(run(damaged).outcome)
        with contextlib.suppress(fl_client.FlClientError):
            inspect_plan(damaged, Limits())
    assert fl_client.Outcome.TENSORFLOW_ERROR in outcomes
