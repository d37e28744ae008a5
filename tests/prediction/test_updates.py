"""`apply_update` on the sample plan. The front ends' tests compare it with Keras's and PyTorch's own training."""

import shutil

import numpy as np
import pytest

from fl_client import InvalidArgumentError, Predictor, apply_update, read_checkpoint, run_plan
from tests.support.digits import CHECKPOINT, IMAGES, PLAN, logits, with_model
from tests.support.paths import PLANS, TESTDATA, files_of

ROWS = {"x": IMAGES[:5], "y": np.arange(5)}


def trained(examples=ROWS):
    return run_plan(PLAN, checkpoint=CHECKPOINT, examples=examples)


@pytest.fixture
def own(tmp_path):
    return shutil.copy(CHECKPOINT, tmp_path / "own.ckp")


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.update, lambda x: x.update_bytes])
def test_the_result_is_the_step_that_the_device_took(own, form):
    """With one batch, the last bias moves by the learning rate times the mean error of the probabilities."""
    scores = np.exp(logits(ROWS["x"]))
    errors = scores / scores.sum(1, keepdims=True) - np.eye(10)[ROWS["y"]]
    weights = apply_update(PLAN, form(trained()), checkpoint=own, output=own)
    np.testing.assert_allclose(weights["model/3"], -0.2 * errors.mean(0), atol=1e-6)
    np.testing.assert_allclose(Predictor(PLAN, checkpoint=own).predict(IMAGES), logits(IMAGES, weights), atol=1e-5)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda: trained(None), "ended as EXAMPLE_ITERATOR_ERROR"),
        (lambda: trained([]), "no examples"),
        (lambda: trained({"x": np.full((40, 64), 3e38), "y": [1] * 40}), "diverged"),
        (lambda: trained().update | {"delta/model/3": np.full(10, np.nan, np.float32)}, "'model/3' would be NaN"),
        (lambda: trained().update | {"delta/model/3": np.ones(1, np.float32)}, "fits no weight"),
        (lambda: trained().update | {"delta/model/9": np.ones(1, np.float32)}, "fits no weight"),
        (lambda: CHECKPOINT, "holds no change"),
        (lambda: None, "update must be a path"),
    ],
)
def test_a_bad_update_leaves_the_checkpoint_alone(own, update, message):
    with pytest.raises(InvalidArgumentError, match=message):
        apply_update(PLAN, update(), checkpoint=own, output=own)
    assert own.read_bytes() == CHECKPOINT.read_bytes()


def test_a_secure_plan_is_refused_by_name():
    files = files_of(PLANS / "digits-private")
    with pytest.raises(InvalidArgumentError, match="secure aggregation"):
        apply_update(files["plan"], run_plan(**files), checkpoint=files["checkpoint"])


def test_an_older_plan_is_refused_since_it_may_clip():
    with pytest.raises(InvalidArgumentError, match="Rebuild it"):
        apply_update(TESTDATA / "simulation-v1/plan/server_plan.pb", trained(), checkpoint=CHECKPOINT)


def test_the_checkpoints_norm_counts_over_the_plans_first():
    plan, result = with_model(lambda model: setattr(model, "clip_norm", 1e-3)), trained()
    with pytest.raises(InvalidArgumentError, match=r"clipped the update to a norm of 0\.001"):
        apply_update(plan, result, checkpoint=CHECKPOINT)
    later = read_checkpoint(CHECKPOINT) | {"clip_norm": np.float32(50)}
    assert apply_update(plan, result, checkpoint=later)["clip_norm"] == 50
