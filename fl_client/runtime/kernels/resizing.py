"""Image resizing, as a weight matrix for each of the two axes."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes

OPTIONS = ("align_corners", "half_pixel_centers")


def source_step(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)


def _nearest_sources(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    centre = 0.5 if half_pixel_centers else 0.0
    position = (np.arange(new, dtype=np.float32) + centre) * source_step(old, new, align_corners)
    return np.minimum(np.floor(position + 0.5 if align_corners else position).astype(np.intp), old - 1)


def _nearest_weights(old: int, new: int, **options: bool) -> Tensor:
    return np.eye(old, dtype=np.float32)[_nearest_sources(old, new, **options)]


@functools.lru_cache(maxsize=32)
def _bilinear_weights(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    centre = 0.5 if half_pixel_centers else 0.0
    position = (np.arange(new, dtype=np.float32) + centre) * source_step(old, new, align_corners) - centre
    distance = np.abs(np.clip(position, 0, old - 1)[:, None] - np.arange(old, dtype=np.float32))
    return np.maximum(1 - distance, 0)


def mix(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    batch, height, width, channels = images.shape
    mixed_rows = rows @ images.reshape(batch, height, width * channels)
    return columns @ mixed_rows.reshape(batch, len(rows), width, channels)


def resize_gradient(
    gradient: Tensor, old: Sequence[int], weights: Callable[..., Tensor], options: dict[str, bool]
) -> Tensor:
    rows, columns = (weights(size, new, **options).T for size, new in zip(old, gradient.shape[1:3], strict=True))
    return mix(gradient, rows, columns)


@computes("ResizeBilinear", shaped_by=["size"], takes=OPTIONS)
def resize_bilinear(images: Tensor, size: Tensor, **options: bool) -> Tensor:
    rows, columns = (
        _bilinear_weights(*sizes, **options) for sizes in zip(images.shape[1:3], size.tolist(), strict=True)
    )
    return mix(images.astype(np.float32, copy=False), rows, columns)


@computes("ResizeBilinearGrad", shape_only_inputs=[1], takes=OPTIONS)
def resize_bilinear_gradient(gradient: Tensor, images: Tensor, **options: bool) -> Tensor:
    return resize_gradient(gradient, images.shape[1:3], _bilinear_weights, options).astype(images.dtype, copy=False)


@computes("ResizeNearestNeighbor", shaped_by=["size"], takes=OPTIONS)
def resize_nearest(images: Tensor, size: Tensor, **options: bool) -> Tensor:
    rows, columns = (
        _nearest_sources(*sizes, **options) for sizes in zip(images.shape[1:3], size.tolist(), strict=True)
    )
    return images.take(rows, 1).take(columns, 2)


@computes("ResizeNearestNeighborGrad", shaped_by=["size"], takes=OPTIONS)
def resize_nearest_gradient(gradient: Tensor, size: Tensor, **options: bool) -> Tensor:
    return resize_gradient(gradient, size.tolist(), _nearest_weights, options).astype(gradient.dtype, copy=False)
