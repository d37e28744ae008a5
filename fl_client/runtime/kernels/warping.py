"""Projective transforms of images: what rotates, zooms, shears and shifts them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes

_PIXELS_AT_ONCE = 1 << 16


def _reflected(position: Tensor, size: int) -> Tensor:
    """Mirrored at the image's edges, which lie half a pixel beyond the outer pixels' centres."""
    within = np.fmod(position, 2 * size)
    below = np.where(within < -size, within + 2 * size, -within - 1)
    above = np.where(within >= size, 2 * size - within - 1, within)
    return _clamped(np.where(position < 0, below, above), size)


def _wrapped(position: Tensor, size: int) -> Tensor:
    """TensorFlow counts the turns in lengths of `size - 1`, and then moves by as many lengths of `size`."""
    turns = np.trunc(position / max(size - 1, 1))
    turns = np.where(position < 0, turns - 1, np.where(position > size - 1, turns, 0))
    return _clamped(position - size * turns, size)


def _clamped(position: Tensor, size: int) -> Tensor:
    return np.clip(position, 0, size - 1)


_FILL_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "CONSTANT": lambda position, size: position,
    "NEAREST": _clamped,
    "REFLECT": _reflected,
    "WRAP": _wrapped,
}


def _has_known_modes(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("fill_mode") in _FILL_MODES and attributes.get("interpolation") in ("NEAREST", "BILINEAR")


@computes(
    "ImageProjectiveTransformV3",
    "ImageProjectiveTransformV2",
    shaped_by=["size"],
    takes=["interpolation", "fill_mode"],
    when=_has_known_modes,
)
def projective_transform(
    images: Tensor, transforms: Tensor, size: Tensor, fill: Tensor | int = 0, *, interpolation: str, fill_mode: str
) -> Tensor:
    """Each transform is the first eight entries of a 3 by 3 matrix, from a place in the result to one in the image."""
    if images.ndim != 4 or transforms.shape not in ((1, 8), (len(images), 8)):
        raise KernelError("it needs a batch of images, and 8 numbers for all of them or for each")
    (height, width), fill = size.tolist(), np.asarray(fill).astype(images.dtype)
    result = np.empty((len(images), height, width, images.shape[-1]), images.dtype)
    transforms = np.broadcast_to(transforms, (len(images), 8))
    sample = _nearest if interpolation == "NEAREST" else _bilinear
    columns, rows = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    step = max(_PIXELS_AT_ONCE // max(height * width, 1), 1)
    for start in range(0, len(images), step):
        part = slice(start, start + step)
        entries = transforms[part].T[..., None, None]
        depth = entries[6] * columns + entries[7] * rows + 1
        x = _FILL_MODES[fill_mode]((entries[0] * columns + entries[1] * rows + entries[2]) / depth, images.shape[2])
        y = _FILL_MODES[fill_mode]((entries[3] * columns + entries[4] * rows + entries[5]) / depth, images.shape[1])
        framed = np.pad(images[part], [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
        result[part] = sample(framed, y, x)
        result[part][depth == 0] = fill
    return result


def _pixels(framed: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Reads images that have a frame of one pixel. Whatever lies outside an image, NaN too, reads that frame."""
    count, height, width, channels = framed.shape
    rows, columns = (np.fmin(np.fmax(at + 1, 0), size - 1).astype(np.intp) for at, size in ((y, height), (x, width)))
    places = (np.arange(count)[:, None, None] * height + rows) * width + columns
    return framed.reshape(count * height * width, channels).take(places, 0)


def _nearest(framed: Tensor, y: Tensor, x: Tensor) -> Tensor:
    rounded = (np.trunc(at + np.copysign(0.5, at, dtype=np.float64)) for at in (y, x))  # halves go away from zero
    return _pixels(framed, *rounded)


def _bilinear(framed: Tensor, y: Tensor, x: Tensor) -> Tensor:
    top, left = np.floor(y), np.floor(x)
    upper, lower = (
        (left + 1 - x)[..., None] * _pixels(framed, row, left) + (x - left)[..., None] * _pixels(framed, row, left + 1)
        for row in (top, top + 1)
    )
    return (top + 1 - y)[..., None] * upper + (y - top)[..., None] * lower
