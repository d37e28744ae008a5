"""A module's predictions, text labels, defaults and applied updates, against PyTorch's own."""

import numpy as np
import pytest
import torch
from torch import nn

from fl_client import FlClientError, InvalidArgumentError, Predictor, apply_update, build_plan, run_plan

X = torch.tensor(np.random.default_rng(0).normal(size=(11, 1, 4, 4)), dtype=torch.float32)
NAMES = ["cat", "dog", "Dog"]


def test_training_on_texts_then_predicting_in_inference_mode(tmp_path):
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3), nn.Softmax(1))
    module[3].requires_grad_(False)
    options = {"learning_rate": 0.1, "batch_size": 4, "embed_frozen": True, "clip_norm": 100, "labels": NAMES}
    built = build_plan(module, sample_input=X, loss="cross_entropy", output=tmp_path, **options)
    classes = torch.arange(len(X)) % 3
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples={"x": X.numpy(), "y": np.take(NAMES, classes)})
    weights = apply_update(built.plan, result, checkpoint=built.checkpoint)
    optimizer = torch.optim.SGD(module[:2].parameters(), 0.1)
    for x, y in zip(X.split(4), classes.split(4), strict=True):
        optimizer.zero_grad()
        nn.functional.nll_loss(module(x).log(), y).backward()
        optimizer.step()
    for key, value in module[:2].state_dict().items():
        np.testing.assert_allclose(weights[key], value.numpy(), atol=1e-5, strict=True)
    predictor = Predictor(built.plan, checkpoint=weights)
    assert predictor.classes == tuple(NAMES)
    np.testing.assert_allclose(predictor.predict({"x": X}), module.eval()(X).detach(), atol=1e-5)
    # Case tells two of these classes apart.
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples={"x": X[:2].numpy(), "y": ["cat", "CAT"]})
    assert "label is none of cat, dog, Dog" in result.message


class OwnLoss(nn.Module):
    def __init__(self, tells_scores):
        super().__init__()
        self.layers, self.tells_scores = nn.Sequential(nn.Dropout(0.5), nn.Linear(2, 1)), tells_scores

    def forward(self, a, shift, target):
        scores = self.layers(a) + shift[:, None]
        loss = (scores - target).square().mean()
        return {"loss": loss, "scores": scores, "more": (scores > 0, None)} if self.tells_scores else loss


SAMPLE = torch.ones(2, 2), torch.ones(2, dtype=torch.int8), torch.ones(2, 1)


def test_outputs_go_by_name_and_need_only_their_own_inputs(tmp_path):
    built = build_plan(module := OwnLoss(True), sample_input=SAMPLE, defaults={"shift": 3}, output=tmp_path)
    predictor, a = Predictor(built.plan, checkpoint=built.checkpoint), X[:, 0, 0, :2]
    got, expected = predictor.predict({"a": a}), module.eval().layers(a).detach() + 3
    assert list(got) == ["scores", "more.output_0"]
    np.testing.assert_allclose(got["scores"], expected, atol=1e-6)
    with pytest.raises(FlClientError, match="shift does not fit int8"):
        predictor.predict({"a": a[:1], "shift": [300]})
    with pytest.raises(InvalidArgumentError, match="not whole"):
        predictor.predict({"a": a[:1], "shift": [0.5]})


def test_a_module_that_returns_only_its_loss_is_still_built(tmp_path, caplog):
    built = build_plan(OwnLoss(False), sample_input=SAMPLE, output=tmp_path)
    assert (built.checked, built.can_predict) == (True, False)
    assert "Return its predictions too" in caplog.text
