"""Picture files as the pixels that TensorFlow's decoders give. Importing this needs the images extra."""

import re
from collections.abc import Callable

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.images import animations, bmp, jpeg, png
from fl_client.runtime.images.request import Request

__all__ = ["Request", "decode", "jpeg"]

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8",
    "BMP": rb"BM",
    "WebP": rb"RIFF....WEBP",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
}
# Pillow's own `open` would try every decoder that it has, and any that the host has registered.
_DECODERS: dict[str, Callable[[bytes, Request], Tensor]] = {
    "JPEG": jpeg.decode,
    "PNG": png.decode,
    "GIF": animations.decode_gif,
    "BMP": bmp.decode,
    "WebP": animations.decode_webp,
}


def format_of(content: bytes) -> str:
    name = next((name for name, start in _SIGNATURES.items() if re.match(start, content, re.DOTALL)), None)
    if name is None:
        raise KernelError(f"an example's picture is in none of the formats {', '.join(_DECODERS)}. Convert it to one")
    if name not in _DECODERS:
        raise KernelError(f"the lite engine cannot decode {name}. Convert the pictures, or use `engine='tensorflow'`")
    return name


def decode(content: bytes, request: Request) -> Tensor:
    """(height, width, channels). The formats that can be animated give their frames as a first dimension."""
    name = format_of(content)
    with request.explaining_damage(name):
        return _DECODERS[name](content, request)
