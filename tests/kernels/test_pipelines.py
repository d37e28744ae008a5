"""Input pipelines against TensorFlow: the same elements in the same order."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.tensorflow_oracle import seeded

Dataset = tf.data.Dataset


def ramp(x):
    return tf.range(x % 4)


PIPELINES = {
    "batch": lambda ds: ds.batch(4),
    "batch without remainder": lambda ds: ds.batch(4, drop_remainder=True),
    "parallel batch": lambda ds: ds.batch(3, num_parallel_calls=2),
    "padded batch": lambda ds: ds.map(lambda x: (ramp(x), x)).padded_batch(
        3, ([None], []), (np.int64(-1), np.int64(0))
    ),
    "padded to a size": lambda ds: ds.map(ramp).padded_batch(2, [5], drop_remainder=True),
    "unbatch": lambda ds: ds.batch(4).map(lambda x: x * 2).unbatch(),
    "parallel map": lambda ds: ds.map(lambda x: x + 1, num_parallel_calls=2),
    "map and batch": lambda ds: ds.apply(tf.data.experimental.map_and_batch(lambda x: -x, 4)),
    "filter": lambda ds: ds.filter(lambda x: x % 3 > 0),
    "flat map": lambda ds: ds.flat_map(lambda x: Dataset.from_tensor_slices(ramp(x))),
    "interleave": lambda ds: ds.interleave(lambda x: Dataset.range(x % 5), 3, 2),
    "parallel interleave": lambda ds: ds.interleave(lambda x: Dataset.from_tensors(x).repeat(3), 2, 2, 2),
    "take and skip": lambda ds: ds.skip(2).take(5).concatenate(ds.skip(-1)).concatenate(ds.take(-1)),
    "take while": lambda ds: ds.take_while(lambda x: x < 17),
    "shard": lambda ds: ds.shard(3, 1),
    "repeat": lambda ds: ds.repeat(2).concatenate(ds.repeat().take(15)).concatenate(ds.take(0).repeat()),
    "shuffle": lambda ds: ds.shuffle(4, seed=3).repeat(3),
    "shuffle alike each time": lambda ds: ds.shuffle(100, seed=3, reshuffle_each_iteration=False).repeat(2),
    "cache": lambda ds: ds.shuffle(5, seed=1).cache().repeat(2),
    "prefetch and options": lambda ds: ds.prefetch(2).with_options(tf.data.Options()),
    "zip and enumerate": lambda ds: Dataset.zip(ds, ds.skip(3)).enumerate(),
    "scan": lambda ds: ds.scan(np.int64(0), lambda total, x: (total + x, total)),
    "window": lambda ds: ds.window(3, 2, 2).flat_map(lambda window: window.batch(9)),
    "window with gaps": lambda ds: ds.window(2, 4, drop_remainder=True).flat_map(lambda window: window.batch(9)),
    "bucket by length": lambda ds: ds.map(ramp).bucket_by_sequence_length(lambda x: tf.size(x), [2], [3, 2]),
    "sparse elements": lambda ds: (
        ds.map(lambda x: tf.sparse.from_dense(ramp(x))).batch(3).unbatch().batch(2).map(tf.sparse.to_dense)
    ),
    "ragged elements": lambda ds: (
        ds.map(lambda x: tf.ragged.range(ramp(x))).batch(3).unbatch().batch(2).map(lambda x: x.to_tensor())
    ),
    "ragged batch": lambda ds: ds.map(ramp).ragged_batch(3).map(lambda x: x.to_tensor()),
}


def transcript(so_far, element):
    """Flattens every element, with its shapes, into one vector."""
    parts = [part for x in tf.nest.flatten(element) for part in (tf.shape(x, tf.int64), tf.reshape(x, [-1]))]
    return tf.concat([so_far, *parts], 0)


@pytest.mark.parametrize("name", PIPELINES)
@seeded(2)
def test_pipeline(draw, name):
    source = Dataset.from_tensor_slices(draw.ints([draw.size(9, 14)], 0, 20, np.int64))
    return PIPELINES[name](source).reduce(tf.zeros([0], tf.int64), transcript)


@seeded(2)
def test_iterators_and_optionals(draw):
    @tf.function
    def consume(x):
        dataset = Dataset.from_tensor_slices(x).batch(2)
        iterator = iter(dataset)
        total = tf.reduce_sum(next(iterator))
        for batch in iterator:
            total += tf.reduce_sum(batch * batch)
        some, none = tf.experimental.Optional.from_value(x), tf.experimental.Optional.empty(tf.TensorSpec([]))
        ended = iterator.get_next_as_optional().has_value()
        return total, ended, some.get_value(), none.has_value(), dataset.take(1).get_single_element()

    return consume(draw.floats([15]))
