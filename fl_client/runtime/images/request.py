"""What an op asks of a picture, and the conversions that all formats share."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np
from PIL import Image

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Tensor


@attrs.frozen
class Request:
    """The attributes of the decoding ops, under TensorFlow's names."""

    limits: Limits
    channels: int = 0
    """Zero leaves them as the file has them."""
    dtype: DType = attrs.field(default=np.dtype(np.uint8))
    expand_animations: bool = True
    ratio: int = 1
    dct_method: str = ""
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False

    def __attrs_post_init__(self) -> None:
        allowed = {"channels": (0, 1, 3, 4), "ratio": (1, 2, 4, 8), "dtype": ("uint8", "uint16", "float32")}
        for name, values in allowed.items():
            if getattr(self, name) not in values:
                raise KernelError(f"{name} must be one of {', '.join(map(str, values))}")

    def check_size(self, width: int, height: int, frames: int = 1) -> None:
        """Pillow's memory is not NumPy's, so both limits are checked here, before any pixel is decoded."""
        self.limits.check("image_pixels", width * height * frames, "a picture", KernelError)
        self.limits.check_tensor(width * height * frames * max(self.channels, 1) * self.dtype.itemsize)

    @contextlib.contextmanager
    def explaining_damage(self, format_name: str) -> Iterator[None]:
        """Replaces Pillow's errors, which may quote the file."""
        try:
            yield
        except (KernelError, MemoryError):
            raise
        except Image.DecompressionBombError:
            raise KernelError("a picture has more pixels than Pillow accepts. Scale it down") from None
        except Exception:
            fix = "Remove that example"
            if self.try_recover_truncated:
                fix += ", or use `engine='tensorflow'`: the lite engine lacks try_recover_truncated"
            raise KernelError(f"an example's {format_name} picture is damaged or cut short. {fix}") from None

    def finish(self, pixels: Tensor) -> Tensor:
        """From gray, gray and alpha, RGB or RGBA of either unsigned dtype, to the channels and dtype asked for."""
        pixels, brightest = self._with_channels(pixels), np.iinfo(pixels.dtype).max
        if self.dtype == np.float32:
            return pixels * np.float32(1 / brightest)
        if self.dtype.itemsize > pixels.itemsize:
            return pixels.astype(self.dtype) << 8
        return (pixels >> 8 if self.dtype.itemsize < pixels.itemsize else pixels).astype(self.dtype)

    def _with_channels(self, pixels: Tensor) -> Tensor:
        present = pixels.shape[-1]
        if self.channels in (0, present):
            return pixels
        is_gray, has_alpha = present < 3, present in (2, 4)
        if self.channels == 1 and not is_gray:
            raise KernelError("only JPEG and PNG can be decoded from color to one channel. Ask for channels=3")
        colors = pixels[..., [0, 0, 0] if is_gray else [0, 1, 2]]
        if self.channels < 4:
            return colors[..., : self.channels]
        alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
        return np.concatenate([colors, alpha], -1)
