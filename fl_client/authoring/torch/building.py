"""From a PyTorch module to a plan's files."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from fl_client.authoring.building import Built, build
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch.reference import TorchReference
from fl_client.authoring.torch.source import load_module
from fl_client.authoring.torch.supervised import Supervised
from fl_client.authoring.torch.task import Task
from fl_client.authoring.torch.trainer import Trainer
from fl_client.common.tensors import Tensor


def build_module(model: Any, sample_input: Any, recipe: Recipe) -> Built:
    with torch.inference_mode(False):
        module = load_module(model)
        return build_files(module, Supervised(module, sample_input, recipe), recipe)


def build_files(module: Any, task: Task, recipe: Recipe, notes: Mapping[str, Tensor] | None = None) -> Built:
    """The server's state keeps `notes`, under `NOTES_PREFIX`."""
    trainer = Trainer(module, task, recipe, notes or {})
    return build(trainer, functools.partial(TorchReference, trainer, recipe), recipe)
