"""Several outputs, every loss, labels of other shapes and weighted examples, against Keras's `fit`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, ops

from fl_client import InvalidArgumentError, build_plan, run_plan
from fl_client.authoring.keras.labels import label_spec
from fl_client.proto import plan_pb2
from tests.support import models
from tests.support.cli import in_process
from tests.support.keras_oracle import BATCH, SPARSE, assert_matches_fit, client_update, logits_loss, rows_of

ROWS = 10
LOSS_CLASSES = {
    name: kind
    for name, kind in sorted(vars(losses).items())
    if isinstance(kind, type) and issubclass(kind, keras.Loss) and kind is not keras.Loss
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.normal(size=(ROWS, *shape)).astype(np.float32)


def trained(model, columns, folder, in_keras=None, **arguments):
    """The update of a plan. The model is then compiled with the same arguments, or with those `in_keras`."""
    built = build_plan(model, output=folder, batch_size=BATCH, learning_rate=0.05, **arguments)
    assert built.checked
    assert built.unsupported_ops == ()
    shared = {
        name: arguments[name] for name in arguments.keys() & {"loss", "loss_weights", "metrics", "weighted_metrics"}
    }
    model.compile(keras.optimizers.SGD(0.05), jit_compile=False, **shared | (in_keras or {}))
    return client_update(built, rows_of(columns))


def two_heads(pack=list, names=("size", "kind")):
    hidden = layers.Dense(4, "tanh")(inputs := keras.Input([5]))
    heads = [layers.Dense(1, name=names[0])(hidden), layers.Dense(3, "softmax", name=names[1])(hidden)]
    return keras.Model(inputs, pack(heads))


def test_every_loss(rng, tmp_path):
    """One model has an output for each, with weights of its own."""
    inputs, outputs, labels = keras.Input([5]), {}, {}
    for name in LOSS_CLASSES:
        outputs[name] = layers.Dense(3, "sigmoid" if name.startswith("Binary") else "softmax")(inputs)
        labels[name] = rng.dirichlet([1, 1, 1], ROWS).astype(np.float32)
    for name in (*(name for name in LOSS_CLASSES if "Sparse" in name), "CategoricalGeneralizedCrossEntropy", "Circle"):
        labels[name] = rng.integers(2, size=ROWS)
    outputs["CTC"], labels["CTC"] = layers.Reshape([5, 3])(layers.Dense(15)(inputs)), rng.integers(1, 3, (ROWS, 2))
    x, loss = normal(rng, 5), {name: kind() for name, kind in LOSS_CLASSES.items()}
    metrics = {
        "MeanSquaredError": ["mae", "root_mean_squared_error", "R2Score"],
        "BinaryCrossentropy": ["binary_accuracy", "auc", "precision", "recall"],
        "CategoricalCrossentropy": ["accuracy", "top_k_categorical_accuracy", "F1Score"],
    }
    for name in ("BinaryCrossentropy", "CategoricalCrossentropy"):
        labels[name] = np.eye(3, dtype=np.float32)[rng.integers(3, size=ROWS)]
    # Whole batches let Keras run eagerly: in a graph alone, it weighs a short batch differently.
    x, labels = x[:8], {name: column[:8] for name, column in labels.items()}
    model = keras.Model(inputs, outputs)
    update = trained(model, {"x": x, **labels}, tmp_path, {"run_eagerly": True}, loss=loss, metrics=metrics)
    assert_matches_fit(update, model, x, labels)


def test_a_list_of_outputs_with_weights_and_metrics(rng, tmp_path):
    x, size, kind, weight = normal(rng, 5), normal(rng, 1), rng.integers(3, size=ROWS), rng.uniform(size=ROWS)
    arguments = {"loss": ["huber", SPARSE], "loss_weights": [0.3, 2.0], "metrics": [["mae", "mse"], "accuracy"]}
    arguments["weighted_metrics"] = {"kind": ["accuracy"]}
    columns = {"x": x, "size": size, "kind": kind, "w": weight.astype(np.float32)}
    update = trained(model := two_heads(), columns, tmp_path, sample_weight="w", **arguments)
    assert_matches_fit(update, model, x, [size, kind], sample_weight=[weight, weight])


class TwoHeads(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = layers.Dense(1), layers.Dense(3)
        self(np.zeros((1, 5), np.float32))

    def call(self, x):
        return {"size": self.first(x), "kind": self.second(x)}


def test_a_subclassed_model_s_dict_with_weights_from_preprocess(rng, tmp_path):
    columns = {"x": normal(rng, 5), "size": normal(rng, 1), "kind": rng.integers(3, size=ROWS)}
    features = {name: tf.io.FixedLenFeature(column.shape[1:], column.dtype) for name, column in columns.items()}

    def split(row):
        weights = {"size": row["x"][:, 0] ** 2, "kind": row["x"][:, 1] ** 2}
        return row["x"], {"size": row["size"], "kind": row["kind"]}, weights

    def preprocess(examples):
        return examples.batch(BATCH).map(lambda batch: split(tf.io.parse_example(batch, features)))

    arguments = {"loss": {"size": "mse", "kind": SPARSE}, "loss_weights": {"size": 0.5, "kind": 1.5}}
    in_keras = {"loss": {"size": "mse", "kind": logits_loss()}}
    update = trained(model := TwoHeads(), columns, tmp_path, in_keras, preprocess=preprocess, **arguments)
    x, y, weights = split(columns)
    assert_matches_fit(update, model, x, y, sample_weight=weights)


def test_the_command_takes_outputs_by_name_and_needs_no_label_for_one_without_a_loss(rng, tmp_path, capsys):
    (model := two_heads()).save(tmp_path / "m.keras")
    flags = f"--loss kind={SPARSE} --loss-weights kind=2 --metrics kind=accuracy --batch-size {ROWS} --kind eval --json"
    report = in_process(capsys, "build-plan", tmp_path / "m.keras", *flags.split(), "--output", tmp_path).json
    x, kind = normal(rng, 5), rng.integers(3, size=ROWS)
    update = run_plan(report["plan"], checkpoint=report["checkpoint"], examples={"x": x, "kind": kind}).update
    assert update["metrics/loss"] == pytest.approx(
        2 * losses.SparseCategoricalCrossentropy()(kind, model(x)[1]).numpy()
    )
    assert update["metrics/kind_accuracy"] == pytest.approx(np.mean(np.argmax(model(x)[1], 1) == kind))


@pytest.mark.parametrize("loss", [SPARSE, "categorical_crossentropy"])
def test_class_weights(loss, rng, tmp_path):
    x, y, class_weight = normal(rng, 5), rng.integers(4, size=ROWS), {0: 3.0, 2: 0.25}
    y = y if loss == SPARSE else np.eye(4, dtype=np.float32)[y]
    model = keras.Sequential([keras.Input([5]), layers.Dense(4, "softmax")])
    arguments = {"loss": loss, "weighted_metrics": ["accuracy"], "class_weight": class_weight}
    update = trained(model, {"x": x, "y": y}, tmp_path, {"run_eagerly": True}, **arguments)
    assert_matches_fit(update, model, x, y, class_weight=class_weight)


def picked(labels, probabilities):
    """A sparse loss that does not say so."""
    return -ops.log(ops.take_along_axis(probabilities, ops.cast(labels, "int32")[..., None], -1)[..., 0])


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_a_mask_reaches_a_sparse_loss_of_one_s_own_and_the_metrics(rng, tmp_path):
    x, y = rng.integers(3, size=(ROWS, 4)), rng.integers(3, size=(ROWS, 4))
    body = [layers.Embedding(3, 2, mask_zero=True), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input([4], dtype="int32"), *body])
    update = trained(model, {"x": x, "y": y}, tmp_path, {"run_eagerly": True}, loss=picked, metrics=["accuracy"])
    assert_matches_fit(update, model, x, y)


@pytest.mark.parametrize(
    ("loss", "output", "shape", "dtype"),
    [
        ("ctc", [7, 3], [None], "int64"),
        ("circle", [3], [], "int64"),
        (losses.CategoricalGeneralizedCrossEntropy(), [3], [], "int64"),
        (picked, [3], [], "int64"),
        (picked, [None, 3], [None], "int64"),
        (lambda y, p: tf.gather(p, tf.cast(y, tf.int32), batch_dims=1), [3], [], "int64"),
        (lambda y, p: ops.take_along_axis(p, ops.cast(y, "int32"), -1), [4, 3], [4, 1], "int64"),
        (lambda y, p: ops.sum(ops.one_hot(ops.cast(y, "int32"), 4) * p), [4, 4], [4], "int64"),
        (lambda y, p: tf.gather(p, tf.argmax(y, -1), batch_dims=1), [3], [3], "float32"),
        (lambda y, p: ops.where(ops.cast(y, "int32") > 0, p, -p), [3], [3], "float32"),
        (lambda y, p: (y - p[:, 0]) ** 2 / p[:, 1], [2], [], "float32"),
        ("mse", [4, 4], [4, 4], "float32"),
    ],
)
def test_the_labels_that_a_loss_takes(loss, output, shape, dtype):
    assert label_spec(loss, tf.TensorSpec([None, *output]), None, None) == tf.TensorSpec(shape, dtype)


def test_a_label_of_varying_length_must_not_be_missing(rng, tmp_path):
    model = keras.Sequential([keras.Input([5]), layers.Dense(2)])
    built = build_plan(model, loss=lambda y, p: (ops.sum(y, -1) - p[:, 0]) ** 2, label_shape=[None], output=tmp_path)
    graph_def_alone = plan_pb2.ClientOnlyPlan.FromString(built.plan.read_bytes())
    graph_def_alone.ClearField("tflite_graph")
    for plan in (built.plan, graph_def_alone.SerializeToString()):
        result = run_plan(plan, checkpoint=built.checkpoint, examples=models.serialized([{"x": np.ones(5)}]))
        assert "lacks the label 'y'" in result.message
    assert b"CheckNumerics:output:0" in graph_def_alone.graph, "as TensorFlow names a function's tensor"


def nested(heads):
    return {"both": heads}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"loss": ["mse"] * 3}, "has 2 output.*loss has 3"),
        ({"loss": {"sizes": "mse"}}, "no output 'sizes', which loss names. Use size, kind"),
        ({"metrics": ["mae"]}, "metrics has 1"),
        ({"metrics": [keras.metrics.MeanAbsoluteError()] * 2}, "given twice"),
        ({"loss": ["mse", "mse"], "loss_weights": {"size": 2}}, "alphabetical"),
        ({"loss_weights": [1, "2"]}, "finite numbers"),
        ({"class_weight": {0: 2}}, "one output"),
        ({"class_weight": {"cat": 2}}, "class numbers"),
        ({"class_weight": [1, 2]}, "class numbers"),
        ({"sample_weight": "x"}, "neither an input nor a label"),
        ({"sample_weight": "w", "preprocess": lambda examples: examples}, "`sample_weight=` has no use"),
        ({"label_dtype": "int8"}, "`label_dtype=` must be"),
        ({"label_shape": {"size": [0]}}, "`label_shape=` must be"),
        ({"label_shape": {"kind": [2]}}, "cannot be traced"),
        ({"model": two_heads(names=("x", "kind"))}, "both called 'x'"),
        ({"model": two_heads(nested)}, "nested"),
    ],
)
def test_a_mistake_is_named(arguments, problem, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        build_plan(**{"model": two_heads(), "loss": "mse", "output": tmp_path, **arguments})


@pytest.mark.parametrize(
    ("flags", "problem"),
    [("--loss a=mse,mae", "mixes forms"), ("--loss mse --class-weight 1=much", "Cannot read --class-weight")],
)
def test_a_flag_that_cannot_be_read_is_named(flags, problem, tmp_path, capsys):
    assert problem in in_process(capsys, "build-plan", "m.keras", *flags.split(), "--output", tmp_path).err
