"""Small modules, and a round in plain PyTorch to hold their plans to."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import fl_client
from fl_client.stores.tables.examples import example
from tests.support.plans import succeeded

SPARSE, BATCH, RATE = "sparse_categorical_crossentropy", 4, 0.1


def normalised():
    """It has a filter, statistics, a counter and a frozen layer."""
    torch.manual_seed(0)
    frozen = nn.Linear(12, 6).requires_grad_(False)
    return nn.Sequential(nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3), nn.Flatten(), frozen, nn.Linear(6, 3))


def pictures(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {"x": torch.randn(count, 2, 3, 3, generator=generator), "y": torch.randint(3, [count], generator=generator)}


def build(module, rows, folder, **options):
    options = {"sample_input": rows.get("x"), "loss": SPARSE, "learning_rate": RATE, "batch_size": BATCH} | options
    built = fl_client.build_plan(module, output=folder, **options)
    assert built.checked
    return built


def serialized(rows):
    columns = {name: (x if x.is_floating_point() else x.long()).numpy() for name, x in rows.items()}
    return [example(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def update_of(built, rows, **options):
    options = {"checkpoint": built.checkpoint} | options
    return succeeded(fl_client.run_plan(built.plan, examples=serialized(rows), **options)).update


def cross_entropy(module, batch):
    return functional.cross_entropy(module(batch["x"]), batch["y"])


def own_round(module, rows, loss=cross_entropy, optimizer=lambda x: torch.optim.SGD(x.parameters(), RATE), epochs=1):
    """The deltas of a copy of the module, and the mean loss."""
    trained = copy.deepcopy(module).train()
    optimizer, total, count = optimizer(trained), 0.0, len(next(iter(rows.values())))
    for start in [*range(0, count, BATCH)] * epochs:
        optimizer.zero_grad()
        (value := loss(trained, {name: x[start : start + BATCH] for name, x in rows.items()})).backward()
        optimizer.step()
        total += value.item() * min(BATCH, count - start)
    before = module.state_dict()
    deltas = {f"delta/{key}": (x - before[key]).numpy() for key, x in trained.state_dict().items()}
    return {name: x for name, x in deltas.items() if x.any()}, total / count / epochs


def assert_same(update, deltas, loss=None):
    assert {name for name in update if name.startswith("delta/")} == deltas.keys()
    for name, expected in deltas.items():
        np.testing.assert_allclose(update[name], expected, atol=5e-4 * np.abs(expected).max() + 1e-6, err_msg=name)
    if loss is not None:
        assert update["metrics/loss"] == pytest.approx(loss, rel=1e-4)
