"""BMP. TensorFlow takes the stored bytes as they are, where Pillow would apply a palette and drop the alpha."""

import struct

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.images.request import Request

_HEADER = struct.Struct("<10xI4xii2xHI")
_UNCOMPRESSED = (0, 3)
_CHANNEL_ORDERS = {8: [0], 24: [2, 1, 0], 32: [2, 1, 0, 3]}


def decode(content: bytes, request: Request) -> Tensor:
    start, width, height, bits, compression = _HEADER.unpack_from(content)
    if bits not in _CHANNEL_ORDERS or compression not in _UNCOMPRESSED:
        raise KernelError("a BMP picture must be uncompressed, with 8, 24 or 32 bits a pixel. Convert it to PNG")
    if width <= 0 or not height:
        raise ValueError
    request.check_size(width, abs(height))
    used = width * bits // 8
    padded = used + -used % 4
    rows = np.frombuffer(content, np.uint8, abs(height) * padded, start).reshape(-1, padded)
    pixels = rows[:, :used].reshape(len(rows), width, -1)[..., _CHANNEL_ORDERS[bits]]
    return request.finish(pixels if height < 0 else pixels[::-1])
