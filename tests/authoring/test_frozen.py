"""Weights that training leaves alone: outside the loop, in the plan, and as int8."""

import keras
import numpy as np
import pytest
from keras import layers

from fl_client import InvalidArgumentError, build_plan, checkpoints, export_model, read_checkpoint, simulate
from fl_client.common.errors import ComputationError
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from tests.support import models
from tests.support.keras_oracle import SPARSE, client_update, logits_loss
from tests.support.paths import assert_update_matches

TABLE, KERNEL = "model/0", "model/1"
CHANGED = {f"model/{index}" for index in range(3, 9)}


def adapted(seed=0):
    """Batch norm's statistics are not trainable either, but training changes them."""
    keras.utils.set_random_seed(seed)
    table = layers.Embedding(models.VOCABULARY, 256, "normal", trainable=False)
    dense = layers.Dense(64, bias_initializer="normal", trainable=False)
    return models.stack([3], table, layers.Flatten(), dense, layers.BatchNormalization(), dtype="int32")


ROWS = models.random_rows(adapted(), 10)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    kinds = {
        "plain": {},
        "embedded": {"embed_frozen": True},
        "int8": {"embed_frozen": True, "frozen_dtype": "int8"},
        "eval": {"embed_frozen": True, "kind": "eval"},
    }
    return {
        name: build_plan(adapted(), loss=SPARSE, batch_size=4, output=tmp_path_factory.mktemp(name), **options)
        for name, options in kinds.items()
    }


def test_the_loop_carries_only_what_changes(plans):
    graph = ClientGraph.of(load_plan(plans["plain"].plan), RunOptions()).subgraph.graph
    (loop,) = (node for node in graph.nodes if node.op == "ReduceDataset")
    totals, optimizer = 2, 1  # its count of steps, but not its rate
    assert len(loop.outputs) == len(CHANGED) + totals + optimizer


def test_embedding_changes_no_update(plans, engine):
    assert_update_matches(client_update(plans["embedded"], ROWS, engine=engine), client_update(plans["plain"], ROWS))


def test_frozen_weights_are_stored_once_and_in_the_plan_alone(plans):
    built, kernel = plans["embedded"], adapted().get_weights()[1].tobytes()
    assert [path.read_bytes().count(kernel) for path in (built.plan, built.server_plan)] == [1, 1]
    assert set(read_checkpoint(built.checkpoint)) == CHANGED
    assert set(read_checkpoint(built.server_state)) == {*CHANGED, "frozen_digest"}


def test_int8_is_by_channel_and_symmetric(plans, engine):
    def rounded(weight, across):
        scale = np.abs(weight).max(across, keepdims=True) / 127
        return np.rint(weight / scale) * scale

    checkpoint = read_checkpoint(plans["plain"].checkpoint)
    checkpoint |= {TABLE: rounded(checkpoint[TABLE], across=1), KERNEL: rounded(checkpoint[KERNEL], across=0)}
    got, want = (
        client_update(plans["int8"], ROWS, engine=engine),
        client_update(plans["plain"], ROWS, checkpoint=checkpoint),
    )
    np.testing.assert_allclose(got["delta/model/7"], want["delta/model/7"], atol=1e-6)


def test_int8_takes_a_quarter_of_the_space(plans):
    matrices = sum(weight.nbytes for weight in adapted().get_weights()[:2])
    saved = plans["embedded"].plan.stat().st_size - plans["int8"].plan.stat().st_size
    assert saved == pytest.approx(matrices * 3 / 4, rel=0.08)


def run(training, evaluation):
    examples = models.serialized(ROWS)
    options = {"examples": examples, "eval_examples": examples, "clients": 2, "clients_per_round": 2, "workers": 1}
    return simulate(
        training.server_plan, state=training.server_state, eval_plan=evaluation.server_plan, rounds=2, **options
    )


def test_an_evaluation_plan_and_the_exported_model_score_what_was_trained(plans):
    result = run(plans["embedded"], plans["eval"])
    model = export_model(adapted(), checkpoints.encode(result.state))
    inputs, labels = next(models.batches(ROWS, len(ROWS)))
    assert result.rounds[-1].evaluation["metrics/loss"] == pytest.approx(
        float(logits_loss()(labels, model(inputs))), rel=1e-4
    )


def test_an_evaluation_plan_that_embeds_a_trained_weight_is_refused(plans, tmp_path):
    (model := adapted()).layers[-1].trainable = False
    evaluation = build_plan(model, loss=SPARSE, kind="eval", embed_frozen=True, output=tmp_path)
    with pytest.raises(ComputationError, match="other frozen weights"):
        run(plans["embedded"], evaluation)


def test_a_model_with_other_frozen_weights_is_not_exported(plans):
    with pytest.raises(InvalidArgumentError, match="frozen weights"):
        export_model(adapted(seed=1), plans["embedded"].server_state)


def test_a_model_with_nothing_frozen_keeps_its_whole_checkpoint(tmp_path):
    built = build_plan(models.stack([3]), loss=SPARSE, embed_frozen=True, frozen_dtype="int8", output=tmp_path)
    assert set(read_checkpoint(built.server_state)) == {"model/0", "model/1"}


def test_a_model_with_everything_frozen_is_refused(tmp_path):
    (model := adapted()).trainable = False
    with pytest.raises(InvalidArgumentError, match="Every weight of the model is frozen"):
        build_plan(model, loss=SPARSE, kind="eval", embed_frozen=True, output=tmp_path)


def test_int8_needs_embedding(tmp_path):
    with pytest.raises(InvalidArgumentError, match="`embed_frozen=`"):
        build_plan(models.stack([3]), loss=SPARSE, frozen_dtype="int8", output=tmp_path)
