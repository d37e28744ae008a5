"""Image resizing with wider filters: bicubic, by area, and the antialiasing ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.kernels.resizing import OPTIONS, mix, resize_gradient, source_step

_BICUBIC_STEPS = 1024
"""TensorFlow looks its weights up in a table, so a position counts in these parts of a pixel."""


def _cubic(distance: Tensor, b: float, c: float) -> Tensor:
    """Mitchell and Netravali's family of cubic filters."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], distance)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], distance)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0)) / 6


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda distance: np.where(distance > radius, 0, np.sinc(distance) * np.sinc(distance / radius))


_FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda distance: np.where(distance < 1.5, np.exp(-2 * distance * distance), 0),
    "box": lambda distance: np.heaviside(0.5 - distance, 0.5),
    "triangle": lambda distance: np.maximum(1 - distance, 0),
    "keyscubic": lambda distance: _cubic(distance, 0, 0.5),
    "mitchellcubic": lambda distance: _cubic(distance, 1 / 3, 1 / 3),
}


def _normalized(weights: Tensor) -> Tensor:
    totals = weights.sum(1, keepdims=True)
    return np.where(totals != 0, weights / totals, 0).astype(np.float32)


def _resize(images: Tensor, size: Tensor, weights: Callable[..., Tensor], options: Mapping[str, bool]) -> Tensor:
    rows, columns = (weights(*sizes, **options) for sizes in zip(images.shape[1:3], size.tolist(), strict=True))
    return mix(images.astype(np.float32, copy=False), rows, columns)


def _bicubic_weights(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    centre = 0.5 if half_pixel_centers else 0.0
    position = (np.arange(new, dtype=np.float32) + centre) * source_step(old, new, align_corners) - centre
    position = np.rint(position * _BICUBIC_STEPS)[:, None] / _BICUBIC_STEPS
    sources = np.floor(position).astype(np.intp) + np.arange(-1, 3)
    taps = _cubic(np.abs(position - sources), 0, 0.5 if half_pixel_centers else 0.75)
    if half_pixel_centers:  # otherwise the pixel at the edge stands in for those beyond it
        taps = _normalized(np.where((sources >= 0) & (sources < old), taps, 0))
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], sources.clip(0, old - 1)), taps)
    return weights


@computes("ResizeBicubic", shaped_by=["size"], takes=OPTIONS)
def resize_bicubic(images: Tensor, size: Tensor, **options: bool) -> Tensor:
    return _resize(images, size, _bicubic_weights, options)


@computes("ResizeBicubicGrad", shape_only_inputs=[1], takes=OPTIONS)
def resize_bicubic_gradient(gradient: Tensor, images: Tensor, **options: bool) -> Tensor:
    return resize_gradient(gradient, images.shape[1:3], _bicubic_weights, options).astype(images.dtype, copy=False)


def _area_weights(old: int, new: int, align_corners: bool = False) -> Tensor:
    step = source_step(old, new, align_corners)
    borders = np.arange(new + 1, dtype=np.float32)[:, None] * step
    starts = np.arange(old, dtype=np.float32)
    ends = np.append(starts[1:], np.float32(np.inf))  # the last pixel stands in for those beyond it
    return np.maximum(np.minimum(borders[1:], ends) - np.maximum(borders[:-1], starts), 0) / step


@computes("ResizeArea", shaped_by=["size"], takes=["align_corners"])
def resize_area(images: Tensor, size: Tensor, **options: bool) -> Tensor:
    return _resize(images, size, _area_weights, options)


def _filter_weights(
    old: Sequence[int], new: Sequence[int], scales: Tensor, shifts: Tensor, *, kernel_type: str, antialias: bool
) -> list[Tensor]:
    """The weights of the rows, and of the columns."""
    if not (scales > 0).all():
        raise KernelError("the scales must be positive")
    matrices = []
    for old_size, new_size, step, shift in zip(old, new, 1 / scales, shifts, strict=True):
        position = (np.arange(new_size, dtype=np.float32)[:, None] + 0.5) * step - step * shift
        narrowing = 1 / max(step, 1) if antialias else 1
        weights = _FILTERS[kernel_type](np.abs(np.arange(old_size, dtype=np.float32) + 0.5 - position) * narrowing)
        matrices.append(_normalized(np.where((position >= 0) & (position <= old_size), weights, 0)))
    return matrices


_FILTER_TRAITS: dict[str, Any] = {
    "takes": ["kernel_type", "antialias"],
    "when": lambda attributes: attributes.get("kernel_type") in _FILTERS,
}


@computes("ScaleAndTranslate", shaped_by=["size"], **_FILTER_TRAITS)
def scale_and_translate(images: Tensor, size: Tensor, scales: Tensor, shifts: Tensor, **options: Any) -> Tensor:
    rows, columns = _filter_weights(images.shape[1:3], size.tolist(), scales, shifts, **options)
    return mix(images.astype(np.float32, copy=False), rows, columns)


@computes("ScaleAndTranslateGrad", shape_only_inputs=[1], **_FILTER_TRAITS)
def scale_and_translate_gradient(
    gradient: Tensor, images: Tensor, scales: Tensor, shifts: Tensor, **options: Any
) -> Tensor:
    rows, columns = _filter_weights(images.shape[1:3], gradient.shape[1:3], scales, shifts, **options)
    return mix(gradient, rows.T, columns.T)
