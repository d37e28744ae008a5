"""GIF and WebP, as (frames, height, width, channels)."""

import io
import struct

import numpy as np
from PIL import GifImagePlugin, WebPImagePlugin

from fl_client.common.tensors import Tensor
from fl_client.runtime.images.request import Request


def decode_gif(content: bytes, request: Request) -> Tensor:
    request.check_size(*struct.unpack_from("<HH", content, 6))  # Pillow may allocate as it opens the file
    image = GifImagePlugin.GifImageFile(io.BytesIO(content))
    count = image.n_frames if request.expand_animations else 1
    frames, canvas = [], np.zeros((), np.uint8)
    for index in range(count):
        image.dispose = None  # TensorFlow draws each frame over the last, whatever the file asks for
        image.seek(index)
        request.check_size(*image.size, count)
        drawn = np.asarray(image.convert("RGBA"))
        frames.append(canvas := np.where(drawn[..., 3:] > 0, drawn[..., :3], canvas))
    return request.finish(np.stack(frames))


def decode_webp(content: bytes, request: Request) -> Tensor:
    image = WebPImagePlugin.WebPImageFile(io.BytesIO(content))
    count = image.n_frames if request.expand_animations else 1
    request.check_size(*image.size, count)
    frames = []
    for index in range(count):
        image.seek(index)
        frames.append(np.asarray(image.convert("RGBA") if image.is_animated else image))
    return request.finish(np.stack(frames))
