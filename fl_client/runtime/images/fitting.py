"""A picture file at the size that a pretrained model takes.

Image processors get their pictures from Pillow, so these are Pillow's pixels, where `decode` gives TensorFlow's.
"""

import io
import struct
from collections.abc import Callable, Sequence

import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, PngImagePlugin, WebPImagePlugin

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor
from fl_client.runtime.images import Request, format_of, jpeg, png

_OPENERS: dict[str, Callable[[io.BytesIO], Image.Image]] = {
    "JPEG": jpeg.File,
    "PNG": PngImagePlugin.PngImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}


def fitted(content: bytes, resize: Sequence[int], crop: Sequence[int], resample: int, limits: Limits) -> Tensor:
    """(height, width, 3) levels."""
    if resample not in list(Image.Resampling):
        raise KernelError(f"resample must number one of Pillow's filters, from 0 to {max(Image.Resampling):d}")
    request = Request(limits, channels=3)
    image = _in_color(content, request)
    height, width = resize if len(resize) == 2 else _with_shorter_side(image, resize[0])
    request.check_size(width, max(height, image.height))  # Pillow changes the width first
    request.check_size(crop[1], crop[0])
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    resized = image.resize((width, height), Image.Resampling(resample))
    return np.asarray(resized.crop((left, top, left + crop[1], top + crop[0])))


def _in_color(content: bytes, request: Request) -> Image.Image:
    """The first frame in RGB, on white where it is transparent."""
    name = format_of(content)
    with request.explaining_damage(name):
        if name == "GIF":  # Pillow may allocate as it opens the file
            request.check_size(*struct.unpack_from("<HH", content, 6))
        image = _OPENERS[name](io.BytesIO(png.without_metadata(content) if name == "PNG" else content))
        request.check_size(*image.size)
        if image.mode == "I;16":  # `convert` would clip these levels, and leave a white picture
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def _with_shorter_side(image: Image.Image, side: int) -> tuple[int, int]:
    longer = int(side * max(image.size) / min(image.size))
    return (longer, side) if image.width <= image.height else (side, longer)
