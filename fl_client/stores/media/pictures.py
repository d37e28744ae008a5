"""A picture as the numbers that a feature takes, through the images extra."""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.media.files import BadFileError
from fl_client.stores.tables.columns import expectations

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")  # or Pillow would try every decoder that it has
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE = 255


def _pillow() -> Any:
    return extras.require("PIL.Image", extra="images", purpose="Decoding pictures")


@contextlib.contextmanager
def _loaded(content: bytes, limits: Limits) -> Iterator[Any]:
    """The first frame. Pillow's errors are replaced, since they may quote the file."""
    pillow = _pillow()
    try:
        with pillow.open(io.BytesIO(content), formats=_FORMATS) as image:
            if math.prod(image.size) > limits.image_pixels:
                raise BadFileError(limits.exceeded("image_pixels"))
            image.load()
            yield image
    except (BadFileError, MemoryError):
        raise
    except pillow.DecompressionBombError:
        raise BadFileError("has more pixels than Pillow accepts, whatever the limit image_pixels") from None
    except Exception:
        raise BadFileError("is damaged or cut short") from None


def check(content: bytes, limits: Limits) -> None:
    with _loaded(content, limits):
        pass


def pixels(content: bytes, feature: FeatureSpec, scale: float, limits: Limits) -> Tensor:
    """Levels from 0 to 255 for an integer feature, and from 0 to `scale` for a float one."""
    shape = feature.shape
    is_flat = len(shape) == 1 and shape[0] > 0
    is_planar = len(shape) == 3 and shape[2] not in _MODES
    if not is_flat:
        height, width, channels = (*shape[1:], shape[0]) if is_planar else (*shape, 1, 1)[:3]
        if len(shape) > 3 or min(shape) < 1 or channels not in _MODES:
            raise ExampleIteratorError(
                f"A picture cannot give {expectations([feature])}. That takes a fixed shape, "
                "such as [height, width, 3], or the file's bytes."
            )
        limits.check("image_pixels", height * width, "The picture that the plan reads", ExampleIteratorError)
    with _loaded(content, limits) as image:
        if is_flat:  # it does not say what size to resize to
            (width, height), channels = image.size, shape[0] // math.prod(image.size)
            if channels not in _MODES or height * width * channels != shape[0]:
                raise BadFileError(f"does not have the number of pixels for {expectations([feature])}")
        resized = _in_mode(image, _MODES[channels]).resize((width, height), _pillow().Resampling.BILINEAR)
        levels = np.atleast_3d(np.asarray(resized))
    levels = levels.transpose(2, 0, 1) if is_planar else levels
    return (levels / _WHITE * scale).astype(feature.dtype) if feature.dtype.kind == "f" else levels.astype(np.int64)


def _in_mode(image: Any, mode: str) -> Any:
    """Without a channel for it, what is transparent is white."""
    pillow = _pillow()
    if image.mode == "I;16":  # `convert` would clip these levels
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
