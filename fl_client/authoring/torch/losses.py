"""The losses that go by name. Each takes an output, its labels and PyTorch's `reduction`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from fl_client.common.errors import InvalidArgumentError

_LEAST_PROBABILITY = 1e-7
_ALIASES = {
    "cross_entropy": "sparse_categorical_crossentropy",
    "bce": "binary_crossentropy",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
    "l1": "mae",
}


class Named(NamedTuple):
    function: Callable[..., Any]
    has_classes: bool = False
    """Whether it takes the classes along the output's last axis."""
    is_sparse: bool = False
    is_cross_entropy: bool = False
    """If so, the function also takes `are_logits`."""


def _log_probabilities(output: Any, are_logits: bool) -> Any:
    return output.log_softmax(-1) if are_logits else output.clamp(min=_LEAST_PROBABILITY).log()


def _sparse(output: Any, labels: Any, *, reduction: str, are_logits: bool) -> Any:
    rows, classes = output.flatten(0, -2), labels.long().flatten()
    if are_logits:
        losses = functional.cross_entropy(rows, classes, reduction=reduction)
    else:
        losses = functional.nll_loss(_log_probabilities(rows, are_logits), classes, reduction=reduction)
    return losses.reshape(output.shape[:-1]) if reduction == "none" else losses


def _categorical(output: Any, labels: Any, *, reduction: str, are_logits: bool) -> Any:
    losses = -(labels * _log_probabilities(output, are_logits)).sum(-1)
    return losses if reduction == "none" else losses.mean()


def _of_each_value(function: Callable[..., Any], output: Any, labels: Any, *, reduction: str) -> Any:
    return function(output, labels.to(output.dtype).reshape(output.shape), reduction=reduction)


def _binary(output: Any, labels: Any, *, reduction: str, are_logits: bool) -> Any:
    function = functional.binary_cross_entropy_with_logits if are_logits else functional.binary_cross_entropy
    return _of_each_value(function, output, labels, reduction=reduction)


_NAMED = {
    "sparse_categorical_crossentropy": Named(_sparse, has_classes=True, is_sparse=True, is_cross_entropy=True),
    "categorical_crossentropy": Named(_categorical, has_classes=True, is_cross_entropy=True),
    "binary_crossentropy": Named(_binary, is_cross_entropy=True),
    "mse": Named(functools.partial(_of_each_value, functional.mse_loss)),
    "mae": Named(functools.partial(_of_each_value, functional.l1_loss)),
    "huber": Named(functools.partial(_of_each_value, functional.huber_loss)),
}


def by_name(name: Any) -> Named:
    key = _ALIASES.get(name.lower(), name.lower()) if isinstance(name, str) else None
    if key not in _NAMED:
        raise InvalidArgumentError(
            f"A module's loss must be one of {', '.join(_NAMED)}, or a callable of the output and the labels, "
            f"such as torch.nn.CrossEntropyLoss(); not {name!r}."
        )
    return _NAMED[key]


def takes_classes_second(loss: Any) -> bool:
    """Whether it is one of PyTorch's own, which have the classes along the second axis."""
    is_function = loss in (functional.cross_entropy, functional.nll_loss)
    return is_function or isinstance(loss, torch.nn.CrossEntropyLoss | torch.nn.NLLLoss)


def takes_logits(loss: Any) -> bool | None:
    """For PyTorch's own binary cross-entropies."""
    if loss is functional.binary_cross_entropy_with_logits or isinstance(loss, torch.nn.BCEWithLogitsLoss):
        return True
    return False if loss is functional.binary_cross_entropy or isinstance(loss, torch.nn.BCELoss) else None
