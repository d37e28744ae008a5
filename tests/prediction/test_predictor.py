"""`Predictor` on the sample plan, and on plans that cannot be trusted."""

import shutil
from concurrent import futures

import numpy as np
import pytest

import fl_client
from fl_client import CancelledError, CheckpointError, FlClientError, InvalidArgumentError, Limits, Predictor
from fl_client.authoring.graphs import functions, ops
from fl_client.authoring.graphs.graph import Spec, convert, current, op
from fl_client.common.files import exchange
from fl_client.common.tensors import STRING
from fl_client.prediction import weights as loading
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.stores.tables.examples import example
from tests.support.cli import WITHOUT_TENSORFLOW, finish, python
from tests.support.digits import CHECKPOINT, IMAGES, PLAN, logits, with_graph, with_model
from tests.support.paths import DIGITS, PLANS, TESTDATA

ONE = [example(x=IMAGES[0])]


@pytest.fixture(scope="module")
def predictor():
    with Predictor(PLAN, checkpoint=CHECKPOINT) as opened:
        yield opened


def assert_right(got, images=IMAGES, weights=None):
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, logits(images, weights), atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 16, 37])
def test_any_number_of_examples(predictor, count):
    assert_right(predictor.predict({"x": IMAGES[:count]}), IMAGES[:count])


@pytest.mark.parametrize(
    "inputs",
    [
        IMAGES,
        {"x": IMAGES.tolist()},
        {"x": np.asfortranarray(IMAGES, ">f8")},
        {"x": IMAGES[:, :, None]},
        {"x": IMAGES, "y": np.zeros(len(IMAGES), int)},
        [{"x": image} for image in IMAGES],
        [example(x=image) for image in IMAGES],
        lambda: ({"x": image} for image in IMAGES),
    ],
)
def test_the_forms_of_inputs(predictor, inputs):
    assert_right(predictor.predict(inputs))


@pytest.mark.parametrize(
    ("plan", "checkpoint"),
    [("digits-private/plan.pb", "checkpoint.ckp"), ("digits/server_plan.pb", "server_state.ckp")],
)
def test_a_secure_plan_and_the_servers_files_predict_too(plan, checkpoint):
    assert_right(Predictor(PLANS / plan, checkpoint=DIGITS / checkpoint).predict({"x": IMAGES}))


def test_a_server_hands_out_the_very_same_plan():
    assert fl_client.load_plan(DIGITS / "server_plan.pb").sha256 == fl_client.load_plan(PLAN).sha256


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image": IMAGES}, r"no feature 'image'\. The model takes 'x' as float32\[\?,64\]"),
        ({"y": [1]}, "lack 'x'"),
        ({}, "lack 'x'"),
        ({"x": IMAGES[0]}, r"is float32\[64\], but the model takes float32\[\?,64\]"),
        ({"x": IMAGES.reshape(-1, 8, 8)}, r"is float32\[37,8,8\]"),
        ({"x": 1.0}, r"is float64\[\]"),
        ({"x": [["secret"] * 64]}, r"is string\[1,64\]"),
        ({"x": IMAGES.astype(complex)}, "is complex128"),
        ({"x": [[0.0] * 64, [0.0] * 63]}, "63 value"),
        ({"x": np.full((1, 64), np.nan)}, "missing"),
        ({"x": np.ma.masked_greater(IMAGES, 0.9)}, "missing"),
        ({"x": np.full((1, 64), 1e300)}, "too large"),
        (["secret"], "in a dict"),
        (None, "in a dict"),
    ],
)
def test_wrong_inputs_are_explained(predictor, inputs, message):
    with pytest.raises(InvalidArgumentError, match=message) as raised:
        predictor.predict(inputs)
    assert "secret" not in str(raised.value)


def test_it_works_after_a_failure_and_after_close(predictor):
    with pytest.raises(FlClientError, match="lacks feature 'x'"):
        predictor.predict([example(other=1)])
    assert_right(predictor.predict({"x": IMAGES}))
    predictor.close()
    assert_right(predictor.predict({"x": IMAGES}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model/1": None}, "no tensor 'model/1'"),
        ({"model/1": np.zeros(1, np.float32)}, r"'model/1' is float32\[1\], but the plan's model has float32\[32\]"),
        ({"model/1": np.zeros(32)}, "is float64"),
        ({"model/4": np.zeros(3, np.float32)}, "a weight 'model/4'"),
        ({"frozen_digest": np.int64(7)}, "other frozen weights"),
    ],
)
def test_another_plans_checkpoint_is_refused(change, message):
    tensors = {name: x for name, x in (fl_client.read_checkpoint(CHECKPOINT) | change).items() if x is not None}
    with pytest.raises(CheckpointError, match=message):
        Predictor(PLAN, checkpoint=tensors)


def test_neither_the_callers_weights_nor_its_results_are_shared():
    weights = fl_client.read_checkpoint(CHECKPOINT)
    predictor = Predictor(PLAN, checkpoint=weights)
    weights["model/0"][...] = 0
    first = predictor.predict({"x": IMAGES[:1]})
    predictor.predict({"x": IMAGES[1:2]})[...] = 0
    assert_right(first, IMAGES[:1])


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (TESTDATA / "simulation-v1/plan/server_plan.pb", "older fl-client built it.*Rebuild it"),
        (PLANS / "example-query/plan.pb", "does not describe its model"),
        (with_model(lambda model: setattr(model, "version", 2)), "Upgrade fl-client"),
        (with_model(lambda model: setattr(model.inference, "batch_size", 0)), "needs a batch size"),
        (with_model(lambda model: setattr(model.inference, "batch_size", 1 << 40)), "tensor_bytes"),
        (with_model(lambda model: setattr(model.inference, "graph", b"nonsense")), "damaged"),
        (with_model(lambda model: setattr(model.inference, "examples_tensor_name", "z")), "does not contain"),
        (with_model(lambda model: model.inference.constant_feeds.append("z")), "takes a weight"),
        (with_model(lambda model: setattr(model.weights[0], "dtype", 999)), "list of weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_plan_that_cannot_predict_says_why(plan, message):
    with pytest.raises(FlClientError, match=message):
        Predictor(plan, checkpoint=CHECKPOINT)


def test_a_broken_inference_graph_does_not_stop_training():
    plan = with_model(lambda model: setattr(model.inference, "graph", b"nonsense"))
    assert fl_client.run_plan(plan, checkpoint=CHECKPOINT, examples=[example(x=IMAGES[0], y=1)]).example_count == 1


def applied(kind, argument):
    """An op that our writer does not know."""
    (output,) = current().add(NodeDef(op=kind), [convert(argument)], [("", Spec(STRING))]).outputs
    return output


def test_the_allow_list_holds():
    with pytest.raises(FlClientError, match=r"MatchingFiles \(not on the allow-list\)"):
        Predictor(with_graph(lambda examples: applied("MatchingFiles", "*")), checkpoint=CHECKPOINT)


def test_no_file_can_be_read(tmp_path):
    (tmp_path / "secret").write_text("secret")
    plan = with_graph(lambda examples: ops.reshape(applied("ReadFile", str(tmp_path / "secret")), [1]))
    with pytest.raises(FlClientError, match="may not read files outside"):
        Predictor(plan, checkpoint=CHECKPOINT).predict(ONE)


def test_the_limits_hold():
    plan = with_graph(lambda examples: ops.fill([op("Size", examples), 1 << 20], 1.0))
    with pytest.raises(FlClientError, match="tensor_bytes"):
        Predictor(plan, checkpoint=CHECKPOINT, limits=Limits(tensor_bytes=1 << 20)).predict(ONE)
    with pytest.raises(FlClientError, match="example_bytes"):
        Predictor(PLAN, checkpoint=CHECKPOINT, limits=Limits(example_bytes=100)).predict({"x": IMAGES})


def test_rows_that_are_not_the_examples_are_refused():
    with pytest.raises(FlClientError, match="not one row of its output for each"):
        Predictor(with_graph(lambda examples: ops.zeros([2, 3])), checkpoint=CHECKPOINT).predict(ONE)


def test_a_timeout_ends_one_call_only():
    def endless_for_two(examples):
        count = functions.while_loop(lambda n: n > 1, lambda n: n + 0, op("Size", examples).with_shape(()))
        return ops.reshape(count, [1])

    predictor = Predictor(with_graph(endless_for_two), checkpoint=CHECKPOINT, timeout=0.5)
    with pytest.raises(CancelledError, match=r"timeout of 0\.5 s"):
        predictor.predict(ONE * 2)
    assert predictor.predict(ONE).tolist() == [1]


def test_in_isolation():
    with Predictor(PLAN, checkpoint=CHECKPOINT, isolate=True, timeout=100) as predictor:
        assert_right(predictor.predict({"x": IMAGES}))


def test_threads_get_their_own_results(predictor):
    parts = [IMAGES[start : start + 1 + start % 3] for start in range(30)] * 4
    with futures.ThreadPoolExecutor(4) as pool:
        for part, got in zip(parts, pool.map(predictor.predict, parts), strict=True):
            assert_right(got, part)


FORKING = """
import os, signal, sys, numpy as np, fl_client
predictor = fl_client.Predictor(sys.argv[1], checkpoint=sys.argv[2])
before = predictor.predict({"x": np.ones((3, 64))})
if not (child := os.fork()):
    signal.alarm(60)
else:
    print(os.waitpid(child, 0)[1])
sys.exit(not np.array_equal(predictor.predict({"x": np.ones((3, 64))}), before))
"""


def test_it_needs_no_tensorflow_and_survives_a_fork():
    output = finish(python(WITHOUT_TENSORFLOW + FORKING, PLAN, CHECKPOINT))
    assert (output.code, output.out) == (0, "0\n"), output.err


@pytest.mark.parametrize("way", ["link", "exchange"])
def test_a_folder_that_is_switched_between_the_two_files_is_read_again(tmp_path, monkeypatch, way):
    old, new, kept = (tmp_path / name for name in ("old", "new", "kept"))
    for folder, plan in ((old, with_graph(lambda examples: ops.zeros([1]))), (new, PLAN.read_bytes())):
        folder.mkdir()
        (folder / "plan.pb").write_bytes(plan)
        shutil.copy(CHECKPOINT, folder)
    kept.symlink_to(old) if way == "link" else old.rename(kept)
    read_tensors = loading.read_tensors

    def switch_first(*arguments):
        monkeypatch.undo()
        if way == "link":
            kept.unlink()
            kept.symlink_to(new)
        elif not exchange(new, kept):
            pytest.skip("this system cannot exchange folders")
        return read_tensors(*arguments)

    monkeypatch.setattr(loading, "read_tensors", switch_first)
    assert_right(Predictor(kept / "plan.pb", checkpoint=kept / "checkpoint.ckp").predict(ONE), IMAGES[:1])
