"""Color spaces and adjustments. A hue goes from 0 to 1."""

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes


def _channels(images: Tensor) -> Tensor:
    if images.shape[-1:] != (3,):
        raise KernelError("the images must have 3 channels")
    return np.moveaxis(images, -1, 0)


def _hue(red: Tensor, green: Tensor, blue: Tensor, largest: Tensor, spread: Tensor) -> Tensor:
    scale = 1 / spread * (1 / 6)
    if_not_red = np.where(green == largest, scale * (blue - red) + 2 / 6, scale * (red - green) + 4 / 6)
    hue = np.where(spread > 0, np.where(red == largest, scale * (green - blue), if_not_red), 0)
    return np.where(hue < 0, hue + 1, hue)


def _pure_color(hue: Tensor) -> Tensor:
    """The brightest and most saturated RGB of each hue."""
    sixths = hue * 6
    return np.clip(np.stack([abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)], -1), 0, 1)


@computes("RGBToHSV")
def rgb_to_hsv(images: Tensor) -> Tensor:
    value = images.max(-1)
    spread = value - images.min(-1)
    red, green, blue = _channels(images)
    return np.stack([_hue(red, green, blue, value, spread), np.where(value > 0, spread / value, 0), value], -1)


@computes("HSVToRGB")
def hsv_to_rgb(images: Tensor) -> Tensor:
    hue, saturation, value = _channels(images)
    return (1 - saturation[..., None] + saturation[..., None] * _pure_color(hue)) * value[..., None]


@computes("AdjustHue")
def adjust_hue(images: Tensor, shift: Tensor) -> Tensor:
    smallest, largest = images.min(-1, keepdims=True), images.max(-1, keepdims=True)
    return smallest + (largest - smallest) * _pure_color((rgb_to_hsv(images)[..., 0] + shift) % 1)


@computes("AdjustSaturation")
def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    colors = rgb_to_hsv(images)
    colors[..., 1] = np.clip(colors[..., 1] * factor, 0, 1)
    return hsv_to_rgb(colors)


@computes("AdjustContrastv2")
def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = images.mean((-3, -2), np.float64, keepdims=True).astype(images.dtype)
    return (images - mean) * factor + mean
