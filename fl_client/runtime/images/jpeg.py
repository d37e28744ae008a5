"""JPEG.

Pillow and TensorFlow both decode with libjpeg-turbo. By default TensorFlow pairs its fast inverse DCT with its smooth
upscaling of the chroma, while Pillow has one switch for both. So we take the fast DCT, and smooth the chroma here.
"""

import io

import numpy as np
from PIL import Image, JpegImagePlugin

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.images.request import Request

_FRACTION_BITS = 16
_CHROMA_WEIGHTS = ((0, 91881), (-22554, -46802), (116130, 0))
"""What Cb and Cr add to red, green and blue, in fixed point."""


class File(JpegImagePlugin.JpegImageFile):
    def getexif(self) -> Image.Exif:
        """TensorFlow ignores the Exif data, and Pillow's parser would log its values."""
        return Image.Exif()


def shape(content: bytes) -> tuple[int, int, int]:
    image = File(io.BytesIO(content))
    return image.height, image.width, len(image.getbands())


def decode(content: bytes, request: Request) -> Tensor:
    image = File(io.BytesIO(content))
    request.check_size(*image.size)
    is_accurate = request.dct_method == "INTEGER_ACCURATE"
    if is_accurate and not request.fancy_upscaling:
        raise KernelError("the lite engine lacks INTEGER_ACCURATE with fancy_upscaling=False. Leave one of them out")
    if image.mode == "CMYK" and len({(columns, rows) for _, columns, rows, _ in image.layer}) > 1:
        is_accurate = request.fancy_upscaling  # only libjpeg can smooth these, which matters more than the DCT
    stretch = _chroma_stretch(image, request) if request.fancy_upscaling and not is_accurate else None
    image.draft("L" if request.channels == 1 else "YCbCr" if stretch else None, None)
    # `draft` itself cannot ask for the fast DCT, nor reduce a picture that is smaller than the ratio.
    image.decoderconfig = (request.ratio, 0 if is_accurate else 1)
    image._size = (-(-image.width // request.ratio), -(-image.height // request.ratio))
    image.tile = [tile._replace(extents=(0, 0, *image.size)) for tile in image.tile]
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "CMYK":
        inks = (255 - pixels if "adobe" in image.info else pixels).astype(np.uint16)
        pixels = (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)
    elif stretch:
        pixels = _rgb(pixels[..., 0], *(_smoothed(pixels[..., plane], *stretch) for plane in (1, 2)))
    return request.finish(pixels)


def _chroma_stretch(image: File, request: Request) -> tuple[int, int] | None:
    """How many rows and columns each sample of the chroma covers, if libjpeg would smooth between the samples."""
    if image.mode != "RGB" or request.channels == 1 or request.ratio == 8:
        return None
    luma, blue, red = ((rows, columns) for _, columns, rows, _ in image.layer)
    rows, columns = luma[0] // blue[0], luma[1] // blue[1]
    if request.ratio > 1 and rows % 2 == columns % 2 == 0:  # the DCT itself then doubles the chroma
        rows, columns = rows // 2, columns // 2
    is_too_narrow = columns == 2 and image.width <= 4 * request.ratio
    return (
        (rows, columns) if blue == red and (rows, columns) in ((1, 2), (2, 1), (2, 2)) and not is_too_narrow else None
    )


def _smoothed(repeated: Tensor, rows: int, columns: int) -> Tensor:
    """From samples that are merely repeated. The roundings alternate, as libjpeg's do."""
    samples = repeated[::rows, ::columns].astype(np.int16)
    if rows == columns:
        result = _doubled(_doubled(samples, 0, 0).T, 8, 7).T >> 4
    else:
        result = (_doubled(samples, 1, 2) if rows == 2 else _doubled(samples.T, 1, 2).T) >> 2
    return result[: repeated.shape[0], : repeated.shape[1]]


def _doubled(samples: Tensor, even_rounding: int, odd_rounding: int) -> Tensor:
    """Twice the rows, each three parts of the nearest sample and one of the next."""
    padded, tripled = np.pad(samples, [(1, 1), (0, 0)], "edge"), 3 * samples
    result = np.empty_like(samples, shape=(2 * len(samples), samples.shape[1]))
    result[::2], result[1::2] = tripled + padded[:-2] + even_rounding, tripled + padded[2:] + odd_rounding
    return result


def _rgb(luma: Tensor, blue: Tensor, red: Tensor) -> Tensor:
    blue, red = (np.subtract(plane, 128, dtype=np.int32) for plane in (blue, red))
    result = np.empty((*luma.shape, 3), np.uint8)
    for channel, (by_blue, by_red) in enumerate(_CHROMA_WEIGHTS):
        offset = (by_blue * blue + by_red * red + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS
        result[..., channel] = np.clip(luma + offset, 0, 255)
    return result
