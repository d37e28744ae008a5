"""Max and average pooling of any rank, and their gradients."""

import functools
from typing import Any

import numpy as np

from fl_client.common.tensors import DType, Shape, Tensor
from fl_client.runtime.kernels.reductions import lowest
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.kernels.windows import WINDOW_ATTRIBUTES, Windows, channels_last, place_windows

_TRAITS: dict[str, Any] = {"when": channels_last, "takes": ["ksize", *WINDOW_ATTRIBUTES]}


def _fold_taps(ufunc: np.ufunc, padded: Tensor, windows: Windows) -> Tensor:
    result = padded[windows.taps[0]].copy()
    for tap in windows.taps[1:]:
        ufunc(result, padded[tap], out=result)
    return result


@computes("MaxPool", "MaxPool3D", **_TRAITS)
def max_pool(x: Tensor, *, ksize: Shape, **window: Any) -> Tensor:
    windows = place_windows(x.shape, ksize[1:-1], **window)
    return _fold_taps(np.maximum, windows.pad(x, lowest(x.dtype)), windows)


@computes("MaxPoolGrad", "MaxPool3DGrad", **_TRAITS)
def max_pool_gradient(x: Tensor, pooled: Tensor, gradient: Tensor, *, ksize: Shape, **window: Any) -> Tensor:
    """Among equal maxima, the first gets the whole gradient. A maximum that is NaN passes none on."""
    windows = place_windows(x.shape, ksize[1:-1], **window)
    windows.check_gradient(gradient, len(x), x.shape[-1])
    padded, result = windows.pad(x, np.nan), windows.padded_zeros(len(x), x.shape[-1], gradient.dtype)
    unclaimed = np.ones(gradient.shape, bool)
    for tap in windows.taps:
        wins = (padded[tap] == pooled) & unclaimed
        unclaimed ^= wins
        result[tap] += np.where(wins, gradient, 0)
    return windows.crop(result)


@functools.lru_cache(maxsize=64)
def cells_per_window(input_shape: Shape, size: Shape, dtype: DType, **window: Any) -> Tensor:
    """How many cells each window averages. Padding does not count."""
    windows = place_windows(input_shape, size, **window)
    return _fold_taps(np.add, windows.pad(np.ones((1, *windows.input, 1), dtype)), windows)


@computes("AvgPool", "AvgPool3D", **_TRAITS)
def average_pool(x: Tensor, *, ksize: Shape, **window: Any) -> Tensor:
    windows = place_windows(x.shape, ksize[1:-1], **window)
    return _fold_taps(np.add, windows.pad(x), windows) / cells_per_window(x.shape, windows.size, x.dtype, **window)


@computes("AvgPoolGrad", "AvgPool3DGrad", shaped_by=["input_shape"], **_TRAITS)
def average_pool_gradient(input_shape: Tensor, gradient: Tensor, *, ksize: Shape, **window: Any) -> Tensor:
    shape = tuple(input_shape.tolist())
    windows = place_windows(shape, ksize[1:-1], **window)
    windows.check_gradient(gradient, shape[0], shape[-1])
    result = windows.padded_zeros(shape[0], shape[-1], gradient.dtype)
    share = gradient / cells_per_window(shape, windows.size, gradient.dtype, **window)
    for tap in windows.taps:
        result[tap] += share
    return windows.crop(result)
