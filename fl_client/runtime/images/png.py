"""PNG."""

import io
import struct

import numpy as np
from PIL import PngImagePlugin

from fl_client.common.tensors import Tensor
from fl_client.runtime.images.request import Request

_SIGNATURE_BYTES = 8
_CHUNK = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"sRGB", b"IDAT", b"IEND")
_DEPTH_AND_KIND = struct.Struct(">24xBB")
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_LOW_BYTES = {_RGB: ("RGB;16L", [0, 1, 2]), _RGBA: ("RGBA;16L", [0, 1, 2, 3]), _GRAY_ALPHA: ("RGBA", [1, 3])}
"""Pillow keeps only the high bytes of these. Unpacked in another mode, these channels hold the low ones."""
_LUMA_BITS = 15
_LUMA = np.array([9797, 19234, 3737], np.uint32)
_SRGB_GAMMA = 0.45455


def decode(content: bytes, request: Request) -> Tensor:
    content = without_metadata(content)
    bits, kind = _DEPTH_AND_KIND.unpack_from(content)
    image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    request.check_size(*image.size)
    pixels = _samples(image, content, bits, kind)
    if request.channels == 4 and pixels.shape[-1] in (1, 3):
        pixels = _with_alpha(pixels, image.info.get("transparency"), bits)
    if request.channels == 1 and pixels.shape[-1] >= 3:
        pixels = _gray(pixels[..., :3], _SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma") or 1)
    if pixels.dtype == np.uint8 and request.dtype != np.uint8:
        pixels = pixels * np.uint16(0x101)
    return request.finish(pixels)


def without_metadata(content: bytes) -> bytes:
    """Pillow would log some of it, and refuse a file whose notes are large or have a wrong checksum."""
    kept, start, name = bytearray(content[:_SIGNATURE_BYTES]), _SIGNATURE_BYTES, b""
    while name != b"IEND":
        length, name = _CHUNK.unpack_from(content, start)
        end = start + _CHUNK.size + length + _CHECKSUM_BYTES
        if name in _NEEDED_CHUNKS:
            kept += content[start:end]
        start = end
    return bytes(kept)


def _samples(image: PngImagePlugin.PngImageFile, content: bytes, bits: int, kind: int) -> Tensor:
    if kind == _PALETTE:
        return np.asarray(image.convert("RGBA" if "transparency" in image.info else "RGB"))
    pixels = np.atleast_3d(np.asarray(image.convert("L") if bits == 1 else image))
    if bits < 16 or kind == _GRAY:
        return pixels
    mode, channels = _LOW_BYTES[kind]
    again = PngImagePlugin.PngImageFile(io.BytesIO(content))
    again.tile = [tile._replace(args=mode) for tile in again.tile]
    return pixels[..., channels].astype(np.uint16) << 8 | np.asarray(again)[..., channels]


def _with_alpha(pixels: Tensor, hidden_color: int | tuple[int, ...] | None, bits: int) -> Tensor:
    brightest, stored_brightest = np.iinfo(pixels.dtype).max, 2**bits - 1
    if hidden_color is None:  # TensorFlow does not scale this alpha up to 8 bits
        alpha = np.full_like(pixels[..., :1], stored_brightest)
    else:
        hidden = np.minimum(hidden_color, stored_brightest) * (brightest // stored_brightest)
        alpha = np.where((pixels == hidden).all(-1, keepdims=True), 0, brightest)
    return np.concatenate([pixels, alpha.astype(pixels.dtype)], -1)


def _gray(colors: Tensor, gamma: float) -> Tensor:
    """As libpng mixes them: in linear light if the file states its gamma, and in 8 bits otherwise rounded down."""
    brightest, half = np.iinfo(colors.dtype).max, 1 << _LUMA_BITS - 1
    if abs(gamma - 1) < 0.05:
        gray = colors @ _LUMA + (half if colors.dtype == np.uint16 else 0) >> _LUMA_BITS
    else:
        levels = np.arange(brightest + 1) / brightest
        to_linear, from_linear = (
            np.rint(levels**power * brightest).astype(colors.dtype) for power in (1 / gamma, gamma)
        )
        mixed = from_linear[to_linear[colors] @ _LUMA + half >> _LUMA_BITS]
        gray = np.where(np.ptp(colors, -1) == 0, colors[..., 0], mixed)
    return gray.astype(colors.dtype)[..., None]
