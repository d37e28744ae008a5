"""Stand-ins for pooling. Where they go axis by axis, the last goes first, so that the first of equal maxima wins."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _for_each_axis(rank: int, setting: Any) -> list[Any]:
    listed = list(setting) if isinstance(setting, Sequence) else [setting]
    return listed * (rank // len(listed))


def _adaptive(kind: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    counts = _for_each_axis(rank, output_size)
    if kind == "avg" and all(count == 1 for count in counts):
        return input.mean(tuple(range(-rank, 0)), keepdim=True)

    def pooled(x: Tensor, axis: int) -> Tensor:
        return x.mean(axis) if kind == "avg" else x.max(axis).values

    for axis, count in zip(range(-1, -rank - 1, -1), reversed(counts), strict=True):
        size = input.shape[axis]
        if count is not None and isinstance(size, int) and size % count == 0:
            input = input if size == count else pooled(input.unflatten(axis, (count, -1)), axis)
        elif count is not None:
            windows = ((at * size // count, ((at + 1) * size + count - 1) // count) for at in range(count))
            input = torch.stack([pooled(input.narrow(axis, low, high - low), axis) for low, high in windows], axis)
    return input


def _maxima(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """By pooling in 2-D. In 1-D PyTorch fixes the length; in 3-D TensorFlow gives all equal maxima a gradient."""
    settings = [_for_each_axis(rank, each) for each in (kernel_size, stride or kernel_size, padding, dilation)]
    for axis in range(-1, -rank - 1, -1):
        rows = input.movedim(axis, -1)
        size, step, margin, gap = (each[axis] for each in settings)
        images = rows.flatten(1, -2).unsqueeze(2) if rank > 1 else rows.unsqueeze(-2)
        pooled = functional.max_pool2d(images, (1, size), (1, step), (0, margin), (1, gap), ceil_mode)
        input = pooled.reshape(*rows.shape[:-1], pooled.shape[-1]).movedim(-1, axis)
    return input


POOLING: dict[Any, Callable[..., Tensor]] = {
    functional.max_pool1d: functools.partial(_maxima, 1),
    functional.max_pool3d: functools.partial(_maxima, 3),
    **{
        getattr(functional, f"adaptive_{kind}_pool{rank}d"): functools.partial(_adaptive, kind, rank)
        for kind in ("avg", "max")
        for rank in (1, 2, 3)
    },
}
