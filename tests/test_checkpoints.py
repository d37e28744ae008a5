"""Checkpoints against TensorFlow's reader and writer, and under damage."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fl_client import CheckpointError, checkpoints, read_checkpoint, write_checkpoint
from fl_client.checkpoints import tf_v1
from fl_client.checkpoints.slices import Region, SavedSlice
from fl_client.common.tensors import strings
from fl_client.proto.checkpoint_pb2 import FcV1Tensor
from tests.support.cli import WITHOUT_TENSORFLOW, finish, python

DTYPES = "bool int8 uint8 int16 uint16 int32 int64 float16 float32 float64 complex64 complex128"
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
TEXTS = st.lists(st.binary(max_size=5), max_size=4).map(strings)
NAMES = st.text("ab/\0ü", min_size=1, max_size=4)


def tensors(dtypes):
    return st.dictionaries(
        NAMES, arrays.arrays(st.sampled_from(dtypes.split()), SHAPES) | TEXTS, min_size=1, max_size=4
    )


def assert_identical(got, want):
    assert {name: (x.dtype, x.shape) for name, x in got.items()} == {
        name: (x.dtype, x.shape) for name, x in want.items()
    }
    for name, tensor in want.items():
        np.testing.assert_array_equal(got[name], tensor)


def tensorflow_saves(path, names, specs, values):
    tf.raw_ops.SaveSlices(
        filename=str(path), tensor_names=names, shapes_and_slices=specs, data=[constant(x) for x in values]
    )


def constant(x):
    return tf.constant(x, tf.as_dtype(x.dtype))


def tensorflow_restores(path, name, like, spec=""):
    dtypes = [tf.as_dtype(like.dtype)]
    return tf.raw_ops.RestoreV2(prefix=str(path), tensor_names=[name], shape_and_slices=[spec], dtypes=dtypes)[
        0
    ].numpy()


@given(tensors(DTYPES))
def test_tensorflow_reads_ours_and_we_read_its(tmp_path_factory, want):
    folder = tmp_path_factory.mktemp("checkpoints")
    write_checkpoint(folder / "ours", want)
    assert_identical(
        {name: np.asarray(tensorflow_restores(folder / "ours", name, x)) for name, x in want.items()}, want
    )
    tensorflow_saves(folder / "its", list(want), [""] * len(want), want.values())
    assert_identical(read_checkpoint(folder / "its"), want)


def test_many_and_large_tensors_from_tensorflow(tmp_path):
    want = {f"layer/{index}": np.full(index * 700, index, np.float32) for index in range(60)}
    tensorflow_saves(tmp_path / "its", list(want), [""] * len(want), want.values())
    assert_identical(read_checkpoint(tmp_path / "its"), want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_large_tensors_skip_the_message_classes_and_change_no_byte(tmp_path, monkeypatch, dtype):
    whole = np.arange(60000).astype(dtype).reshape(200, 300)
    want = {
        "a": whole,
        "transposed": whole.T,
        "strided": whole.ravel()[::2],
        "flat": np.broadcast_to(whole[0], (99, 300)),
    }
    tensorflow_saves(tmp_path / "its", list(want), [""] * len(want), want.values())
    halves = [SavedSlice("a", Region.parse(b"200 300 %d,100:-" % at), whole[at : at + 100]) for at in (0, 100)]
    assert_identical(read_checkpoint(tf_v1.encode(halves)), {"a": whole})
    with monkeypatch.context() as patch:
        patch.setattr(tf_v1, "read_values", None)
        patch.setattr(tf_v1, "write_values", None)
        ours = checkpoints.encode(want)
        for content in (ours, tmp_path / "its"):
            assert_identical(found := read_checkpoint(content), want)
            assert all(tensor.flags.aligned for tensor in found.values())
    without_gaps = checkpoints.encode(want, alignment=1)
    monkeypatch.setattr(tf_v1, "_PACKED_FIELD_NUMBERS", {})
    assert checkpoints.encode(want, alignment=1) == without_gaps


def test_partitioned_tensors_both_ways(tmp_path):
    whole = np.arange(20000, dtype=np.int32).reshape(10000, 2)
    specs, parts = ["10000 2 0,70:-", "10000 2 70,9000:-", "10000 2 9070,930:0,2"], np.split(whole, [70, 9070])
    tensorflow_saves(tmp_path / "its", ["w"] * 3, specs, parts)
    assert_identical(read_checkpoint(tmp_path / "its"), {"w": whole})
    slices = [SavedSlice("w", Region.parse(spec.encode()), part) for spec, part in zip(specs, parts, strict=True)]
    (tmp_path / "ours").write_bytes(tf_v1.encode(slices))
    np.testing.assert_array_equal(tensorflow_restores(tmp_path / "ours", "w", whole), whole)
    with pytest.raises(CheckpointError, match="gaps"):
        read_checkpoint(tf_v1.encode(slices[:2]))


@given(tensors("float32 float64 int32 int64 uint64"))
def test_fcv1_round_trip(want):
    assert_identical(read_checkpoint(checkpoints.encode(want, "fcv1")), want)


def test_fcv1_layout():
    content = checkpoints.encode({"s": ["ab", "c"]}, "fcv1")
    assert content == b"FCv1\x01s\x0e\x08\x07\x12\x03\x0a\x01\x02\x22\x05\x02\x01abc\0\0\0\0"


def test_no_flipped_byte_or_truncation_goes_unnoticed():
    want = {"a": np.arange(3.0), "b": strings([b"x"])}
    content = checkpoints.encode(want)
    padding = range(len(content) - 48 + 6, len(content) - 8)  # of the footer: nothing reads it
    for position in range(len(content)):
        with pytest.raises(CheckpointError):
            read_checkpoint(content[:position])
        if position not in padding:
            with pytest.raises(CheckpointError):
                read_checkpoint(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])


def test_plain_values_text_and_foreign_byte_order(tmp_path):
    write_checkpoint(tmp_path / "c", {"text": ["ü", b"nul\0"], "big": np.array([1], ">i4"), "turned": np.eye(2, 3).T})
    got = read_checkpoint(tmp_path / "c")
    assert_identical(
        got, {"text": strings(["ü".encode(), b"nul\0"]), "big": np.array([1], np.int32), "turned": np.eye(3, 2)}
    )
    assert all(tensor.flags.writeable for tensor in got.values())


@pytest.mark.parametrize(
    ("value", "format"), [(np.uint32(1), "tf_v1"), (True, "fcv1"), (None, "tf_v1"), (np.datetime64(1, "D"), "tf_v1")]
)
def test_what_a_format_cannot_hold_is_named_and_nothing_is_lost(tmp_path, value, format):
    (path := tmp_path / "c").write_bytes(b"old")
    with pytest.raises(CheckpointError, match="'culprit'"):
        write_checkpoint(path, {"culprit": value}, format=format)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_v2_checkpoint_is_recognised(tmp_path):
    prefix = tf.train.Checkpoint(w=tf.Variable(1.0)).write(str(tmp_path / "v2"))
    with pytest.raises(CheckpointError, match="TF v2"):
        read_checkpoint(prefix)


def test_another_process_restores_the_same_bits(tmp_path):
    values = np.random.default_rng(0).normal(size=99).astype(np.float32)
    write_checkpoint(tmp_path / "c", {"w": values})
    code = WITHOUT_TENSORFLOW + "import fl_client; print(fl_client.read_checkpoint(sys.argv[1])['w'].tobytes().hex())"
    assert finish(python(code, tmp_path / "c")).out.strip() == values.tobytes().hex()


def fcv1_file(**fields):
    proto = FcV1Tensor(shape={"sizes": [2]}, **fields).SerializeToString()
    return b"FCv1\1x" + bytes([len(proto)]) + proto + bytes(4)


@pytest.mark.parametrize(
    ("number", "field", "values"),
    [
        (1, "float_val", np.float32([1.5, -2])),
        (2, "double_val", np.float64([0.1, 2])),
        (3, "int_val", np.int32([-1, 2])),
        (9, "int64_val", np.int64([2**60, -2])),
        (7, "string_val", np.array([b"a", b""], object)),
    ],
)
def test_fcv1_values_in_typed_lists(number, field, values):
    tensors = read_checkpoint(fcv1_file(dtype=number, **{field: values.tolist()}))
    np.testing.assert_array_equal(tensors["x"], values, strict=True)


@pytest.mark.parametrize(
    "fields", [{"float_val": [1]}, {"int_val": [1, 2]}, {"float_val": [1, 2], "content": bytes(8)}]
)
def test_fcv1_lists_that_do_not_fit(fields):
    with pytest.raises(CheckpointError, match="do not fit its dtype and shape"):
        read_checkpoint(fcv1_file(dtype=1, **fields))
