"""Stand-ins for the functions whose own ops would be slow in a plan, or would fix a size."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fl_client.authoring.torch.tracing.recurrent import recurrent_layers

torch.library.define("fl_client::cross_entropy", "(Tensor logits, Tensor labels) -> (Tensor, Tensor)")
torch.library.register_fake(
    "fl_client::cross_entropy", lambda logits, labels: (logits.new_empty(labels.shape), logits.new_empty(logits.shape))
)


class _CrossEntropy(torch.autograd.Function):
    """Each row's loss. The op gives its gradient in the same pass."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Any:
        losses, slopes = torch.ops.fl_client.cross_entropy(logits, labels)
        context.save_for_backward(slopes)
        return losses

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.saved_tensors[0] * gradients[0].unsqueeze(1), None


def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    is_plain = size_average is None and reduce is None and not label_smoothing and reduction in ("mean", "sum", "none")
    if not is_plain or target.dtype != torch.int64 or not target.ndim or input.ndim != target.ndim + 1:
        return NotImplemented
    rows = input.movedim(1, -1)
    if rows.shape[:-1] != target.shape:
        raise ValueError("the labels' shape must be that of the logits without their second axis, the classes")
    counts = target != ignore_index
    labels = target.where(counts, 0)
    losses = _CrossEntropy.apply(rows.flatten(0, -2), labels.flatten()).view(target.shape)  # type: ignore[no-untyped-call]
    shares = counts.to(input.dtype) if weight is None else weight[labels] * counts
    losses = (losses if weight is None else losses * shares).where(counts, 0)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


def _adaptive_pool(kind: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Axis by axis. Of equal maxima the first wins, as in PyTorch, because the last axis goes first."""
    if return_indices:
        return NotImplemented
    counts = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if kind == "mean" and all(count == 1 for count in counts):
        return input.mean(tuple(range(-rank, 0)), keepdim=True)

    def pooled(x: Tensor, axis: int) -> Tensor:
        return x.mean(axis) if kind == "mean" else x.max(axis).values

    for axis, count in zip(range(-1, -rank - 1, -1), reversed(counts), strict=True):
        size = input.shape[axis]
        if count is not None and isinstance(size, int) and size % count == 0:
            input = input if size == count else pooled(input.unflatten(axis, (count, -1)), axis)
        elif count is not None:
            windows = ((at * size // count, ((at + 1) * size + count - 1) // count) for at in range(count))
            input = torch.stack([pooled(input.narrow(axis, low, high - low), axis) for low, high in windows], axis)
    return input


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.cross_entropy: _cross_entropy,
    **{
        getattr(torch, kind): functools.partial(recurrent_layers, kind)
        for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
    **{
        getattr(functional, f"adaptive_{name}_pool{rank}d"): functools.partial(_adaptive_pool, kind, rank)
        for name, kind in (("avg", "mean"), ("max", "max"))
        for rank in (1, 2, 3)
    },
}
"""One that returns NotImplemented leaves the call to PyTorch."""


class _Substituting(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = _SUBSTITUTES[function](*args, **kwargs) if function in _SUBSTITUTES else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result


@contextlib.contextmanager
def substituting() -> Iterator[None]:
    with _Substituting(), sdpa_kernel(SDPBackend.MATH):
        yield
