"""What a GraphDef has and a flatbuffer lacks: pruning, lasting state, Switch and Merge, and nested functions."""

import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compat import v1
from tensorflow.python.ops import control_flow_ops, control_flow_util

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.runtime.failures import OutOfRangeError
from fl_client.runtime.readers.graphdef import GraphDefReader
from fl_client.runtime.resolver import resolve
from tests.support.runtime import run_context
from tests.support.sessions import OurSession, assert_same_runs, our_session
from tests.support.tensorflow_oracle import raw

SHAPE = (40, 30)  # large enough to be updated in place


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def _v1_control_flow(monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)


def names(*tensors):
    return [tensor.name for tensor in tf.nest.flatten(tensors)]


def read(graph_def, feeds=(), fetches=(), targets=(), limits=None):
    return GraphDefReader(graph_def.SerializeToString(), limits or Limits()).graph(feeds, fetches, targets)


def initial_value(variable):
    return tf.cond(v1.is_variable_initialized(variable), variable.read_value, lambda: variable.initial_value)


def node_named(graph_def, name):
    return next(node for node in graph_def.node if node.name == name)


def test_any_tensor_can_be_fed_and_what_leads_to_it_is_pruned(graph):
    first, second = tf.unstack(v1.placeholder(tf.float32, [2, 3]) * 2)
    default = v1.placeholder_with_default(5.0, [])
    feeds = {first.name: [1, 2, 3], second.name: [4, 5, 6]}
    fetches = names(first * second + default, second)
    assert_same_runs(
        graph, [{"fetches": fetches, "feeds": feeds}, {"fetches": fetches, "feeds": feeds | {default.name: 7}}]
    )


def test_names_may_leave_out_the_output(graph):
    tf.negative(v1.placeholder(tf.int32, [], "x"), "y")
    with our_session(graph) as session:
        assert session.run(["y"], ["y:0", "x"], {"x": 3}) == [-3]


def test_the_order_of_the_nodes_in_the_file_does_not_matter(graph):
    counter = v1.Variable(1.0, use_resource=True)
    with tf.control_dependencies([counter.initializer]), tf.control_dependencies([counter.assign_add(2.0)]):
        result = counter.read_value() * 2
    graph_def = graph.as_graph_def()
    graph_def.node.reverse()
    with run_context() as context:
        assert OurSession(graph_def.SerializeToString(), context).run(names(result)) == [6]


@pytest.mark.parametrize("use_resource", [True, False])
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: v1.train.GradientDescentOptimizer(0.1),
        lambda: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        lambda: v1.train.AdamOptimizer(0.1),
    ],
)
@pytest.mark.usefixtures("_v1_control_flow")
def test_variables_last_between_runs(graph, use_resource, optimizer):
    weights = v1.Variable(np.arange(6, dtype=np.float32).reshape(3, 2), use_resource=use_resource)
    follower = v1.Variable(initial_value(weights) * 2, use_resource=use_resource)
    x = v1.placeholder(tf.float32, [None, 3])
    step = optimizer().minimize(tf.reduce_sum(tf.tanh(x @ weights / 9) * follower[0]))
    scattered = v1.scatter_add(follower, [2, 2], [[1.0, 2.0], [3.0, 4.0]])
    is_ready = names(v1.is_variable_initialized(weights))
    state = {"fetches": names(tf.identity(weights), tf.identity(follower))}
    training = {"targets": [step.name], "feeds": {x.name: [[1, -2, 3], [0, 1, -1]]}}
    start = {"targets": [v1.global_variables_initializer().name]}
    others = {"fetches": names(tf.identity(scattered), tf.identity(v1.assign_sub(weights, np.ones((3, 2), "f"))))}
    runs = [{"fetches": is_ready}, start, {"fetches": is_ready}, training, training, state, others, state]
    assert_same_runs(graph, runs, 1e-4)


@pytest.mark.parametrize("use_resource", [True, False])
def test_an_assignment_of_another_shape_is_refused(graph, use_resource):
    variable, value = v1.Variable([1.0, 2.0], use_resource=use_resource), v1.placeholder(tf.float32)
    assignment = (
        raw("AssignVariableOp")(variable.handle, value, validate_shape=True) if use_resource else variable.assign(value)
    )
    with our_session(graph) as session:
        session.run(targets=[variable.initializer.name])
        with pytest.raises(ComputationError, match="shape"):
            session.run(targets=[assignment.name], feeds={value.name: [1, 2, 3]})


def test_tables_iterators_and_seeded_streams_last_between_runs(graph):
    table = raw("HashTableV2")(tf.string, tf.int64)
    iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(9))
    start = [raw("InitializeTableV2")(table, ["a"], np.array([7])).name, iterator.initializer.name]
    found, noise = raw("LookupTableFindV2")(table, ["a", "b"], np.int64(-1)), tf.random.normal([3], seed=1)
    fetches = names(found, iterator.get_next(), noise)
    assert_same_runs(graph, [{"targets": start}, {"fetches": fetches}, {"fetches": fetches[::-1]}], 1e-4)


def test_the_calls_of_a_function_share_its_seeded_stream(graph):
    draw = tf.function(lambda: raw("RandomUniform")([3], tf.float32, seed=1, seed2=2))
    first, second = names(draw(), draw())
    with our_session(graph) as together, our_session(graph) as in_turn:
        np.testing.assert_array_equal(together.run([first, second]), [*in_turn.run([first]), *in_turn.run([first])])


def test_unseeded_noise_takes_its_key_from_the_operating_system(graph, monkeypatch):
    noise = names(raw("RandomStandardNormal")([4], tf.float32))

    def drawn_with(entropy):
        monkeypatch.setattr("fl_client.runtime.kernels.philox.os", type("os", (), {"urandom": lambda n: entropy * n}))
        with our_session(graph) as session:
            return session.run(noise)[0].tolist()

    assert drawn_with(b"a") == drawn_with(b"a")
    assert drawn_with(b"a") != drawn_with(b"b")


def test_reading_past_the_end_is_an_error_of_its_own(graph):
    iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(1))
    element = names(tf.function(iterator.get_next)())
    with our_session(graph) as session:
        session.run(targets=[iterator.initializer.name])
        session.run(element)
        with pytest.raises(OutOfRangeError):
            session.run(element)


def test_timestamp(graph, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1234.5)
    now = names(tf.timestamp())
    with our_session(graph) as session:
        assert session.run(now) == [1234.5]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("_v1_control_flow")
def test_random_conditionals(graph, seed):
    chance = random.Random(seed)
    flags, x = tf.unstack(fed := v1.placeholder(tf.bool, [3])), v1.placeholder(tf.float32, [2])
    counters = []

    def counted(value):
        with tf.init_scope(), tf.control_dependencies(None):
            counters.append(v1.Variable(0.0, use_resource=chance.random() < 0.5))
        return value + counters[-1].assign_add(1.0)

    def branch(value, depth):
        predicate = chance.choice([*flags, value[0] > 1])
        return tf.cond(predicate, lambda: expression(value, depth - 1), lambda: expression(value, depth - 1))

    def expression(value, depth):
        leaves = [lambda: value, lambda: tf.constant([1.0, -1.0]), lambda: counted(value), lambda: value * x]
        forks = [lambda: branch(value, depth), lambda: branch(branch(value, depth), depth) - value]
        return chance.choice(leaves + forks * 3 if depth else leaves)()

    result = names(branch(x, 3))
    runs = [{"fetches": result, "feeds": {fed.name: bits, x.name: [1.5, -2]}} for bits in np.ndindex(2, 2, 2)]
    start, counts = v1.global_variables_initializer(), names([tf.identity(counter) for counter in counters])
    assert "Switch" in {op.type for op in graph.get_operations()}
    assert_same_runs(graph, [{"targets": [start.name]}, *runs, {"fetches": counts}])


def test_merges_that_are_no_plain_conditional(graph):
    first, second = v1.placeholder(tf.bool, []), v1.placeholder(tf.bool, [])
    neither, only_second = control_flow_ops.switch(control_flow_ops.switch(1, first)[0], second)
    partial, _ = control_flow_ops.merge([only_second + 10, control_flow_ops.switch(2, first)[1]])
    fetches = names(*control_flow_ops.merge([partial * 2, neither]))
    runs = [{"fetches": fetches, "feeds": {first.name: a, second.name: b}} for a, b in np.ndindex(2, 2)]
    assert_same_runs(graph, runs)


def test_a_result_on_the_branch_not_taken_is_an_error(graph):
    dead, _ = control_flow_ops.switch(1, tf.constant(True))
    with our_session(graph) as session, pytest.raises(ComputationError, match="branch that was not taken"):
        session.run(names(dead))


@pytest.mark.usefixtures("_v1_control_flow")
def test_a_v1_loop_is_refused_by_name(graph):
    result = tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [0])
    with pytest.raises(ComputationError, match=r"Enter, Exit, LoopCond, NextIteration\..*`engine='tensorflow'`"):
        resolve(read(graph.as_graph_def(), fetches=names(result)))


def test_a_dtype_that_we_lack_is_refused(graph):
    result = tf.cast(tf.constant(1), tf.dtypes.experimental.int4)
    with pytest.raises(ComputationError, match="cannot run here: Cast"):
        resolve(read(graph.as_graph_def(), fetches=names(result)))


def random_statements(chance, variables, depth):
    """A function that changes the variables, given a number."""
    a, b, c = chance.sample(variables, 3)
    rows = chance.choices(range(SHAPE[0]), k=3)

    def swap(_):
        old = a.read_value()
        a.assign(b)
        b.assign(old)

    def adam(x):
        c.assign(tf.abs(c))
        raw("ResourceApplyAdam")(a.handle, b.handle, c.handle, 0.8, 0.9, 0.01, 0.9, 0.99, 0.1, tf.sin(a + x))

    choices = [
        swap,
        adam,
        lambda x: a.assign(b),
        lambda x: a.assign(tf.ones(SHAPE)),
        lambda x: a.assign_add(tf.tanh(b) * x),
        lambda x: a.assign_sub(tf.cos(b) @ tf.tanh(c[:30]) / 30),
        lambda x: a.scatter_add(tf.IndexedSlices(tf.sin(b.sparse_read(rows)), rows)),
        lambda x: a.assign_add(tf.fill(raw("VariableShape")(b.handle), b.gather_nd([1, 2]) / 4)),
        lambda x: raw("ResourceApplyGradientDescent")(a.handle, x, tf.sin(b)),
        lambda x: raw("ResourceApplyKerasMomentum")(a.handle, b.handle, 0.1, tf.sin(c), 0.5, use_nesterov=True),
    ]
    if depth:
        inner, other = (random_statements(chance, variables, depth - 1) for _ in range(2))
        choices += 2 * [
            tf.function(inner, autograph=False),
            lambda x: tf.cond(x > 0.25, lambda: inner(x), lambda: other(x)),
            lambda x: tf.switch_case(tf.cast(x * 9, tf.int32) % 3, [lambda: inner(x), lambda: x, lambda: other(x)]),
            lambda x: tf.while_loop(lambda y: y < 0.35, lambda y: [inner(y) + 0.2], [x]),
            lambda x: tf.data.Dataset.range(2).reduce(x, lambda y, _: inner(y)),
        ]
    statements = chance.choices(choices, k=3)

    def run(x):
        for statement in statements:
            statement(x)
        return x

    return run


def variables_and_start(count):
    rng = np.random.default_rng(0)
    variables = [tf.Variable(rng.normal(size=SHAPE).astype(np.float32)) for _ in range(count)]
    return variables, v1.global_variables_initializer()


def after(start, function):
    with tf.control_dependencies([start]):
        return names(tf.function(function, autograph=False)())


def variable_ops_in_functions(main):
    inside = (node for outer in main.nodes for callee in outer.callees() for node in callee.all_nodes())
    return {node.op for node in inside if "Variable" in node.op or node.op.startswith("Resource")}


@pytest.mark.parametrize("seed", range(10))
def test_random_loops_over_variables(graph, seed):
    variables, start = variables_and_start(4)
    step = random_statements(random.Random(seed), variables, 2)

    def train():
        before = variables[0].read_value()
        steps = tf.data.Dataset.from_tensor_slices([0.1, 0.2, 0.3, 0.4, 0.1])
        total = steps.reduce(0.0, lambda total, x: total + step(x))
        return total, before, [variable.read_value() for variable in variables]

    fetches = after(start, train)
    assert variable_ops_in_functions(read(graph.as_graph_def(), fetches=fetches)) == set()
    assert_same_runs(graph, [{"fetches": fetches}, {"fetches": names(list(map(tf.identity, variables)))}], 1e-3)


def _through_the_dataset(a, b):
    seen = tf.data.Dataset.range(3).map(lambda _: a[0, 0])
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    return seen.with_options(options).reduce(0.0, lambda total, x: total + x + a.assign_add(b)[0, 0])


def _written_by_the_condition(a, b):
    return tf.while_loop(lambda i: i + 0 * a.assign_add(b)[0, 0] < 3, lambda i: [i + 1], [0.0])


def _partly_out_of_reach(a, b):
    def step(total, _):
        raw("ResourceApplyMomentum")(b.handle, a.handle, 0.1, tf.ones(SHAPE), 0.5)
        return total

    return _written_by_the_condition(a, b), tf.data.Dataset.range(3).reduce(0.0, step)


@pytest.mark.parametrize("loop", [_through_the_dataset, _written_by_the_condition, _partly_out_of_reach])
def test_variables_that_a_loop_cannot_carry(graph, loop):
    (a, b), start = variables_and_start(2)
    fetches = after(start, lambda: (loop(a, b), a.read_value(), b.read_value()))
    assert_same_runs(graph, [{"fetches": fetches}], 1e-4)


def test_a_variable_with_two_handles_is_not_carried(graph):
    (a, b), start = variables_and_start(2)
    twin = raw("VarHandleOp")(tf.float32, SHAPE, shared_name=a.handle.op.get_attr("shared_name"))

    def step(total, _):
        with tf.control_dependencies([a.assign_add(b)]):
            return total + raw("ReadVariableOp")(twin, tf.float32)[0, 0]

    assert_same_runs(graph, [{"fetches": after(start, lambda: tf.data.Dataset.range(4).reduce(0.0, step))}], 1e-4)


def test_an_update_of_another_shape_is_refused_in_a_loop_too(graph):
    (a,), start = variables_and_start(1)
    delta = v1.placeholder_with_default(1.0, None)
    fetches = after(start, lambda: tf.data.Dataset.range(2).reduce(0.0, lambda *_: a.assign_add(delta)[0, 0]))
    with our_session(graph) as session, pytest.raises(ComputationError, match="variable's shape"):
        session.run(fetches)


def test_a_function_may_be_called_by_its_name(graph):
    split = tf.function(lambda x: (x + 1, tf.cast(x, tf.int32)))
    fetches = names(tf.function(lambda x: split(x)[::-1])(tf.constant(2.5)))
    graph_def = graph.as_graph_def()
    call = next(node for node in graph_def.node if node.op == "PartitionedCall")
    call.op = call.attr["f"].func.name
    call.ClearField("attr")
    with tf.Graph().as_default() as edited:
        tf.import_graph_def(graph_def, name="")
    assert_same_runs(edited, [{"fetches": fetches}])


def test_functions_that_each_call_the_next_twice_are_not_inlined_without_end():
    graph_def = v1.GraphDef(node=[{"name": "x", "op": "Timestamp"}, {"name": "y", "op": "f30", "input": ["x"]}])
    for level in range(31):
        inner, real = f"f{level - 1}" if level else "Neg", {"T": {"type": tf.float64.as_datatype_enum}}
        graph_def.library.function.add(
            signature={
                "name": f"f{level}",
                "input_arg": [{"name": "x", **real["T"]}],
                "output_arg": [{"name": "y", **real["T"]}],
            },
            node_def=[
                {"name": "a", "op": inner, "input": ["x"], "attr": real},
                {"name": "b", "op": inner, "input": ["a:y:0"], "attr": real},
            ],
            ret={"y": "b:y:0"},
        )
    assert sum(1 for _ in read(graph_def, fetches=["y"]).all_nodes()) < 100_000


def test_constants_that_leave_out_their_repeats_count_together():
    short = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1 << 17}]}, "float_val": [1, 2]}
    attributes = {"dtype": {"type": 1}, "value": {"tensor": short}}
    graph_def = v1.GraphDef(node=[{"name": f"c{n}", "op": "Const", "attr": attributes} for n in range(9)])
    with pytest.raises(ComputationError, match="tensor_bytes"):
        read(graph_def, fetches=[node.name for node in graph_def.node], limits=Limits(tensor_bytes=1 << 20))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda node: node.input.append("^y"), "'y' depends on itself"),
        (lambda node: node.input.append("^z"), "node 'z', which it does not contain"),
        (lambda node: node.input.append("c:1"), "an output that node 'c' does not have"),
        (lambda node: setattr(node, "name", "x"), "same name"),
        (lambda node: setattr(node.attr["num"], "i", 1 << 40), "far more outputs"),
        (lambda node: setattr(node.attr["axis"], "s", b"0"), "attribute 'axis' of node 'y' .Unpack. must be .* int"),
        (lambda node: node.attr.pop("T"), "attribute 'T' of node 'y' .Unpack. is missing"),
        (
            lambda node: setattr(node, "op", "Placeholder") or node.attr["dtype"].CopyFrom(node.attr["T"]),
            "nothing feeds",
        ),
    ],
)
def test_a_malformed_graph_is_refused_with_its_cause(graph, damage, message):
    tf.constant(1, name="c")
    tf.unstack(v1.placeholder(tf.float32, [2], "x"), name="y")
    graph_def = graph.as_graph_def()
    damage(node_named(graph_def, "y"))
    with pytest.raises(ComputationError, match=message):
        read(graph_def, ["x"], ["y"])
