"""Example parsing, and the sparse and ragged tensors that it gives, against TensorFlow."""

import numpy as np
import tensorflow as tf

from fl_client.common.tensors import strings
from fl_client.proto.example_pb2 import SequenceExample
from fl_client.stores.tables.examples import example, feature
from tests.support.tensorflow_oracle import each_op, raw, seeded


def random_features(rng):
    always = {"floats": rng.normal(size=6), "small": rng.integers(128, size=2), "large": rng.integers(-(2**40), 2**40)}
    sometimes = {
        "rate": rng.normal(),
        "name": ["", "nul\0"][rng.integers(2)],
        "ids": rng.integers(5, size=2 * rng.integers(3)),
        "words": np.array(["a", "bb", "ü"][: rng.integers(1, 4)]),
    }
    return always | {name: value for name, value in sometimes.items() if rng.random() < 0.6}


def examples(draw, shape, make=lambda rng: example(**random_features(rng))):
    return draw.input(lambda: strings((make(draw.rng) for _ in range(int(np.prod(shape)))), shape))


FIXED = {
    "floats": tf.io.FixedLenFeature([2, 3], tf.float32),
    "small": tf.io.FixedLenFeature([2], tf.int64),
    "large": tf.io.FixedLenFeature([], tf.int64),
    "rate": tf.io.FixedLenFeature([], tf.float32, 0.5),
    "name": tf.io.FixedLenFeature([1], tf.string, ["none"]),
}


@seeded()
def test_fixed_length_features_with_defaults(draw):
    return tf.io.parse_example(examples(draw, draw.choice([], [0], [1], [5])), FIXED)


@seeded(20)
def test_variable_length_features(draw):
    ids = draw.choice(
        tf.io.VarLenFeature(tf.int64),
        tf.io.RaggedFeature(tf.int64),
        tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
    )
    words = draw.choice(tf.io.VarLenFeature(tf.string), tf.io.RaggedFeature(tf.string))
    return tf.io.parse_example(examples(draw, draw.choice([], [1], [5])), {**FIXED, "ids": ids, "words": words})


@seeded(4)
def test_older_parse_ops(draw):
    default, no_names = [tf.constant([0.5])], tf.zeros([0], tf.string)
    return (
        raw("ParseExample")(examples(draw, [4]), no_names, ["ids"], ["rate"], default, [tf.int64], [[1]]),
        raw("ParseSingleExample")(examples(draw, []), default, 1, ["ids"], ["rate"], [tf.int64], [[1]]),
    )


def sequence_example(rng):
    steps = {
        "pairs": [rng.normal(size=2) for _ in range(rng.integers(4))],
        "lists": [rng.integers(9, size=rng.integers(3)) for _ in range(rng.integers(4))],
    }
    return SequenceExample(
        context={"serialized": {name: feature(value) for name, value in random_features(rng).items()}},
        sequences={"by_name": {name: {"serialized": map(feature, rows)} for name, rows in steps.items() if rows}},
    ).SerializeToString()


@seeded(16)
def test_sequence_examples(draw):
    context = {**FIXED, "ids": tf.io.VarLenFeature(tf.int64), "words": tf.io.RaggedFeature(tf.string)}
    sequences = {
        "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
        "lists": draw.choice(tf.io.VarLenFeature(tf.int64), tf.io.RaggedFeature(tf.int64)),
    }
    if draw.flag():
        return tf.io.parse_single_sequence_example(examples(draw, [], sequence_example), context, sequences)
    return tf.io.parse_sequence_example(examples(draw, [4], sequence_example), context, sequences)


def sparse_ids(draw):
    return tf.sparse.from_dense(draw.ints([4, 3], 0, 3, np.int64))


@seeded()
def test_sparse_tensors(draw):
    ids = sparse_ids(draw)
    values = tf.cast(ids.values, tf.float32)
    filled = raw("SparseFillEmptyRows")(ids.indices, values, ids.dense_shape, 9.0)
    transposed = draw.flag()
    return (
        *(tf.sparse.to_dense(ids, -1), tf.sparse.reshape(ids, [2, -1, 3]), tf.sparse.transpose(ids)),
        *(filled, tf.gradients(filled.output_values, values, filled.output_values)),
        tf.sparse.sparse_dense_matmul(ids.with_values(values), draw.floats([4 if transposed else 3, 2]), transposed),
        raw("SparseBincount")(ids.indices, ids.values, ids.dense_shape, np.int64(2), values),
    )


@each_op("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
@seeded(6)
def test_embedding_bags(draw, op):
    table, rows, segments = draw.floats([5, 2]), draw.ints([7], 0, 5), draw.sorted_ints(7, 4)
    pooled = op(table, rows, segments)
    gradients = (raw(f"{op.__name__}{suffix}")(pooled, rows, segments, 5) for suffix in ("Grad", "GradV2"))
    return pooled, raw(f"{op.__name__}WithNumSegments")(table, rows, segments, 6), *gradients


@seeded()
def test_ragged_tensors(draw):
    words = tf.strings.split(draw.texts([4]))
    letters, numbers = tf.strings.bytes_split(words), tf.ragged.range(draw.ints([4], -1, 4))
    pairs = tf.RaggedTensor.from_value_rowids(draw.floats([5, 2]), draw.sorted_ints(5, 3), 4)
    return (
        *(
            words.to_tensor("?", shape=[None, 2]),
            letters.to_tensor(),
            pairs.to_tensor(),
            letters.to_sparse(),
            pairs.to_sparse(),
        ),
        tf.gather(letters, draw.ints(draw.choice([3], [2, 2]), 0, 4)),
        numbers,
        raw("RaggedBincount")(numbers.row_splits, numbers.values, 2, tf.zeros([0])),
    )
