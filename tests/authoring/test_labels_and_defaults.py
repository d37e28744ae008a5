"""Labels that examples hold as text, and features that they may lack."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fl_client import InvalidArgumentError, Outcome, Predictor, build_plan, run_plan
from tests.support.cli import in_process
from tests.support.plans import succeeded

SPARSE = "sparse_categorical_crossentropy"
X = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)


def dense(width):
    return keras.Sequential([keras.Input([2]), layers.Dense(width)])


def trained(folder, examples, **options):
    return run_plan(folder / "plan.pb", checkpoint=folder / "checkpoint.ckp", examples=examples, **options)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def own_parsing(examples):
    features = {"x": tf.io.FixedLenFeature([2], tf.float32), "y": tf.io.FixedLenFeature([], tf.string)}
    return examples.batch(4).map(lambda x: tf.io.parse_example(x, features)).map(lambda x: (x["x"], x["y"]))


@pytest.mark.parametrize(
    ("loss", "width", "preprocess"),
    [
        (SPARSE, 2, None),
        ("categorical_crossentropy", 2, None),
        ("binary_crossentropy", 1, None),
        (SPARSE, 2, own_parsing),
    ],
)
def test_texts_train_as_their_numbers_do(tmp_path, capsys, loss, width, preprocess):
    model = dense(width)
    built = build_plan(model, loss=loss, labels="cat,Dog", learning_rate=1, preprocess=preprocess, output=tmp_path)
    assert (built.checked, built.has_tflite) == (True, True)
    logits = np.pad(model(X), [(0, 0), (2 - width, 0)])
    errors = softmax(logits) - np.eye(2)[[0, 1, 1, 1]]
    for engine in ("lite", "tensorflow"):
        update = succeeded(trained(tmp_path, {"x": X, "y": [" CAT", "dog ", "Dog", "dog"]}, engine=engine)).update
        np.testing.assert_allclose(update["delta/model/1"], -errors.mean(0)[-width:], atol=1e-6)
        result = trained(tmp_path, {"x": X[:2], "y": ["cat", "secret"]}, engine=engine)
        assert result.outcome is Outcome.TENSORFLOW_ERROR
        assert ("label is none of cat, Dog" if engine == "lite" else "unknown_label") in result.message
        assert "secret" not in result.message
    np.savez(tmp_path / "x.npz", x=X)
    lines = in_process(capsys, "predict", tmp_path, "--examples", tmp_path / "x.npz", "--json").out.splitlines()
    assert [json.loads(line)["class"] for line in lines] == [["cat", "Dog"][at] for at in logits.argmax(1)]


def test_the_command_takes_labels_by_output_and_defaults(tmp_path, capsys):
    inputs = {"age": keras.Input([1], name="age"), "place": keras.Input([2], name="place")}
    joined = layers.Concatenate()(list(inputs.values()))
    model = keras.Model(inputs, {"pay": layers.Dense(2)(joined), "size": layers.Dense(1)(joined)})
    model.save(tmp_path / "model.keras")
    flags = ["--loss", f"pay={SPARSE},size=mse", "--labels", "pay=<=50K,>50K", "--output", tmp_path]
    flags += ["--defaults", "age=-1.5", "--defaults", "place=[3, 4]", "--defaults", "pay=>50k"]
    assert in_process(capsys, "build-plan", tmp_path / "model.keras", *flags, "--json").json["checked"]
    (tmp_path / "gaps.csv").write_text("age,place_0,place_1,pay,size\n,1,,<=50K,1\n2,,,,1\n")
    (tmp_path / "full.csv").write_text("age,place_0,place_1,pay,size\n-1.5,1,4,<=50K,1\n2,3,4,>50K,1\n")
    gaps, full = (succeeded(trained(tmp_path, tmp_path / name)).update_bytes for name in ("gaps.csv", "full.csv"))
    assert gaps == full
    predictor = Predictor(tmp_path / "plan.pb", checkpoint=tmp_path / "checkpoint.ckp")
    assert predictor.classes == {"pay": ("<=50K", ">50K"), "size": None}
    expected = model({"age": np.array([[2.0], [-1.5]]), "place": np.array([[3.0, 4.0]] * 2)})["pay"]
    for ages in ([2, None], [2, np.nan]):
        np.testing.assert_allclose(predictor.predict({"age": ages})["pay"], expected, atol=1e-6)
    with pytest.raises(InvalidArgumentError, match="no feature 'plaice'"):
        predictor.predict({"age": [1], "plaice": [[1, 2]]})
    with pytest.raises(InvalidArgumentError, match="'age' has 1, 'place' has 2"):
        predictor.predict({"age": [1], "place": X[:2]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "a,b,c"}, "3 classes, but the model's output tells 2 classes apart"),
        ({"labels": "a,a"}, "each given once"),
        ({"labels": {"other": "a,b"}}, "do not match the model's outputs"),
        ({"labels": "a,b", "defaults": {"y": "c"}}, "must be one of the classes"),
        ({"defaults": {"z": 1}}, "features are 'x', 'y'"),
        ({"defaults": {"x": [1, 2, 3]}}, "one finite number, or a list of 2"),
        ({"defaults": {"x": "nan"}}, "finite number"),
        ({"defaults": {"x": None}}, "finite number"),
        ({"defaults": {"y": 0.5}}, "whole number"),
        ({"defaults": {"y": 2**70}}, "whole number"),
        ({"defaults": [1]}, "a dict of values"),
        ({"defaults": {"x": 1}, "preprocess": own_parsing}, "default_value"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build_plan(dense(2), loss=SPARSE, output=tmp_path, **options)
