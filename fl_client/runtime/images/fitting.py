"""A picture file at the size that a pretrained model takes, with the pixels that its image processor would give."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import BmpImagePlugin, Image

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor
from fl_client.runtime.images import Request, decode, format_of


def fitted(content: bytes, resize: Sequence[int], crop: Sequence[int], resample: int, limits: Limits) -> Tensor:
    """(height, width, 3) levels."""
    if resample not in list(Image.Resampling):
        raise KernelError(f"resample must number one of Pillow's filters, from 0 to {max(Image.Resampling):d}")
    # Processors get their pictures from Pillow, whose JPEG decoder is the accurate one.
    request = Request(limits, channels=3, expand_animations=False, dct_method="INTEGER_ACCURATE")
    image = _decoded(content, request)
    height, width = resize if len(resize) == 2 else _with_shorter_side(image, resize[0])
    request.check_size(width, max(height, image.height))  # Pillow changes the width first
    request.check_size(crop[1], crop[0])
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    resized = image.resize((width, height), Image.Resampling(resample))
    return np.asarray(resized.crop((left, top, left + crop[1], top + crop[0])))


def _decoded(content: bytes, request: Request) -> Image.Image:
    if format_of(content) == "BMP":  # `decode` follows TensorFlow, which does not apply the palette
        with request.explaining_damage("BMP"):
            image = BmpImagePlugin.BmpImageFile(io.BytesIO(content))
            request.check_size(*image.size)
            return image.convert("RGB")
    pixels = decode(content, request)
    return Image.fromarray(pixels.reshape(pixels.shape[-3:]))


def _with_shorter_side(image: Image.Image, side: int) -> tuple[int, int]:
    longer = int(side * max(image.size) / min(image.size))
    return (longer, side) if image.width <= image.height else (side, longer)
