"""Each limit lets through what is below it, and refuses the rest before allocating it."""

import gzip
import sqlite3
import tracemalloc
import zlib
from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from fl_client import InvalidArgumentError, Limits, Outcome, load_plan, read_checkpoint, run_plan
from fl_client.authoring.conversion import pack
from fl_client.common.errors import ComputationError
from fl_client.runtime import native
from fl_client.runtime.readers.tflite import read_tflite
from fl_client.stores.formats import tfrecord
from fl_client.stores.tables.examples import example
from tests.support.cli import in_process
from tests.support.paths import DIGITS, PLANS, files_of
from tests.support.plans import edited, numbers, plan_of, succeeded, summing, total
from tests.support.tables import runner_data

MB = 1 << 20


def refused(name, plan, size=MB, **arguments):
    """Also checks that Python and NumPy allocated little."""
    tracemalloc.start()
    try:
        result = run_plan(plan, limits=Limits(**{name: size}), **arguments)
        still_held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert f"exceeds the limit {name}={size:,}" in result.message
    assert f"`limits=Limits({name}=SIZE)`" in result.message
    assert peak - still_held < 24 * MB  # NumPy reports an allocation that it was refused, too, and never as freed
    return result.outcome


def test_plans(tmp_path):
    (bomb := tmp_path / "bomb.pb").write_bytes(gzip.compress(bytes(64 * MB)))
    with (sparse := tmp_path / "sparse.pb").open("wb") as file:
        file.truncate(64 * MB)
    for plan in (bomb, bomb.read_bytes(), sparse, "/dev/zero"):
        assert refused("plan_bytes", plan) is Outcome.INVALID_ARGUMENT
    assert load_plan(gzip.compress(summing()), limits=Limits(plan_bytes=len(summing()))).kind == "federated"
    with pytest.raises(InvalidArgumentError, match="plan_bytes"):
        load_plan(summing(), limits=Limits(plan_bytes=len(summing()) - 1))


def test_checkpoints():
    content = (DIGITS / "checkpoint.ckp").read_bytes()
    for checkpoint in (DIGITS / "checkpoint.ckp", content, "/dev/zero"):
        outcome = refused("checkpoint_bytes", **files_of(DIGITS) | {"checkpoint": checkpoint}, size=len(content) - 1)
        assert outcome is Outcome.INVALID_ARGUMENT
    assert read_checkpoint(content, limits=Limits(checkpoint_bytes=len(content)))


def huge_row(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE t AS SELECT zeroblob({32 * MB}) AS n")


LARGE_EXAMPLES = {
    "a.tfrecord": lambda path: path.write_bytes(tfrecord._header(2**40)),
    "a.tfrecord.gz": lambda path: tfrecord.write_records(path, [bytes(32 * MB)]),
    "a.tfrecord.z": lambda path: path.write_bytes(zlib.compress(tfrecord._header(32 * MB) + bytes(32 * MB))),
    "a.pb": lambda path: path.write_bytes(runner_data(numbers=[bytes(32 * MB)])),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(b"n\n" + b"1" * 32 * MB)),
    "quoted.csv.gz": lambda path: path.write_bytes(gzip.compress(b'n\n"' + (b"1" * 999 + b"\n") * 32_000)),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(b'{"n": "' + b"1" * 32 * MB)),
    "a.npz": lambda path: np.savez_compressed(path, n=np.zeros((1, 32 * MB), np.uint8)),
    "a.db": huge_row,
}


@pytest.mark.parametrize("name", LARGE_EXAMPLES)
def test_examples_in_files(name, tmp_path, engine):
    LARGE_EXAMPLES[name](tmp_path / name)
    assert (
        refused("example_bytes", summing(), examples=tmp_path / name, engine=engine) is Outcome.EXAMPLE_ITERATOR_ERROR
    )


def test_examples_from_the_host(engine):
    (one,) = numbers(1)
    refused("example_bytes", summing(), len(one) - 1, examples=[one], engine=engine)
    succeeded(run_plan(summing(), examples=[one], engine=engine, limits=Limits(example_bytes=len(one))))


def small_ints(n):
    return tf.cast(n, tf.int32)


GROWING = {
    "fill": lambda n: tf.fill([n, n], tf.cast(n, tf.float32)),
    "tile": lambda n: tf.tile([[1.0, 2.0]], [n, n]),
    "range": lambda n: tf.range(n * n),
    "one-hot": lambda n: tf.one_hot(tf.range(n), small_ints(n)),
    "pad": lambda n: tf.pad([[1.0]], [[n, 0], [0, n]]),
    "broadcast": lambda n: tf.broadcast_to(tf.cast(n, tf.float32), [n, n]),
    "random": lambda n: tf.random.stateless_uniform([n, n], [1, 2]),
    "segments": lambda n: tf.math.unsorted_segment_sum([1.0], [0], small_ints(n * n)),
    "scatter": lambda n: tf.scatter_nd([[0, 0]], [1.0], small_ints([n, n])),
    "resize": lambda n: tf.image.resize(tf.ones([1, 2, 2, 1]), small_ints([n, n])),
    "warp": lambda n: tf.raw_ops.ImageProjectiveTransformV2(
        images=tf.ones([1, 2, 2, 1]),
        transforms=tf.ones([1, 8]),
        output_shape=small_ints([n, n]),
        interpolation="NEAREST",
    ),
    "a fallback to TensorFlow": lambda n: tf.raw_ops.StatelessRandomUniformFullInt(
        shape=[n, n], seed=[1, 2], dtype=tf.int32
    ),
}
ONLY_ON_LITE = {
    "outer sum": lambda n: tf.range(n)[:, None] + tf.range(n),
    "outer product": lambda n: tf.matmul(
        tf.cast(tf.range(n)[:, None], tf.float32), tf.cast(tf.range(n)[None], tf.float32)
    ),
    "gather": lambda n: tf.gather(tf.range(n)[None], tf.range(n) // n),
    "text": lambda n: tf.strings.length(
        tf.strings.reduce_join(tf.fill([n], tf.strings.reduce_join(tf.fill([n], "a"))))
    ),
    "a fallback's inferred shape": lambda n: tf.linalg.tensor_diag(tf.cast(tf.range(n), tf.float32)),
    "a fallback to LiteRT": lambda n: tf.nn.depth_to_space(tf.broadcast_to(1.0, [1, n, n, 4]), 2),
}


@pytest.mark.parametrize("name", [*GROWING, *ONLY_ON_LITE])
def test_tensors_that_grow_with_the_data(name, engine):
    if name in ONLY_ON_LITE and engine != "lite":
        pytest.skip("only isolation bounds these on TensorFlow's engine")
    grow = (GROWING | ONLY_ON_LITE)[name]
    plan = plan_of(
        lambda feeds: {"sum": total(feeds.numbers().map(lambda n: tf.cast(tf.reduce_max(grow(n)), tf.int64)))}
    )()
    succeeded(run_plan(plan, examples=numbers(*[5] * 6), engine=engine, limits=Limits(tensor_bytes=MB)))
    for examples in (numbers(8765), numbers(*[5] * 6, 8765)):  # while tracing, and once compiled
        assert refused("tensor_bytes", plan, examples=examples, engine=engine) is Outcome.TENSORFLOW_ERROR


def test_a_constant_or_a_shape_that_is_known_in_advance(engine):
    def grow(plan):
        graph_def = tf.compat.v1.GraphDef.FromString(plan.graph)
        (constant,) = (node.attr["value"].tensor for node in graph_def.node if node.name == "large")
        constant.tensor_shape.dim[0].size = 2**34
        model = schema.ModelT.InitFromPackedBuf(bytearray(plan.tflite_graph), 0)
        (tensor,) = (each for each in model.subgraphs[0].tensors if each.name == b"large")
        tensor.shape, tensor.buffer, tensor.isVariable = [2**17, 2**17], 0, True
        plan.graph, plan.tflite_graph = graph_def.SerializeToString(), pack(model)

    refused(
        "tensor_bytes",
        edited(plan_of(lambda _: {"a": tf.constant(1.0, shape=[9], name="large")})(), grow),
        engine=engine,
    )
    outer = plan_of(lambda feeds: {"a": tf.reduce_max((x := tf.fill([9000], total(feeds.numbers())))[:, None] + x)})
    refused("tensor_bytes", outer(), examples=[], engine=engine)


def test_a_kernels_working_arrays_count_too():
    plan = plan_of(lambda feeds: {"top": tf.math.top_k(tf.fill([total(feeds.numbers())], 1.0)).values})()
    refused("tensor_bytes", plan, examples=numbers(MB // 5))  # the floats fit; the indices that sort them do not


def test_the_hosts_own_arrays_are_not_held_to_the_limit():
    def examples():
        yield example(n=int(np.ones(MB).sum()))

    assert native.IS_BUILT
    assert succeeded(run_plan(summing(), examples=examples, limits=Limits(tensor_bytes=MB))).update == {"sum": MB}
    assert np.ones(MB).nbytes > MB


@plan_of
def writing_many_files(feeds):
    def write(count, n):
        with tf.control_dependencies([tf.io.write_file(feeds.output_path + tf.as_string(count), "x" * 1000)]):
            return count + n

    return {"count": feeds.numbers().reduce(np.int64(0), write)}


def test_outputs(engine, tmp_path):
    (output := tmp_path / "update").write_text("older")
    refused("output_bytes", **files_of(DIGITS), size=5000, output=output, engine=engine)
    refused("output_bytes", writing_many_files(), 20_000, examples=numbers(*[1] * 30), engine=engine)
    assert output.read_text() == "older"
    # The same file again and again takes no more room.
    succeeded(
        run_plan(writing_many_files(), examples=numbers(*[0] * 30), engine=engine, limits=Limits(output_bytes=20_000))
    )


def test_queries_over_endless_stores():
    refused("output_bytes", PLANS / "direct-query/plan.pb", 10_000, examples=lambda: iter(lambda: b"", None))
    refused(
        "output_bytes",
        PLANS / "example-query/plan.pb",
        10_000,
        examples=lambda: iter(lambda: {"word": "a", "uses": 1}, None),
    )


def nested(depth):
    def level(remaining, n):
        return (
            n
            if not remaining
            else tf.while_loop(lambda x: x < remaining, lambda x: level(remaining - 1, x) + 1, [n])[0]
        )

    return plan_of(lambda feeds: {"n": tf.function(level, autograph=False)(depth, total(feeds.numbers()))})()


def test_nesting(engine):
    plan = nested(6)
    assert succeeded(run_plan(plan, examples=[], engine=engine, limits=Limits(call_depth=7))).update == {"n": 6}
    refused("call_depth", plan, 5, examples=[], engine=engine)


def test_a_chain_of_datasets_that_is_too_deep_is_an_outcome():
    def chain(feeds):
        def longer(i, handle):
            return i + 1, tf.data.experimental.to_variant(tf.data.experimental.from_variant(handle, spec).take(9))

        spec, start = tf.TensorSpec([], tf.int64), tf.data.experimental.to_variant(feeds.numbers())
        _, handle = tf.while_loop(lambda i, _: i < 30_000, longer, [0, start])
        return {"sum": total(tf.data.experimental.from_variant(handle, spec))}

    assert "nest too deep" in run_plan(plan_of(chain)(), examples=numbers(1)).message


def test_a_flatbuffer_that_names_the_same_bytes_again_and_again():
    model = schema.ModelT.InitFromPackedBuf(bytearray(load_plan(summing()).tflite_graph), 0)

    class Shared(schema.OperatorCodeT):
        offset = None

        def Pack(self, builder):  # noqa: N802
            self.offset = self.offset or super().Pack(builder)
            return self.offset

    model.operatorCodes += [Shared(customCode=b"x" * 100_000)] * 10_000
    with pytest.raises(ComputationError, match="over and over"):
        read_tflite(pack(model), Limits())


def test_settings(capsys, tmp_path):
    run = ["run-plan", DIGITS / "plan.pb", "--output", tmp_path / "u", "--limit"]
    assert "tensor_bytes=4,096" in in_process(capsys, *run, "tensor_bytes=4K").err
    assert [in_process(capsys, *run, text).code for text in ("tensor-bytes=1.5GiB", "size=1", "call_depth=0")] == [
        0,
        2,
        3,
    ]
    assert run_plan(summing(), limits={"plan_bytes": 1}).outcome is Outcome.INVALID_ARGUMENT
