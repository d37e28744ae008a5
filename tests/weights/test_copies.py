"""How often a run holds the weights of a checkpoint."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

from fl_client import CheckpointError, Limits, Outcome, checkpoints, read_checkpoint, run_plan, write_checkpoint
from fl_client.checkpoints import table
from fl_client.common import mapping
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from fl_client.runtime import streamlining
from fl_client.runtime.ownership import exclusive_copy
from tests.support.memory import peak_of, resident_bytes
from tests.support.plans import edited, numbers, plan_of, succeeded

WEIGHTS = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32)
SIZE = WEIGHTS.nbytes
CHECKPOINT = {"frozen": -WEIGHTS, "unused": WEIGHTS, "w": WEIGHTS}


@plan_of
def training(feeds):
    """As Android's plans do it: frozen weights in the loop's state, and a branch in its body."""
    initial = feeds.restore(w=WEIGHTS, frozen=WEIGHTS)

    def step(state, n):
        w, frozen = state
        return w + tf.cast(n, tf.float32), tf.cond(n > 100, lambda: tf.identity(frozen), lambda: frozen)

    w, frozen = feeds.numbers().reduce((initial["w"], initial["frozen"]), step)
    delta = w - initial["w"]
    delta = tf.where(tf.reduce_all(tf.math.is_finite(delta)), delta, 0.0)
    return {"delta": delta * (0.5 + 0 * frozen[0, 0]), "weight": tf.constant(1.0)}


@pytest.fixture
def checkpoint(tmp_path):
    write_checkpoint(tmp_path / "in.ckp", CHECKPOINT)
    return tmp_path / "in.ckp"


def train(checkpoint, plan=None, **options):
    return succeeded(run_plan(plan or training(), checkpoint=checkpoint, examples=numbers(1, 3), **options))


def assert_trained(update):
    np.testing.assert_array_equal(update["delta"], (WEIGHTS + 1 + 3 - WEIGHTS) / 2)


def test_the_tensorflow_engine_trains_from_the_read_only_file(checkpoint):
    assert_trained(train(checkpoint, engine="tensorflow").update)


def test_large_tensors_are_aligned_and_tensorflow_reads_them(checkpoint):
    stored = checkpoints.load(checkpoint, Limits())
    assert {name: stored[name].ctypes.data % 64 for name in stored} == dict.fromkeys(CHECKPOINT, 0)
    restored = tf.raw_ops.RestoreV2(
        prefix=str(checkpoint), tensor_names=list(CHECKPOINT), shape_and_slices=[""] * 3, dtypes=[tf.float32] * 3
    )
    np.testing.assert_array_equal(restored, list(CHECKPOINT.values()))


def test_a_checked_tensor_is_a_view_of_the_file_and_takes_no_memory_yet(checkpoint):
    tensor = checkpoints.load(checkpoint, Limits())["w"]
    assert mapping.file_of(tensor) is not None
    assert resident_bytes(tensor) <= 4 << 20  # small reads are released only now and then


def test_an_fcv1_checkpoint_is_viewed_too(checkpoint):
    write_checkpoint(checkpoint, CHECKPOINT, format="fcv1")
    assert mapping.file_of(checkpoints.load(checkpoint, Limits())["w"]) is not None
    assert_trained(train(checkpoint).update)


def test_an_unused_tensor_is_not_read(checkpoint, monkeypatch):
    sizes, checksum = [], table.masked_crc32c
    monkeypatch.setattr(table, "masked_crc32c", lambda *parts: sizes.append(len(parts[0])) or checksum(*parts))
    train(checkpoint)
    assert sum(size > SIZE for size in sizes) == 2


@pytest.mark.parametrize("options", [{"engine": "lite"}, {"engine": "tensorflow"}, {"isolate": True}], ids=str)
def test_damage_in_a_restored_tensor_is_noticed(checkpoint, options):
    content = bytearray(checkpoint.read_bytes())
    content[-SIZE // 2] ^= 1
    checkpoint.write_bytes(content)
    result = run_plan(training(), checkpoint=checkpoint, examples=numbers(1), **options)
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert "in.ckp is a corrupt checkpoint" in result.message
    with pytest.raises(CheckpointError, match="checksum"):
        read_checkpoint(checkpoint)


@pytest.mark.parametrize("cleared", ["graph", "tflite_graph"])
def test_outside_the_step_one_copy_of_the_trained_weights_is_allocated(checkpoint, tmp_path, cleared):
    plan = load_plan(edited(training(), lambda plan: plan.ClearField(cleared)))
    _, peak = peak_of(lambda: succeeded(run_plan(plan, checkpoint=checkpoint, examples=[], output=tmp_path / "out")))
    assert peak < 1.2 * SIZE


@pytest.mark.parametrize("rule", streamlining.RULES)
def test_a_rule_saves_memory_and_keeps_the_result(checkpoint, monkeypatch, rule):
    plan = load_plan(edited(training(), lambda plan: plan.ClearField("tflite_graph")))
    assert_trained(train(checkpoint, plan).update)
    monkeypatch.setenv("FL_CLIENT_DISABLE", rule)
    assert_trained(train(checkpoint, plan).update)
    _, peak = peak_of(lambda: succeeded(run_plan(plan, checkpoint=checkpoint, examples=[])))
    assert peak > 1.2 * SIZE


def test_tflites_spelling_of_the_finiteness_test_is_fused():
    graph = ClientGraph.of(load_plan(training()), RunOptions()).subgraph.graph
    assert {"Equal", "All"}.isdisjoint(node.op for node in streamlining.fuse_finiteness_test(graph).nodes)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_value_that_is_not_finite_zeroes_the_delta(bad):
    (w := WEIGHTS.copy())[-1, -1] = bad
    assert not train(CHECKPOINT | {"w": w}).update["delta"].any()


@plan_of
def aliasing(feeds):
    x = feeds.restore(w=WEIGHTS)["w"] * 2
    flat, kept = tf.reshape(x, [-1]), tf.exp(x)
    return {"a": x + 1, "b": flat - 1, "c": kept, "d": kept * 3, "e": tf.abs(kept - 2)[0] + kept}


def test_working_in_place_spares_what_is_still_in_use():
    x, update = WEIGHTS * 2, train(CHECKPOINT, aliasing()).update
    kept = np.exp(x)
    np.testing.assert_equal(
        update, {"a": x + 1, "b": x.ravel() - 1, "c": kept, "d": kept * 3, "e": abs(kept - 2)[0] + kept}
    )


@pytest.mark.parametrize("shift", range(4))
def test_tensorflows_unaligned_file_gives_the_same(tmp_path, shift):
    tensors = {"a" * (shift + 1): np.float32(0), **CHECKPOINT}
    tf.raw_ops.SaveSlices(
        filename=str(tmp_path / "its"), tensor_names=list(tensors), shapes_and_slices=[""] * 4, data=[*tensors.values()]
    )
    assert_trained(train(tmp_path / "its").update)


@plan_of
def echoing(feeds):
    return feeds.restore(w=WEIGHTS)


def test_the_update_outlives_changes_to_the_input_and_to_itself(checkpoint):
    given = WEIGHTS.copy()
    results = [train({"w": given}, echoing()), train(checkpoint, echoing())]
    given[...] = 0
    checkpoint.write_bytes(b"")
    for result in results:
        result.update["w"][...] = 0
        np.testing.assert_array_equal(read_checkpoint(result.update_bytes)["w"], WEIGHTS)


def test_the_file_the_bytes_the_tensors_and_a_pickle_agree(checkpoint, tmp_path):
    result = train(checkpoint, output=tmp_path / "out")
    assert_trained(pickle.loads(pickle.dumps(result)).update)
    assert result.update_bytes == (tmp_path / "out").read_bytes()
    assert_trained(result.update)


def test_warnings_neither_copy_nor_decode_the_update(checkpoint):
    result = train(checkpoint)
    warnings, peak = peak_of(lambda: result.warnings)
    assert warnings == ()
    assert peak < SIZE / 2


@pytest.mark.parametrize("form", ["path", "bytes", "arrays"])
def test_an_isolated_runs_host_copies_no_weights(checkpoint, tmp_path, form):
    given, plan = {"path": checkpoint, "bytes": checkpoint.read_bytes(), "arrays": CHECKPOINT}[form], training()
    result, peak = peak_of(lambda: train(given, plan, isolate=True, output=tmp_path / "out"))
    assert peak < SIZE / 4
    assert result.warnings == ()
    assert resident_bytes(result._saved.pieces[0]) <= 2 << 20
    assert_trained(result.update)
    assert_trained(read_checkpoint(tmp_path / "out"))


@pytest.mark.parametrize("axes", [(2, 3, 1, 0), (3, 2, 0, 1), (1, 0, 2, 3), (0, 2, 1, 3)])
@pytest.mark.parametrize("shape", [(100, 90, 3, 3), (3, 3, 90, 100), (17, 18, 19, 20)])
def test_a_transposed_weight_is_copied_whole(shape, axes):
    view = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).transpose(axes)
    np.testing.assert_array_equal(exclusive_copy(view), view)
