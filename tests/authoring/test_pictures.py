"""A plan whose examples hold picture files."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from fl_client import Limits, Outcome, build_plan, run_plan
from fl_client.cli.inspection import inspect_plan
from fl_client.common import extras
from fl_client.plan.loading import load_plan

FEATURES = {"x": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.float32)}


def example(content):
    features = {"x": {"bytes_list": {"value": [content]}}, "y": {"float_list": {"value": [1]}}}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def parse(record):
    row = tf.io.parse_single_example(record, FEATURES)
    picture = tf.io.decode_image(row["x"], 3, tf.float32, expand_animations=False)
    return tf.image.resize(picture, [4, 4]), row["y"]


@pytest.fixture(scope="module")
def examples():
    """Of several formats and sizes."""
    rng, encoders = np.random.default_rng(0), [tf.io.encode_jpeg, tf.io.encode_png] * 2
    pictures = (rng.integers(0, 256, (8 + index, 9, 3), np.uint8) for index in range(4))
    return [example(encode(picture).numpy()) for encode, picture in zip(encoders, pictures, strict=True)]


@pytest.fixture(scope="module")
def built(examples, tmp_path_factory):
    model = keras.Sequential([keras.Input([4, 4, 3]), keras.layers.Flatten(), keras.layers.Dense(1)])
    return build_plan(
        model,
        loss="mse",
        output=tmp_path_factory.mktemp("plan"),
        preprocess=lambda records: records.map(parse).batch(2),
        check_examples=examples,
    )


def test_it_trains_as_keras_does(built):
    assert built.checked


def test_it_needs_no_tensorflow(built):
    assert built.unsupported_ops == ()


def test_inspect_names_the_missing_extra(built, monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: module not in ("PIL", "tensorflow"))
    assert "[images]" in inspect_plan(load_plan(built.plan), Limits())["install"]


def test_a_picture_beyond_the_limit_ends_the_run(built, examples):
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples=examples, limits=Limits(image_pixels=80))
    assert "image_pixels=80" in result.message


def test_a_damaged_picture_is_not_quoted(built):
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples=[example(b"\x89PNG\r\n\x1a\nsecret secret")])
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    assert "PNG picture is damaged" in result.message
    assert "secret" not in result.message
