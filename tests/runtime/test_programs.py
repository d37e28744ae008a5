"""What compiled programs look like, and how the runtime refuses what it cannot run."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from fl_client import Outcome, load_plan, run_plan
from fl_client.authoring.conversion import pack
from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.engines import graphs
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.options import RunOptions
from fl_client.runtime.readers.graphdef import GraphDefReader
from fl_client.runtime.readers.tflite import read_tflite
from fl_client.stores.tables.examples import example
from tests.support.paths import DIGITS, assert_update_matches, files_of
from tests.support.plans import edited, numbers, plan_of, succeeded, summing, total
from tests.support.runtime import call_repeatedly


def versions_of(plan):
    return ClientGraph.of(load_plan(plan), RunOptions()).subgraph.executable(frozenset()).versions.values()


def largest_program(plan):
    programs = (program for version in versions_of(plan) for program in version.specialized.values())
    return max(programs, key=lambda program: ops_of(program).total())


def ops_of(program):
    """Those inside its segments too."""
    groups = (n.attributes["segment"].graph.nodes if n.op == "_Segment" else [n] for n in program.kernels.values())
    return collections.Counter(node.op for group in groups for node in group)


def test_a_training_step_keeps_no_shape_arithmetic_and_updates_in_place():
    succeeded(run_plan(**files_of(DIGITS)))
    program = largest_program(DIGITS / "plan.pb")
    ops = ops_of(program)
    assert {"Shape", "BroadcastGradientArgs", "StridedSlice", "Fill", "Tile", "_ExclusiveCopy"}.isdisjoint(ops)
    assert ops["_SubtractProduct"] == 2
    step = max(program.kernels.values(), key=lambda node: len(node.outputs))
    assert [step.inputs[position].shape for position in step.attributes["segment"].donated] == [(64, 32)]
    assert "dense" not in program.source


def test_a_result_depends_neither_on_earlier_runs_nor_on_the_threads():
    graphs.load.cache_clear()
    updates = {succeeded(run_plan(**files_of(DIGITS), threads=threads)).update_bytes for threads in (2, 2, 1)}
    assert len(updates) == 1


@plan_of
def embedding_step(feeds):
    def step(table, n):
        with tf.GradientTape() as tape:
            tape.watch(table)
            loss = tf.reduce_sum(tf.square(tf.gather(table, [n, n, 0])))
        return table - 0.1 * tf.convert_to_tensor(tape.gradient(loss, table))

    return {"table": feeds.numbers().reduce(tf.ones([500, 4]), step)}


def test_an_embedding_update_touches_only_its_rows():
    table = succeeded(run_plan(embedding_step(), examples=numbers(7, 9, 7))).update["table"]
    np.testing.assert_allclose(table[[0, 1, 7, 9], 0], [0.8**3, 1, 0.6**2, 0.6], rtol=1e-6)
    ops = ops_of(largest_program(embedding_step()))
    assert (ops["_AddRows"], ops["UnsortedSegmentSum"]) == (1, 0)
    result = run_plan(embedding_step(), examples=numbers(7, 9, 98765))
    assert result.message.endswith(
        "(GATHER) failed on (float32[500,4], int64[3], int32[]): an index is outside the range [0, 500)."
    )


def test_optimizations_can_be_switched_off_by_name(monkeypatch):
    expected = succeeded(run_plan(**files_of(DIGITS))).update
    for names in ("all", "c", "avx512, fuse_weight_update"):
        monkeypatch.setenv("FL_CLIENT_DISABLE", names)
        assert_update_matches(succeeded(run_plan(**files_of(DIGITS))).update, expected)
    monkeypatch.setenv("FL_CLIENT_DISABLE", "speed")
    assert "names speed. Choose from all, c, " in run_plan(**files_of(DIGITS)).message


@plan_of
def recurrence(feeds):
    def step(weights, n):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            inputs = tf.fill([6, 3], tf.cast(n, tf.float32))
            result = tf.scan(lambda state, row: tf.tanh(state * weights + row), inputs, tf.zeros(3))
        return weights - 0.1 * tape.gradient(result, weights)

    return {"weights": feeds.numbers().reduce(tf.ones(3), step)}


def test_a_recurrence_and_its_gradient_become_scans_without_lists():
    succeeded(run_plan(recurrence(), examples=numbers(1, 2, 3)))
    ops = ops_of(largest_program(recurrence()))
    assert ops["_Scan"] == 2
    assert not [op for op in ops if op == "While" or "List" in op]


@plan_of
def ragged_sums(feeds):
    features = {"n": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    rows = feeds.examples().map(lambda serialized: tf.io.parse_single_example(serialized, features)["n"])
    return {"sum": rows.reduce(np.int64(0), lambda so_far, row: so_far + tf.reduce_sum(row) * tf.size(row, tf.int64))}


def test_endlessly_varying_shapes_compile_a_bounded_number_of_programs():
    sizes = list(range(1, 80)) * 60
    result = succeeded(run_plan(ragged_sums(), examples=[example(n=np.ones(size, int)) for size in sizes]))
    assert result.update["sum"] == sum(size * size for size in sizes)
    assert max(len(version.specialized) for version in versions_of(ragged_sums())) == 48


@plan_of
def text_convolution(feeds):
    def step(weights, texts):
        words = tf.strings.to_hash_bucket_fast(tf.strings.split(texts), 5).to_tensor()
        with tf.GradientTape() as tape:
            tape.watch(weights)
            found = tf.nn.max_pool1d(tf.nn.conv1d(tf.one_hot(words, 5), weights, 1, "SAME"), 2, 2, "SAME")
            loss = tf.reduce_sum(tf.square(found))
        return weights - 0.01 * tape.gradient(loss, weights)

    return {"weights": feeds.examples().batch(2).reduce(tf.reshape(tf.range(30.0), [3, 5, 2]), step)}


def test_a_batch_of_empty_texts_changes_nothing():
    texts = [b"one two three", b"four"]
    expected = succeeded(run_plan(text_convolution(), examples=texts * 2, engine="tensorflow")).update
    update = succeeded(run_plan(text_convolution(), examples=[b"", b"", *texts] * 2)).update
    assert_update_matches(update, expected)


def variable(name):
    return tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=name)


TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.array([1, 2]), ["one", "two"]), "many")


@plan_of
def counting_in_a_variable(feeds):
    counter = variable("counter")

    @tf.function
    def count():
        tf.raw_ops.AssignVariableOp(resource=counter, value=np.int64(100))
        for n in iter(feeds.numbers()):
            tf.raw_ops.AssignAddVariableOp(resource=counter, value=n)
        return tf.raw_ops.ReadVariableOp(resource=counter, dtype=tf.int64)

    return {
        "count": count(),
        "word": TABLE.lookup(tf.reshape(total(feeds.numbers().take(1)), [1])),
        "size": tf.reshape(TABLE.size(), [1]),
    }


def test_variables_and_tables_start_afresh_in_each_run(engine):
    for _ in range(2):
        update = succeeded(run_plan(counting_in_a_variable(), examples=numbers(2, 3, 4, 5, 6), engine=engine)).update
        assert {name: x.tolist() for name, x in update.items()} == {"count": 120, "word": [b"two"], "size": [2]}


@plan_of
def reading_too_early(feeds):
    return {"value": tf.raw_ops.ReadVariableOp(resource=variable("forgotten"), dtype=tf.int64)}


def test_an_unassigned_variable_is_named(engine):
    result = run_plan(reading_too_early(), engine=engine)
    assert (result.outcome, "forgotten" in result.message) == (Outcome.TENSORFLOW_ERROR, True)


def checked(n):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=n < 10, data=["n is too large:", n])]):
        return n + 0


@plan_of
def asserting(feeds):
    return {"sum": total(feeds.numbers().map(checked))}


def test_a_failed_assertion_does_not_quote_the_data():
    assert run_plan(asserting(), examples=numbers(98765), engine="tensorflow").message.endswith("assertion failed.")
    # Today's converter drops assertions, so the lite engine gets this one directly.
    with tf.Graph().as_default() as graph:
        result = checked(n := tf.compat.v1.placeholder(tf.int64, []))
    check = GraphDefReader(graph.as_graph_def().SerializeToString(), Limits()).graph([n.name], [result.name], [])
    with pytest.raises(ComputationError, match=r"assertion failed: n is too large:\.$"):
        call_repeatedly(check, [[1], [2], [3], [98765]])


def test_a_function_that_calls_itself_is_refused():
    model = schema.ModelT.InitFromPackedBuf(bytearray(load_plan(summing()).tflite_graph), 0)
    model.subgraphs[0].name, model.subgraphs[1].name = model.subgraphs[1].name, b"unused"
    with pytest.raises(ComputationError, match="calls itself"):
        read_tflite(pack(model), Limits())


def test_damage_to_the_flatbuffer_is_an_outcome():
    rng, graph = np.random.default_rng(0), load_plan(summing()).tflite_graph
    outcomes = set()
    for _ in range(400):
        damaged = bytearray(graph)
        damaged[rng.integers(len(graph))] ^= 1 << rng.integers(8)
        plan = edited(summing(), lambda plan, damaged=damaged: setattr(plan, "tflite_graph", bytes(damaged)))
        outcomes.add(run_plan(plan, examples=numbers(1, 2, 3)).outcome)
    assert {Outcome.SUCCESS, Outcome.TENSORFLOW_ERROR} <= outcomes
