"""What is fuzzed. Given any bytes, a target may raise one of our own errors, and nothing else."""

import contextlib
import functools
import gzip
import io
import os
import pickle
import random
import tempfile
from pathlib import Path
from unittest import mock

import attrs
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.message import DecodeError

import fl_client
from fl_client import checkpoints
from fl_client.checkpoints import table
from fl_client.cli.inspection import inspect_plan
from fl_client.common.errors import KernelError
from fl_client.common.tensors import strings
from fl_client.datasets.features import FeatureSpec
from fl_client.plan.loading import parse_plan
from fl_client.proto import plan_pb2
from fl_client.proto.example_pb2 import Example
from fl_client.runtime import native
from fl_client.runtime.kernels.parsing import parse_fixed_length
from fl_client.stores.formats import tfrecord
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories
from fl_client.stores.tables.examples import example

PLANS = Path(__file__).parents[2] / "plans"
LIMITS = fl_client.Limits(**dict.fromkeys(["plan_bytes", "example_bytes", "tensor_bytes", "output_bytes"], 1 << 22))
TARGETS = {}
SEPARATOR = b"<split>"


@attrs.frozen
class Target:
    read: object
    seeds: object

    def __call__(self, data):
        with contextlib.suppress(fl_client.FlClientError):
            self.read(data)


def target(seeds):
    def register(read):
        TARGETS[read.__name__] = Target(read, functools.cache(seeds))

    return register


@functools.cache
def sample(name):
    folder = PLANS / name
    checkpoint = folder / "checkpoint.ckp"
    return fl_client.load_plan(folder / "plan.pb"), {
        "examples": list(tfrecord.read_records(folder / "examples.tfrecord"))[:34],
        "checkpoint": fl_client.read_checkpoint(checkpoint) if checkpoint.exists() else None,
    }


def run(plan, **arguments):
    """Any outcome will do, but no exception."""
    return fl_client.run_plan(plan, engine="lite", timeout=0.5, limits=LIMITS, **arguments)


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def saved(data, name):
    (path := Path(_scratch().name) / name).write_bytes(data)
    return path


def _specs():
    plans = (plan_pb2.ClientOnlyPlan.FromString(path.read_bytes()) for path in sorted(PLANS.glob("*/plan.pb")))
    specs = [plan_pb2.ClientOnlyPlan(phase=plan.phase, tflite_graph=b"-").SerializeToString() for plan in plans]
    return [*specs, gzip.compress(specs[0], mtime=0)]


@target(_specs)
def plan(data):
    loaded = parse_plan(data, "it", LIMITS)
    like = next(
        (name for name in ("eligibility", "secure-aggregation") if name[:6].encode() in data), "constant-inputs"
    )
    original, arguments = sample(like)
    run(attrs.evolve(loaded, tflite_graph=original.tflite_graph), **arguments)


GRAPHS = ("digits", "secure-aggregation", "eligibility", "appended-slices")


@target(lambda: [sample(name)[0].tflite_graph + bytes([at]) for at, name in enumerate(GRAPHS)])
def flatbuffer(data):
    original, arguments = sample(GRAPHS[sum(data[-1:]) % len(GRAPHS)])
    damaged = attrs.evolve(original, tflite_graph=data or b"-")
    run(damaged, **arguments)
    inspect_plan(damaged, LIMITS)


@functools.cache
def _pickled_digits_model():
    """Unpickling gives a fresh copy many times faster than unpacking the flatbuffer does."""
    return pickle.dumps(schema.ModelT.InitFromPackedBuf(bytearray(sample("digits")[0].tflite_graph), 0))


@target(lambda: [bytes(8), bytes(range(24))])
def graph_structure(data):
    """Well-formed flatbuffers of senseless graphs, which get as far as the compiler. Each four bytes are one edit."""
    original, arguments = sample("digits")
    model = pickle.loads(_pickled_digits_model())
    step = max(model.subgraphs[1:], key=lambda subgraph: len(subgraph.operators))
    for kind, which, position, value in (
        np.frombuffer(data[: min(len(data), 24) // 4 * 4], np.uint8).reshape(-1, 4).tolist()
    ):
        operator = step.operators[which % len(step.operators)]
        operator.inputs, position = list(operator.inputs), position % len(operator.inputs)
        tensor = step.tensors[operator.inputs[position]]
        if kind % 4 == 0:
            operator.inputs[position] = value % len(step.tensors)
        elif kind % 4 == 1:
            operator.opcodeIndex = value % len(model.operatorCodes)
        elif kind % 4 == 2:
            tensor.type = value % 10
        elif (content := model.buffers[tensor.buffer].data) is not None and len(content):
            content[kind // 4 % len(content)] = value
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    edited = attrs.evolve(original, tflite_graph=bytes(builder.Output()))
    with mock.patch.dict(os.environ, FL_CLIENT_DISABLE="all"):
        plain = run(edited, **arguments)
    fast = run(edited, **arguments)
    if plain.outcome is fl_client.Outcome.SUCCESS and fast.outcome is not fl_client.Outcome.INTERRUPTED:
        assert {name: x.shape for name, x in fast.update.items()} == {
            name: x.shape for name, x in plain.update.items()
        }, fast.message


@target(lambda: [sample("digits")[0].graph_def])
def graph_def(data):
    original, arguments = sample("digits")
    damaged = attrs.evolve(original, tflite_graph=b"", graph_def=data or b"-")
    run(damaged, **arguments)
    inspect_plan(damaged, LIMITS)


TENSORS = {"a": np.ones((2, 3), np.float32), "b": np.array([b"x", b""], object), "c": np.int64(-1)}


@target(
    lambda: [checkpoints.encode(TENSORS), checkpoints.encode(TENSORS, "fcv1"), checkpoints.encode(TENSORS) + bytes(8)]
)
def checkpoint(data):
    fl_client.read_checkpoint(data, limits=LIMITS)


@target(
    lambda: [
        SEPARATOR.join(entry.value for entry in table.read_table(checkpoints.encode(TENSORS | {"d": np.float16(1)})))
    ]
)
def checkpoint_records(data):
    """Behind sound checksums, which random damage would never get past."""
    fl_client.read_checkpoint(
        b"".join(table.write_table({b"k" * at: [value] for at, value in enumerate(data.split(SEPARATOR))}))
    )


def _record_files():
    tfrecord.write_records(path := saved(b"", "seed"), [b"one", b"", b"three"])
    return [path.read_bytes(), gzip.compress(path.read_bytes(), mtime=0)]


@target(_record_files)
def records(data):
    list(tfrecord.read_records(saved(data, "records"), LIMITS))


def _digit_with_an_unread_feature():
    digit = Example.FromString(sample("digits")[1]["examples"][0])
    digit.MergeFromString(example(**{"a name that is long enough to be damaged often": 1}))
    return [digit.SerializeToString(deterministic=True)]


@target(_digit_with_an_unread_feature)
def examples(data):
    """A run ends alike with either parser. The damage is in a later batch, since Python parses the first for both."""
    loaded, arguments = sample("digits")
    run_it = functools.partial(
        fl_client.run_plan, loaded, checkpoint=arguments["checkpoint"], examples=[*arguments["examples"][:31], data]
    )
    with mock.patch.dict(os.environ, FL_CLIENT_DISABLE="parse_in_c"):
        in_python = run_it()
    in_c = run_it()
    assert in_c.outcome is in_python.outcome
    assert in_c.update_bytes == in_python.update_bytes


@target(
    lambda: [
        example(f=[1.5] * 3, i=[-1, 300], s="text", other=1),
        example(s="", f=[0.0] * 3, größe="unread"),
    ]
)
def c_parser(data):
    """C may leave an example to Python. What it accepts, Python must accept too, and read the same values."""
    features = ((b"f", "f", 3, b""), (b"i", "i", 2, bytes(16)), (b"s", "O", 1, b""))
    floats, integers, texts = np.empty(3, np.float32), np.empty(2, np.int64), [b""]
    if not native.module.parse_examples((data,), features, (floats, integers, texts)):
        return
    nothing, keys = strings([]), strings([b"f", b"i", b"s"])
    defaults = np.empty(0, np.float32), np.zeros(2, np.int64), nothing
    try:
        wanted = parse_fixed_length(
            strings([data]), nothing, nothing, keys, nothing, *defaults, dense_shapes=((3,), (2,), ())
        )
    except (DecodeError, KernelError) as error:
        raise AssertionError("C accepts what Python rejects") from error
    np.testing.assert_equal([[floats], [integers], texts], [list(each) for each in wanted])


def _tables():
    np.savez(archive := io.BytesIO(), x=np.ones((2, 2)), s=["a", "b"])
    return [
        b'Title\nx_0;X_1;s\n1,5;2;"a\nb"\n',
        b'x,s\n"[1, 2]",a\n',
        b'{"x": [1, 2.5], "s": "a"}\n{}',
        b'[{"x": "1 2"}]',
        archive.getvalue(),
    ]


@target(_tables)
def tables(data):
    x = FeatureSpec(name="x", dtype=np.dtype("f4"), shape=(2,), layout="fixed", required=True)
    s = FeatureSpec(name="s", dtype=np.dtype(object), shape=(-1,), layout="variable", required=False)
    for features in ([x, s], None):
        with contextlib.suppress(fl_client.FlClientError):
            (store,) = as_factories(saved(data, "table"), Needs(features=features, limits=LIMITS))
            list(store.create_iterator(fl_client.ExampleSelector()))


def mutations(seeds, count):
    """A quick, seeded stand-in for a fuzzer."""
    chance = random.Random(0)
    for _ in range(count):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.choice([1, 1, 2, 5])):
            at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 1, 2, 4])
            patch = chance.choice(
                [chance.randbytes(size), b"\xff" * size, bytes(size), bytes([chance.randrange(12)] * size)]
            )
            data[at : at + size] = chance.choice([patch] * 6 + [b"", patch * 2])
        yield bytes(data)
