"""Each optimizer and option against `torch.optim`."""

import functools

import numpy as np
import pytest
import torch
from torch import nn, optim

from fl_client import InvalidArgumentError
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.evaluation import evaluate
from fl_client.authoring.torch.update_rules import RULES, Clock
from tests.modules.training import assert_same, build, normalised, own_round, pictures, update_of

STEPS = 8
"""RAdam changes its rule in the sixth."""
DECAY = {"weight_decay": 0.3, "maximize": True}
OPTIONS = {
    "SGD": [{"momentum": 0.8, "dampening": 0.3}, {"momentum": 0.8, "nesterov": True}],
    "Adam": [{"amsgrad": True, "betas": (0.0, 0.5), "eps": 0.1}, {"decoupled_weight_decay": True}],
    "AdamW": [{"amsgrad": True}],
    "Adamax": [{"betas": (0.5, 0.6), "eps": 0.1}],
    "NAdam": [{"momentum_decay": 0.5, "eps": 0.1}, {"decoupled_weight_decay": True}],
    "RAdam": [{"betas": (0.5, 0.9), "eps": 0.1}, {"decoupled_weight_decay": True}],
    "Adagrad": [{"lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.1}],
    "Adadelta": [{"rho": 0.5, "eps": 0.1}],
    "RMSprop": [{"centered": True, "momentum": 0.5, "alpha": 0.8, "eps": 0.1}],
}


@pytest.mark.parametrize(
    ("kind", "options"), [(kind, x) for kind in RULES for x in [{}, *(DECAY | each for each in OPTIONS[kind])]]
)
def test_a_rule_takes_pytorch_s_steps(kind, options):
    first, gradients = torch.randn(5), torch.randn(STEPS, 5)
    optimizer = getattr(optim, kind)([weight := first.clone()], lr=0.1, **options)
    for weight.grad in gradients.clone():
        optimizer.step()

    def steps(weight, gradients):
        rule, (own,) = RULES[kind], optimizer.param_groups
        slots = rule.first_slots(own, weight)
        for number, gradient in enumerate(ops.unstack(gradients), 1):
            weight = rule.apply(own, weight, gradient, slots, Clock(ops.constant(float(number))), ops.constant(0.1))
        return weight

    np.testing.assert_allclose(evaluate(steps, first.numpy(), gradients.numpy()), weight, atol=3e-6)


def in_groups(module):
    """The batch norm's weights are in no group."""
    groups = [{"params": module[0].parameters(), "lr": 0.02, "weight_decay": 0.5}, {"params": module[3:].parameters()}]
    return optim.AdamW(groups, lr=torch.tensor(0.01), amsgrad=True, foreach=False)


def test_an_optimizer_s_groups_keep_their_settings(tmp_path):
    module, rows = normalised(), pictures(10)
    built = build(module, rows, tmp_path, optimizer=in_groups(module), learning_rate=None)
    for engine in ("lite", "tensorflow"):
        assert_same(update_of(built, rows, engine=engine), *own_round(module, rows, optimizer=in_groups))


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ("momentum", lambda x: optim.SGD(x.parameters(), momentum=0.9)),
        (
            functools.partial(optim.Adagrad, initial_accumulator_value=2),
            lambda x: optim.Adagrad(x.parameters(), initial_accumulator_value=2),
        ),
    ],
)
def test_a_name_or_a_class_has_pytorch_s_defaults(given, own, tmp_path):
    module, rows = nn.Linear(2, 3), {"x": 10 * torch.randn(9, 2), "y": torch.arange(9) % 3}
    built = build(module, rows, tmp_path, optimizer=given, learning_rate=None)
    assert_same(update_of(built, rows), *own_round(module, rows, optimizer=own))


def scheduled(weights):
    return optim.lr_scheduler.StepLR(optim.SGD(weights), 1).optimizer


def hooked(weights):
    (optimizer := optim.SGD(weights)).register_step_pre_hook(print)
    return optimizer


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda _: "lion", "not 'lion'"),
        (optim.LBFGS, "not the class LBFGS"),
        (type("Mine", (optim.SGD,), {}), "not the class Mine"),
        (lambda _: optim.SGD(nn.Linear(2, 3).parameters()), "not the module's"),
        (scheduled, "has a scheduler"),
        (hooked, "has hooks"),
    ],
)
def test_optimizers_that_are_refused(make, problem, tmp_path):
    module = nn.Linear(2, 3)
    with pytest.raises(InvalidArgumentError, match=problem):
        build(module, {"x": torch.ones(1, 2)}, tmp_path, optimizer=make(module.parameters()))
