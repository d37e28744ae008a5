"""Losses, labels, metrics and the weights of examples. Most are tried as plain PyTorch, which a plan only traces."""

import attrs
import pytest
import torch
from torch import nn
from torch.nn import functional

import fl_client
from fl_client import InvalidArgumentError
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch.supervised import Supervised
from tests.modules.training import SPARSE, assert_same, build, own_round, update_of

COUNT = 6


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(2, 12)

    def forward(self, x):
        return self.function(self.layer(x))


def shaped(*shape):
    return Function(lambda x: x[:, : torch.Size(shape).numel()].reshape(-1, *shape))


def task_for(module, **options):
    defaults = {name: fl_client.build_plan.__kwdefaults__[name] for name in attrs.fields_dict(Recipe)}
    return Supervised(module, torch.ones(1, 2), Recipe(**defaults | {"embed_frozen": False, "label": "y"} | options))


def scored(module, labels, **options):
    """The module's output, and the loss and metrics for it."""
    task, x = task_for(module, **options), torch.randn(COUNT, 2)
    assert (task.sample["y"].dtype, task.sample["y"].shape[1:]) == (labels.dtype, labels.shape[1:])
    score = task.score(module, {"x": x, "y": labels})
    return module(x), score.loss.item(), {name: (a / b).item() for name, (a, b) in score.metrics.items()}


def classes(*shape):
    return torch.arange(COUNT * torch.Size(shape).numel()).reshape(COUNT, *shape) * 7 // 4 % 3


def fractions(*shape):
    return classes(*shape) / 2


CROSS_ENTROPY, BINARY = functional.cross_entropy, functional.binary_cross_entropy_with_logits
SOFTMAX, SIGMOID = Function(lambda x: x[:, :3].softmax(1)), Function(lambda x: x[:, :1].sigmoid())


@pytest.mark.parametrize(
    ("module", "loss", "labels", "own"),
    [
        (shaped(3), "cross_entropy", classes(), CROSS_ENTROPY),
        (shaped(4, 3), SPARSE, classes(4), lambda x, y: CROSS_ENTROPY(x.mT, y)),
        (shaped(3, 2, 2), SPARSE, classes(2, 2), CROSS_ENTROPY),
        (SOFTMAX, SPARSE, classes(), lambda x, y: functional.nll_loss(x.log(), y)),
        (Function(lambda x: x.log_softmax(1)), SPARSE, classes(), functional.nll_loss),
        (shaped(3), "categorical_crossentropy", fractions(3), CROSS_ENTROPY),
        (shaped(3, 2, 2), "categorical_crossentropy", fractions(3, 2, 2), CROSS_ENTROPY),
        (shaped(1), "binary_crossentropy", fractions(1), BINARY),
        (SIGMOID, "bce", fractions(1), functional.binary_cross_entropy),
        (shaped(2), "mse", fractions(2), functional.mse_loss),
        (shaped(), "mae", fractions(), functional.l1_loss),
        (shaped(2), "huber", 9 * fractions(2), functional.huber_loss),
        (shaped(3, 4), nn.CrossEntropyLoss(label_smoothing=0.1), classes(4), None),
        (shaped(4, 3), lambda x, y: CROSS_ENTROPY(x.flatten(0, 1), y.flatten()), classes(4), None),
        (shaped(1), nn.MSELoss(), fractions(1), None),
        (shaped(1), lambda x, y: (x.squeeze(1) - y).square().mean(), fractions(), None),
        (shaped(1), lambda x, y: (x - y).square().mean(), fractions(1), None),
        (Function(lambda x: (x, x.sum())), lambda x, y: (x[0] - y).abs().mean() + x[1], fractions(12), None),
    ],
)
def test_a_loss_gets_labels_that_fit_it(module, loss, labels, own):
    output, value, _ = scored(module, labels, loss=loss)
    assert value == pytest.approx((own or loss)(output, labels).item(), rel=1e-5)


def mean(values):
    return values.float().mean().item()


@pytest.mark.parametrize(
    ("module", "loss", "labels", "metric", "own"),
    [
        (shaped(3), SPARSE, classes(), "accuracy", lambda x, y: x.argmax(1) == y),
        (shaped(4, 3), SPARSE, classes(4).where(classes(4) > 0, -100), "acc", lambda x, y: (x.argmax(2) == y)[y > 0]),
        (shaped(3, 3), nn.CrossEntropyLoss(), classes(3), "accuracy", lambda x, y: x.argmax(1) == y),
        (shaped(3), "categorical_crossentropy", torch.eye(3)[classes()], "acc", lambda x, y: x.argmax(1) == classes()),
        (shaped(4), nn.BCEWithLogitsLoss(), fractions(4).round(), "accuracy", lambda x, y: (x > 0) == y),
        (SIGMOID, "bce", fractions(1).round(), "accuracy", lambda x, y: (x > 0.5) == y),
        (shaped(12), "bce", fractions(12).round(), "precision", lambda x, y: y[x > 0]),
        (shaped(12), "bce", fractions(12).round(), "recall", lambda x, y: x[y == 1] > 0),
        (shaped(2), "bce", fractions(2), "mse", lambda x, y: (x.sigmoid() - y) ** 2),
        (shaped(2), "mse", fractions(2), "mae", lambda x, y: (x - y).abs()),
        (shaped(2), "mse", fractions(2), nn.HuberLoss(), functional.huber_loss),
        (shaped(2), "mse", fractions(2), torch.gt, torch.gt),
    ],
)
def test_metrics(module, loss, labels, metric, own):
    output, _, metrics = scored(module, labels, loss=loss, metrics=[metric])
    assert list(metrics.values()) == [pytest.approx(mean(own(output, labels)), rel=1e-5)]


def test_class_weights_reach_the_loss_and_the_weighted_metrics(tmp_path):
    module, rows = shaped(3), {"x": torch.randn(COUNT, 2), "y": classes()}
    metrics = {"metrics": ["accuracy"], "weighted_metrics": ["accuracy"]}
    update = update_of(build(module, rows, tmp_path, kind="eval", class_weight={0: 5}, **metrics), rows)
    output, weights = module(rows["x"]), torch.where(rows["y"] == 0, 5, 1)
    hits = output.argmax(1) == rows["y"]
    assert update["metrics/loss"] == pytest.approx(mean(CROSS_ENTROPY(output, rows["y"], reduction="none") * weights))
    assert update["metrics/accuracy"] == pytest.approx(mean(hits))
    assert update["metrics/weighted_accuracy"] == pytest.approx(mean(hits * weights) / mean(weights))


def test_auc_ranks_the_examples_of_all_batches(tmp_path):
    module, rows = nn.Linear(1, 1), {"x": torch.arange(6.0)[:, None], "y": torch.tensor([[0.0, 1, 0, 1, 1, 0]]).T}
    module.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-3.0])})
    update = update_of(build(module, rows, tmp_path, kind="eval", loss="bce", metrics=["auc"]), rows)
    assert update["metrics/auc"] == pytest.approx(5 / 9)


def test_several_outputs_with_weights_for_their_losses_and_examples(tmp_path):
    module = Function(lambda x: {"kind": x[:, :3], "size": x[:, 3:5], "spare": x})
    rows = {"x": torch.randn(COUNT, 2), "kind": classes(), "size": fractions(2), "trust": torch.rand(COUNT)}
    losses = {"kind": SPARSE, "size": nn.L1Loss(reduction="none")}
    options = {"loss_weights": {"size": 0.2}, "sample_weight": {"size": "trust"}, "metrics": {"kind": "accuracy"}}
    update = update_of(build(module, rows, tmp_path, loss=losses, **options), rows)

    def loss(module, batch):
        output = module(batch["x"])
        errors = (output["size"] - batch["size"]).abs() * batch["trust"][:, None]
        return CROSS_ENTROPY(output["kind"], batch["kind"]) + 0.2 * errors.mean()

    assert_same(update, *own_round(module, rows, loss))
    assert update["metrics/loss"] == pytest.approx(update["metrics/kind_loss"] + 0.2 * update["metrics/size_loss"])
    assert "metrics/kind_accuracy" in update


def test_a_module_that_returns_its_loss_needs_no_label(tmp_path):
    module, rows = Function(lambda x: x.square().mean()), {"x": torch.randn(COUNT, 2)}
    update = update_of(build(module, rows, tmp_path, loss=None), rows)
    assert_same(update, *own_round(module, rows, lambda module, batch: module(batch["x"])))


@pytest.mark.parametrize(
    ("module", "options", "problem"),
    [
        (shaped(3), {"loss": None}, "loss is required"),
        (shaped(3), {"loss": "ctc"}, "not 'ctc'"),
        (shaped(3), {"loss": nn.MSELoss}, r"MSELoss\(\)"),
        (shaped(3), {"loss": {"a": "mse"}}, "does not match the module's outputs"),
        (shaped(3), {"loss": "mse", "from_logits": True}, "goes only with a cross-entropy"),
        (shaped(3), {"loss": "mse", "label_shape": [2]}, r"takes labels of shape \[3\]"),
        (shaped(3), {"loss": "mse", "label_shape": [None]}, "fixed sizes"),
        (shaped(3), {"loss": "mse", "metrics": "accuracy"}, "Cannot tell what accuracy means"),
        (shaped(3), {"loss": SPARSE, "metrics": "f1"}, "not 'f1'"),
        (shaped(3), {"loss": SPARSE, "metrics": "recall"}, "labels that are classes"),
        (shaped(3), {"loss": nn.MSELoss(), "sample_weight": "w"}, "reduction='none'"),
        (shaped(3), {"loss": nn.CosineEmbeddingLoss()}, "fails on labels of float32"),
        (shaped(), {"loss": SPARSE}, "by class"),
        (Function(lambda x: x.T), {"loss": "mse"}, "first axis is not the batch's"),
        (Function(lambda x: x.clamp(0, 1)), {"loss": "bce"}, "Cannot tell whether"),
    ],
)
def test_what_is_refused(module, options, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        task_for(module, **options)
