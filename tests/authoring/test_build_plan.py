"""Plans built from Keras models, against Keras doing the same training."""

import math
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import fl_client
from fl_client import InvalidArgumentError, build_plan, run_plan
from fl_client.proto import plan_pb2
from fl_client.stores.tables.examples import example
from tests.support import models
from tests.support.cli import finish, in_process, start_command
from tests.support.keras_oracle import SPARSE, assert_trains_like_keras, client_update, logits_loss
from tests.support.paths import ROOT, assert_update_matches
from tests.support.plans import succeeded

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def small(outputs=models.CLASSES, activation=None):
    return keras.Sequential([keras.Input([5]), layers.Dense(6, "tanh"), layers.Dense(outputs, activation)])


@pytest.mark.parametrize("family", models.FAMILIES)
def test_model_family(family, tmp_path):
    rows = models.random_rows(model := family(), 18)
    built, update = assert_trains_like_keras(
        model, rows, tmp_path, loss=logits_loss(), optimizer=keras.optimizers.SGD(0.05)
    )
    assert_update_matches(update, client_update(built, rows, engine="tensorflow"))


@pytest.fixture(scope="module")
def linear_plan(tmp_path_factory):
    """Its logits are its inputs."""
    model = keras.Sequential([keras.Input([3]), layers.Dense(3, kernel_initializer="identity")])
    return build_plan(model, loss=SPARSE, metrics=["accuracy"], output=tmp_path_factory.mktemp("linear"))


def test_zero_logits_cost_ln_3(linear_plan, engine):
    assert client_update(linear_plan, [{"x": np.zeros(3), "y": 1}], engine=engine)["metrics/loss"] == pytest.approx(
        math.log(3)
    )


def test_huge_logits_stay_finite(linear_plan, engine):
    update = client_update(linear_plan, [{"x": [1000.0, -1000.0, 0.0], "y": 1}], engine=engine, check_numerics=True)
    assert (update["metrics/loss"], update["weight"]) == (2000, 1)
    assert all(np.isfinite(tensor).all() for tensor in update.values())


def test_an_empty_store_gives_an_update_of_zeros(linear_plan, engine):
    assert not any(tensor.any() for tensor in client_update(linear_plan, [], engine=engine).values())


def test_a_client_that_diverges_has_no_weight(linear_plan):
    update = client_update(linear_plan, [{"x": [np.nan, 0.0, 0.0], "y": 1}])
    assert (update["weight"], update["delta/model/0"].any(), np.isnan(update["metrics/loss"])) == (0, False, True)


def test_frozen_weights_are_not_sent_and_clipping_bounds_the_rest(tmp_path):
    model = small()
    model.layers[0].trainable = False
    built = build_plan(model, loss=SPARSE, output=tmp_path, learning_rate=1, clip_norm=0.01)
    deltas = {
        name: x for name, x in client_update(built, models.random_rows(model, 9)).items() if name.startswith("delta/")
    }
    assert sorted(deltas) == ["delta/model/2", "delta/model/3"]
    assert np.linalg.norm(np.hstack([x.ravel() for x in deltas.values()])) == pytest.approx(0.01)


def test_an_evaluation_plan_sends_metrics_alone(tmp_path):
    rows = models.random_rows(model := models.dropout(), 10)
    update = client_update(build_plan(model, loss=SPARSE, kind="eval", metrics="accuracy", output=tmp_path), rows)
    model.compile(loss=logits_loss(), metrics=["accuracy"])
    assert {name.partition("/")[0] for name in update} == {"metrics", "totals"}
    assert [update["metrics/loss"], update["metrics/accuracy"]] == pytest.approx(
        model.test_on_batch(*next(models.batches(rows, 10))), rel=1e-5
    )


def test_a_text_pipeline_of_ones_own(tmp_path):
    vectorize = layers.TextVectorization(vocabulary=["good", "bad", "tea"], output_sequence_length=4)
    labels = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(["no", "yes"], [0, 1], value_dtype=tf.int64), 2
    )
    features = {"text": tf.io.FixedLenFeature([], tf.string), "liked": tf.io.FixedLenFeature([], tf.string, "?")}

    def preprocess(examples):
        parsed = examples.map(lambda serialized: tf.io.parse_single_example(serialized, features))
        kept = parsed.filter(lambda row: row["text"] != "").shuffle(5, seed=1).batch(3)
        return kept.map(lambda batch: (vectorize(batch["text"]), labels.lookup(batch["liked"])))

    model = models.stack([4], layers.Embedding(5, 4), layers.Flatten(), dtype="int64")
    built = build_plan(model, loss=SPARSE, output=tmp_path, preprocess=preprocess)
    rows = [
        {"text": "Good tea!", "liked": "yes"},
        {"text": "BAD, bad coffee", "liked": "no"},
        {"text": ""},
        {"text": "tea"},
    ] * 4
    update = client_update(built, rows)
    assert (built.unsupported_ops, update["weight"]) == ((), 12)
    assert_update_matches(update, client_update(built, rows, engine="tensorflow"))


def test_features_take_the_names_of_the_inputs(tmp_path):
    inputs = {"b": keras.Input([1]), "a": keras.Input([2])}
    by_key = keras.Model(inputs, layers.Dense(1)(layers.Concatenate()([inputs["a"], inputs["b"]])))
    named = keras.Sequential([keras.Input([2], name="a"), layers.Dense(1)])
    for model in (by_key, named):
        built = build_plan(model, loss="mse", output=tmp_path, label="n", label_dtype="int64", collection="app:/mine")
        result = run_plan(
            built.plan, checkpoint=built.checkpoint, examples={"app:/mine": [example(a=[1.0, 2.0], b=3.0, n=1)]}
        )
        assert succeeded(result).update["weight"] == 1


def test_ops_that_a_device_lacks_are_reported(tmp_path, caplog):
    model = keras.Sequential([keras.Input([2]), layers.Lambda(tf.math.digamma), layers.Dense(1)])
    assert build_plan(model, loss="mse", output=tmp_path).unsupported_ops == ("Digamma",)
    assert "Digamma" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"model": "nowhere.keras"}, "no model at"),
        ({"model": ROOT / "README.md"}, "cannot load"),
        ({"model": keras.Sequential([layers.Dense(1)])}, "no weights yet"),
        ({"loss": "nonsense"}, "'nonsense' as a loss"),
        ({"loss": None}, "loss is required"),
        ({"loss": "mse", "from_logits": True}, "only with a cross-entropy"),
        ({"from_logits": "yes"}, "True, False"),
        ({"metrics": ["nonsense"]}, "'nonsense' as a metric"),
        ({"metrics": ["mae", "mae"]}, "Name each once"),
        ({"optimizer": "nonsense"}, "must be one of"),
        ({"batch_size": 0}, "batch_size"),
        ({"learning_rate": math.nan}, "learning_rate"),
        ({"noise_multiplier": 1}, "`clip_norm=`"),
        ({"kind": "test"}, "'train', 'eval'"),
        ({"label": "x"}, "`label=`"),
        ({"preprocess": lambda examples: examples}, r"\(inputs, labels\)"),
        ({"preprocess": lambda examples: examples.map(lambda _: (tf.zeros([1, 9]), [0]))}, "cannot be traced"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(arguments, problem, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        build_plan(**{"model": small(), "loss": SPARSE, "output": tmp_path / "plan", **arguments})
    assert not (tmp_path / "plan").exists()


def run_server_graph(graph_def, spec, paths):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def.value), name="")
        fetches = {output.name: output.name for output in spec.output_tensor_specs}
        return session.run([fetches, list(spec.target_node_names)], {name: str(path) for name, path in paths.items()})[
            0
        ]


def run_round(built, clients, folder):
    """One ServerPhaseV2 round, as FCP defines it. Returns the new state, the metrics and the updates."""
    plan = plan_pb2.Plan.FromString(built.server_plan.read_bytes())
    phase, (broadcast, between, aggregate, state) = plan.phase[0].server_phase_v2, (folder / name for name in "abcd")
    router = phase.prepare_router
    paths = {
        router.prepare_server_state_input_filepath_tensor_name: built.server_state,
        router.prepare_output_filepath_tensor_name: broadcast,
        router.prepare_intermediate_state_output_filepath_tensor_name: between,
    }
    run_server_graph(plan.server_graph_prepare_bytes, phase.tensorflow_spec_prepare, paths)
    updates = [
        succeeded(run_plan(built.server_plan, examples=models.serialized(rows), checkpoint=broadcast)).update
        for rows in clients
    ]
    aggregated = {}
    for aggregator in phase.aggregations:
        values, *weights = (
            [update[argument.input_tensor.name] for update in updates] for argument in aggregator.intrinsic_args
        )
        assert aggregator.intrinsic_uri == ("federated_weighted_mean" if weights else "federated_sum")
        aggregated[aggregator.output_tensors[0].name] = np.average(values, 0, *weights) if weights else sum(values)
    fl_client.write_checkpoint(aggregate, aggregated)
    router = phase.result_router
    paths = {
        router.result_intermediate_state_input_filepath_tensor_name: between,
        router.result_aggregate_result_input_filepath_tensor_name: aggregate,
        router.result_server_state_output_filepath_tensor_name: state,
    }
    return state, run_server_graph(plan.server_graph_result_bytes, phase.tensorflow_spec_result, paths), updates


def test_the_server_averages_by_examples_and_the_result_goes_back_into_keras(tmp_path):
    model = models.stack([5], layers.BatchNormalization(), layers.Dropout(0.1))
    built, before = build_plan(model, loss=SPARSE, metrics=["accuracy"], output=tmp_path / "plan"), model.get_weights()
    state, metrics, updates = run_round(
        built, [models.random_rows(model, 3, 1), models.random_rows(model, 9, 2)], tmp_path
    )

    def mean(name):
        return updates[0][name] * 0.25 + updates[1][name] * 0.75

    assert metrics == pytest.approx({f"metrics/{name}:0": mean(f"metrics/{name}") for name in ("loss", "accuracy")})
    assert (fl_client.read_checkpoint(state)["seed/0"] != fl_client.read_checkpoint(built.server_state)["seed/0"]).any()
    fl_client.export_model(model, state, output=tmp_path / "trained.keras")
    for index, (old, new) in enumerate(
        zip(before, keras.saving.load_model(tmp_path / "trained.keras").get_weights(), strict=True)
    ):
        np.testing.assert_allclose(new, old + mean(f"delta/model/{index}"), atol=1e-6)
    with pytest.raises(InvalidArgumentError, match="holds 6 weights, but the model has 4"):
        fl_client.export_model(small(), state)


def counting():
    return models.stack([5], models.StepCounter())


def test_the_server_averages_an_integer_weight_to_the_nearest_whole(tmp_path):
    built = build_plan(model := counting(), loss=SPARSE, batch_size=2, output=tmp_path / "plan")
    state, _, _ = run_round(built, [models.random_rows(model, 2), models.random_rows(model, 8)], tmp_path)
    steps = fl_client.export_model(model, state).layers[0].steps.numpy()
    assert steps == round(1 * 0.2 + 4 * 0.8)


def test_the_server_adds_the_noise_asked_for(tmp_path):
    model = models.stack([5], layers.Dense(2000))
    built = build_plan(model, loss=SPARSE, output=tmp_path / "plan", clip_norm=0.5, noise_multiplier=4)
    state, _, _ = run_round(built, [models.random_rows(model, 3), models.random_rows(model, 9)], tmp_path)
    change = fl_client.read_checkpoint(state)["model/0"] - model.get_weights()[0]
    assert change.std() == pytest.approx(4 * 0.5 / 2, rel=0.1)


def test_importing_the_package_leaves_tensorflow_alone():
    program = "import sys, fl_client.authoring; print({'tensorflow', 'keras'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_commands(tmp_path, capsys):
    (model := small()).save(tmp_path / "m.keras")
    flags = f"--loss {SPARSE} --output plan --optimizer momentum --learning-rate 0.1 --batch-size 2 --epochs 2"
    flags += " --metrics accuracy,sparse_top_k_categorical_accuracy"
    output = finish(start_command("build-plan", "m.keras", *flags.split(), cwd=tmp_path, tensorflow=True))
    assert (output.code, output.err) == (0, "")
    assert all(part in output.out for part in ("server_plan.pb", "runs without TensorFlow  yes", "x  float32  [5]"))
    state, trained = tmp_path / "plan/server_state.ckp", tmp_path / "t.keras"
    assert in_process(capsys, "export-model", tmp_path / "m.keras", "--state", state, "--output", trained).code == 0
    np.testing.assert_equal(keras.saving.load_model(trained).get_weights(), model.get_weights())
