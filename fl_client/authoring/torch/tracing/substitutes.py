"""Stand-ins for the functions whose own ops would be slow in a plan, or would fix a size."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fl_client.authoring.torch.tracing.pooling import POOLING
from fl_client.authoring.torch.tracing.recurrent import recurrent_layers

torch.library.define("fl_client::cross_entropy", "(Tensor logits, Tensor labels) -> (Tensor, Tensor)")
torch.library.register_fake(
    "fl_client::cross_entropy", lambda logits, labels: (logits.new_empty(labels.shape), logits.new_empty(logits.shape))
)


class _CrossEntropy(torch.autograd.Function):  # type: ignore[misc]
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
    losses = _CrossEntropy.apply(rows.flatten(0, -2), labels.flatten()).view(target.shape)
    shares = counts.to(input.dtype) if weight is None else weight[labels] * counts
    losses = (losses if weight is None else losses * shares).where(counts, 0)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias)


def _embedding_bag(input: Tensor, weight: Tensor, *, mode: str, padding_idx: int | None, **options: Any) -> Any:
    """Sums and means of rows of tokens."""
    if input.ndim != 2 or mode == "max" or options["max_norm"] is not None or options["scale_grad_by_freq"]:
        return NotImplemented
    counts = (input >= 0 if padding_idx is None else input != padding_idx % len(weight)).unsqueeze(2)
    shares = 1 if options["per_sample_weights"] is None else options["per_sample_weights"].unsqueeze(2)
    total = (functional.embedding(input, weight) * counts * shares).sum(1)
    return total if mode == "sum" else total / counts.sum(1).clamp(min=1)


def _pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    if mode not in ("reflect", "replicate"):
        return NotImplemented
    for axis, before, after in zip(range(-1, -len(pad), -1), pad[::2], pad[1::2], strict=False):
        at, last = torch.arange(-before, input.shape[axis] + after), input.shape[axis] - 1
        input = input.index_select(axis, last - (last - at.abs()).abs() if mode == "reflect" else at.clamp(0, last))
    return input


def _pack(*_: Any) -> None:
    raise ValueError("Packed sequences have shapes that depend on the data. Pass the padded ones, and mask the outputs")


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.cross_entropy: _cross_entropy,
    torch._pack_padded_sequence: _pack,
    functional.pad: _pad,
    torch._weight_norm: lambda v, g, dim=0: v * (g / torch.norm_except_dim(v, 2, dim)),
    functional.embedding: lambda *args, **options: functional.embedding(*args, **options | {"sparse": False}),
    functional.bilinear: _bilinear,
    functional.embedding_bag: _embedding_bag,
    **{
        getattr(torch, kind): functools.partial(recurrent_layers, kind)
        for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
    **POOLING,
}
"""One that returns NotImplemented leaves the call to PyTorch."""


class _Substituting(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = _SUBSTITUTES[function](*args, **kwargs) if function in _SUBSTITUTES else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result


@contextlib.contextmanager
def substituting(module: nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Libraries then skip the shortcuts that look at values.
        stack.enter_context(mock.patch.object(torch.compiler, "_is_compiling_flag", True))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        # It would look at the mask's values, only to find out whether a faster kernel applies.
        stack.enter_context(mock.patch.object(nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal))
        # Python's own `len` can only give an int, which would fix the batch's size.
        for part in module.modules():
            names = getattr(inspect.unwrap(part.forward), "__globals__", {"len": len})
            if "len" not in names and not names.get("__name__", "").startswith("torch."):
                names["len"] = _length
                stack.callback(names.pop, "len")
        stack.enter_context(_Substituting())
        yield


def _is_said_to_be_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    return bool(is_causal)


def _length(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, Tensor) else len(sized)
