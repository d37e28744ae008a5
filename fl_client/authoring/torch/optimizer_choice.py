"""From the optimizer that a user gives or names to the settings of each weight, or a refusal."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import torch

from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch.borrowing import summary
from fl_client.authoring.torch.update_rules import RULES
from fl_client.common.errors import InvalidArgumentError

_KINDS = {name.lower(): getattr(torch.optim, name) for name in RULES}
_NAMED = {**_KINDS, "momentum": functools.partial(torch.optim.SGD, momentum=0.9)}
_NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
"""The last four only choose among PyTorch's implementations."""


@attrs.frozen
class Choice:
    kind: Any
    groups: list[tuple[list[str], dict[str, Any]]]
    """The keys of some weights, and the settings that they share."""

    def fresh(self, weights: Mapping[str, Any], rate_factor: float) -> Any:
        """PyTorch's own, as a round finds it."""
        groups = [
            {**own, "lr": own["lr"] * rate_factor, "params": [weights[x] for x in keys]} for keys, own in self.groups
        ]
        start = {key: x for key, x in groups[0].items() if key == "initial_accumulator_value"}
        return self.kind(groups, **start)


def choose(recipe: Recipe, state: Mapping[str, Any]) -> Choice:
    """The caller's own optimizer is only read. If the recipe's rate is a schedule, each group's is 1."""
    weights = {key: x for key, x in state.items() if x.requires_grad}
    if not weights:
        raise InvalidArgumentError(
            "The module has no weight that requires a gradient. Unfreeze some, or use `kind='eval'`."
        )
    optimizer = _instance(recipe.optimizer, list(weights.values()))
    keys, groups = {id(x): key for key, x in state.items()}, []
    for group in optimizer.param_groups:
        if any(id(x) not in keys for x in group["params"]):
            raise InvalidArgumentError(
                "The optimizer holds a weight that is not the module's. Make it from this module's parameters."
            )
        settings = {name: _plain(x) for name, x in group.items() if name not in _NOT_SETTINGS}
        # Adagrad reads this one from its defaults alone.
        settings |= {name: x for name, x in optimizer.defaults.items() if name == "initial_accumulator_value"}
        if recipe.learning_rate is not None:
            settings["lr"] = 1.0 if callable(recipe.learning_rate) else float(recipe.learning_rate)
        groups.append(([keys[id(x)] for x in group["params"] if x.requires_grad], settings))
    return Choice(type(optimizer), groups)


def _plain(setting: Any) -> Any:
    if isinstance(setting, list | tuple):
        return tuple(map(_plain, setting))
    return setting.item() if isinstance(setting, torch.Tensor) else setting


def _instance(given: Any, weights: list[Any]) -> Any:
    optimizer: Any = _NAMED.get(given.lower()) if isinstance(given, str) else given
    if isinstance(optimizer, type | functools.partial):
        try:
            optimizer = optimizer(weights)
        except Exception as error:
            raise InvalidArgumentError(f"The optimizer cannot be made for these weights: {summary(error)}") from error
    if type(optimizer) not in _KINDS.values():
        name = repr(given) if isinstance(given, str) else f"the class {type(optimizer).__name__}"
        raise InvalidArgumentError(
            f"A module's optimizer must be one of {', '.join(_NAMED)}, by name or from torch.optim; not {name}."
        )
    if any("initial_lr" in group for group in optimizer.param_groups):
        raise InvalidArgumentError(
            "The optimizer has a scheduler, which a plan would not run. Give one without, and "
            "`learning_rate_schedule=`, or a function of the round as `learning_rate=`."
        )
    if "step" in vars(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise InvalidArgumentError("The optimizer's step is replaced or has hooks, which a plan would not run.")
    return optimizer
