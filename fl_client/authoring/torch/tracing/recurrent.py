"""Recurrent layers as one op for each direction, which becomes a loop. PyTorch would unroll them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_SAVED = {"lstm": 4, "gru": 4, "rnn_tanh": 0, "rnn_relu": 0}
"""How many tensors a step keeps for its gradient, beside its states."""

torch.library.define(
    "fl_client::recurrence", "(str kind, Tensor inputs, Tensor weight, Tensor bias, Tensor[] first) -> Tensor[]"
)
torch.library.define(
    "fl_client::recurrence_backward",
    "(str kind, Tensor weight, Tensor[] old, Tensor[] kept, Tensor[] gradients) -> Tensor[]",
)


@torch.library.register_fake("fl_client::recurrence")  # type: ignore[untyped-decorator]
def _forward_results(kind: str, inputs: Tensor, weight: Tensor, bias: Tensor, first: list[Tensor]) -> list[Tensor]:
    """Every step's states, and then what it saved."""
    return [inputs.new_empty(*inputs.shape[:2], weight.shape[1]) for _ in range(len(first) + _SAVED[kind])]


@torch.library.register_fake("fl_client::recurrence_backward")  # type: ignore[untyped-decorator]
def _backward_results(kind: str, weight: Tensor, old: list[Tensor], kept: Any, gradients: Any) -> list[Tensor]:
    """The gradients of the first states, and of the input's and the hidden state's shares of the gates."""
    shares = [weight.new_empty(*old[0].shape[:2], weight.shape[0]) for _ in range(2 if kind == "gru" else 1)]
    return [*(each.new_empty(each.shape[1:]) for each in old), *shares]


class _Recurrence(torch.autograd.Function):  # type: ignore[misc]
    """From the input's share of the gates in every step to the states in every step."""

    @staticmethod
    def forward(context: Any, kind: str, inputs: Tensor, weight: Tensor, bias: Tensor, *first: Tensor) -> Any:
        kept = torch.ops.fl_client.recurrence(kind, inputs, weight, bias, list(first))
        context.kind = kind
        context.save_for_backward(weight, *first, *kept)
        return tuple(kept[: len(first)])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        count, (weight, *saved) = len(gradients), context.saved_tensors
        first, kept = saved[:count], saved[count:]
        old = [torch.cat([start.unsqueeze(0), states])[:-1] for start, states in zip(first, kept, strict=False)]
        results = torch.ops.fl_client.recurrence_backward(context.kind, weight, old, kept, list(gradients))
        by_hidden = results[-1].flatten(0, 1)
        return None, results[count], by_hidden.T @ old[0].flatten(0, 1), by_hidden.sum(0), *results[:count]


def recurrent_layers(kind: str, x: Tensor, first: Any, weights: Sequence[Tensor], *settings: Any) -> Any:
    """Takes the arguments of `torch.lstm` and its like. Packed sequences and projections are left to PyTorch."""
    first = list(first) if isinstance(first, Sequence) else [first]
    if isinstance(weights, Tensor) or first[0].shape[-1] != first[-1].shape[-1]:
        return NotImplemented
    has_biases, layers, dropout, training, is_bidirectional, is_batch_first = settings
    x, remaining = x.transpose(0, 1) if is_batch_first else x, iter(weights)
    last: list[list[Tensor]] = []
    for layer in range(layers):
        x, outputs = functional.dropout(x, dropout, training) if layer else x, []
        for is_reversed in (False, True)[: 1 + is_bidirectional]:
            for_input, for_hidden = next(remaining), next(remaining)
            biases = (next(remaining), next(remaining)) if has_biases else (None, x.new_zeros(len(for_hidden)))
            inputs = functional.linear(x.flip(0) if is_reversed else x, for_input, biases[0])
            start = (each[len(last)] for each in first)
            states = _Recurrence.apply(kind, inputs, for_hidden, biases[1], *start)
            last.append([each[-1] for each in states])
            outputs.append(states[0].flip(0) if is_reversed else states[0])
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if is_batch_first else x, *(torch.stack(each) for each in zip(*last, strict=True))
