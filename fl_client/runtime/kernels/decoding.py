"""The ops that decode pictures. As in TensorFlow, the file's first bytes decide its format, not the op's name."""

from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.kernels.registry import DATA, computes

OPS = frozenset(
    {"DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng", "DecodeWebP"}
    | {"ExtractJpegShape"}
)
"""Those that need the images extra."""
_OPTIONS = ["limits", "channels", "dtype", "ratio", "dct_method", "fancy_upscaling", "try_recover_truncated"]


def _images() -> Any:
    return extras.require("fl_client.runtime.images", extra="images", purpose="Decoding pictures")


def _decode(content: Tensor, **options: Any) -> Tensor:
    if content.ndim:
        raise KernelError("it decodes one picture. Map it over the examples before they are batched")
    return _images().decode(content.item(), _images().Request(**options))


@computes("DecodeImage", shaped_by=DATA, takes=["expand_animations", *_OPTIONS])
def decode_image(content: Tensor, *, expand_animations: bool, **options: Any) -> Tensor:
    pixels = _decode(content, expand_animations=expand_animations, **options)
    return pixels[0] if pixels.ndim == 4 and not expand_animations else pixels


@computes("DecodeJpeg", "DecodePng", "DecodeBmp", shaped_by=DATA, takes=_OPTIONS)
def decode_still(content: Tensor, **options: Any) -> Tensor:
    pixels = _decode(content, **options)
    if pixels.ndim == 4 and len(pixels) > 1:
        raise KernelError("an example's picture is animated. Use decode_image, with expand_animations=False")
    return pixels.reshape(pixels.shape[-3:])


@computes("DecodeWebP", shaped_by=DATA, takes=_OPTIONS)
def decode_frames(content: Tensor, **options: Any) -> Tensor:
    pixels = _decode(content, **options)
    return pixels if pixels.ndim == 4 else pixels[None]


@computes("DecodeGif", shaped_by=DATA, takes=["limits"])
def decode_rgb_frames(content: Tensor, *, limits: Limits) -> Tensor:
    return decode_frames(content, channels=3, limits=limits)


@computes("DecodeAndCropJpeg", shaped_by=DATA, takes=_OPTIONS)
def decode_and_crop(content: Tensor, window: Tensor, **options: Any) -> Tensor:
    top, left, height, width = window.tolist()
    cropped = decode_still(content, **options)[top : top + height, left : left + width]
    if min(top, left, height - 1, width - 1) < 0 or cropped.shape[:2] != (height, width):
        raise KernelError("the window does not lie within an example's picture")
    return cropped.copy()


@computes("ExtractJpegShape", takes=["output_type", "limits"])
def jpeg_shape(content: Tensor, *, output_type: DType, limits: Limits) -> Tensor:
    with _images().Request(limits).explaining_damage("JPEG"):
        return np.array(_images().jpeg.shape(content.item()), output_type)
