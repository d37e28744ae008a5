"""The check that ends every build: it finds a wrong plan, passes a right one, and says when it cannot tell."""

import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fl_client import InvalidArgumentError, build_plan, load_plan
from fl_client.authoring import converter_process
from fl_client.authoring.keras.optimizer import StatelessOptimizer
from fl_client.stores.tables.examples import example
from tests.support import models
from tests.support.cli import finish, python
from tests.support.keras_oracle import SPARSE, assert_trains_like_keras, logits_loss, parse_like


def with_layer(*body):
    return models.stack([5], layers.Dense(4, name="first"), *body)


def test_a_graph_that_the_converter_gets_wrong_is_left_out(tmp_path, monkeypatch, caplog):
    """TensorFlow's own faults come and go with its versions, so this one is planted: a constant changes."""
    convert, factor = converter_process.convert, np.float32(1.2345)
    planted = lambda *protos: convert(*protos).replace(factor.tobytes(), np.float32(1.3).tobytes())  # noqa: E731
    monkeypatch.setattr(converter_process, "convert", planted)
    model = with_layer(layers.Rescaling(float(factor)))
    built, _ = assert_trains_like_keras(model, models.random_rows(model, 6), tmp_path, loss=logits_loss())
    assert not built.has_tflite
    assert not load_plan(built.server_plan).tflite_graph
    assert "GraphDef alone" in caplog.text


def test_the_converter_s_complaint_and_its_crash_are_survived(tmp_path, monkeypatch, caplog):
    with pytest.raises(converter_process.ConverterError):
        converter_process.convert(b"\xff", b"\xff", b"\xff")
    dump = converter_process.pickle.dump

    def crash(*arguments):
        os.kill(converter_process._child().pid, signal.SIGKILL)
        dump(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(converter_process.pickle, "dump", crash)
        assert build_plan(with_layer(), loss=SPARSE, kind="eval", output=tmp_path).checked
    assert "it crashed" in caplog.text
    assert build_plan(with_layer(), loss=SPARSE, kind="eval", output=tmp_path).has_tflite


class OtherInAGraph(layers.Layer):
    def call(self, x):
        return x if tf.executing_eagerly() else 2 * x


def test_the_last_word_is_that_of_a_traced_step_as_in_fit(tmp_path):
    assert build_plan(with_layer(OtherInAGraph()), loss=SPARSE, output=tmp_path).has_tflite


@pytest.mark.parametrize(
    "options", [{}, {"secure_aggregation": True, "clip_norm": 1e-3, "withhold_metrics": True, "shuffle": True}]
)
def test_a_wrong_plan_is_not_written(options, tmp_path, monkeypatch):
    apply = StatelessOptimizer.apply
    monkeypatch.setattr(
        StatelessOptimizer, "apply", lambda self, g, rest: apply(self, [g[0], 1.05 * g[1], *g[2:]], rest)
    )
    with pytest.raises(InvalidArgumentError, match=r"not written: its change in \S*first/\w+ differs"):
        build_plan(with_layer(), loss=SPARSE, output=tmp_path / "plan", **options)
    assert not (tmp_path / "plan").exists()


def test_rounding_and_order_raise_no_alarm_and_the_model_is_left_as_it_was(tmp_path):
    """A bias before batch norm has a gradient of pure rounding, whose sign Lion follows."""
    model = with_layer(layers.BatchNormalization(), layers.Dropout(0.5))
    metric, before = keras.metrics.SparseCategoricalAccuracy(), [each.numpy() for each in model.variables]
    parse = parse_like({"x": np.zeros(5, np.float32), "y": np.int64(0)})
    options = {"optimizer": "lion", "metrics": [metric], "epochs": 2, "proximal_mu": 0.5}
    built = build_plan(model, loss=SPARSE, preprocess=lambda rows: parse(rows.shuffle(9)), output=tmp_path, **options)
    assert built.checked
    assert built.has_tflite
    np.testing.assert_equal([each.numpy() for each in model.variables], before)
    assert metric.count.numpy() == 0


def test_numbers_that_no_run_repeats_are_not_compared(tmp_path, caplog):
    model = with_layer(layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x))))
    assert not build_plan(model, loss=SPARSE, kind="eval", output=tmp_path).checked
    assert "RandomStandardNormal" in caplog.text


def raw_floats(examples):
    """Wants 20 bytes, which nothing in the plan says, and full batches."""

    def parse(batch):
        raw = tf.io.parse_example(batch, {"raw": tf.io.FixedLenFeature([], tf.string)})["raw"]
        return tf.reshape(tf.io.decode_raw(raw, tf.float32), [8, 5]), tf.zeros([8])

    return examples.batch(8, drop_remainder=True).map(parse)


def build_from_raw(folder, **options):
    return build_plan(with_layer(), loss=SPARSE, kind="eval", preprocess=raw_floats, output=folder, **options)


def test_without_examples_the_check_is_skipped_and_says_so(tmp_path, caplog):
    assert not build_from_raw(tmp_path).checked
    assert "Keras fails: Input to DecodeRaw has length 1" in caplog.text
    assert "`check_examples=`" in caplog.text


def test_the_user_s_examples_are_used(tmp_path):
    examples = (example(raw=np.full(5, index / 7, np.float32).tobytes()) for index in range(1, 10))
    assert build_from_raw(tmp_path, check_examples=examples).checked


def test_examples_that_keras_rejects_are_refused_without_being_quoted(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"given for the check, Keras fails: InvalidArgumentError\. Give"):
        build_from_raw(tmp_path, check_examples=[{"raw": "a secret"}] * 8)


def test_only_native_output_and_tensorflow_s_loggers_are_hidden():
    program = """
import logging, os, sys
from fl_client.authoring.quiet import without_tensorflow_log
logging.basicConfig(format="%(message)s")
with without_tensorflow_log():
    os.write(2, b"native\\n")
    logging.getLogger("tensorflow").error("theirs")
    logging.getLogger("fl_client").warning("ours")
    print("printed", file=sys.stderr)
os.write(2, b"native, later\\n")
print("printed later", file=sys.stderr)
"""
    assert finish(python(program)).err.splitlines() == ["ours", "printed", "native, later", "printed later"]
