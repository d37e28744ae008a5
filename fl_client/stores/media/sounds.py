"""A WAV file as the numbers that a feature takes.

Python's `wave` reads no floats, nor in 3.11 the extensible header that most 24-bit files have.
"""

import math
import struct

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.media.files import BadFileError
from fl_client.stores.tables.columns import expectations

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHI4xH2x")
_FIRST_CHUNK = 12
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SUBFORMAT = slice(24, 26)
_UNKNOWN_SIZE = 0xFFFFFFFF
"""What a program writes that cannot go back to fill in the size."""
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}
_FULL_16_BITS = 1 << 15
_MOST_CHANNELS = 8


@attrs.frozen
class Sound:
    rate: int
    channels: int
    _is_float: bool
    _width: int
    """A sample's, in bytes."""
    _data: memoryview

    @classmethod
    def parse(cls, content: bytes) -> "Sound":
        description, data = _chunks(memoryview(content))
        encoding, channels, rate, frame_bytes = _FORMAT.unpack_from(description)
        if encoding == _EXTENSIBLE:
            encoding = int.from_bytes(description[_SUBFORMAT], "little")
        if not channels or frame_bytes / channels not in _WIDTHS.get(encoding, ()):
            raise BadFileError("has samples that are neither PCM nor floats")
        if not data or len(data) % frame_bytes:
            raise BadFileError("has no samples, or is cut short")
        return cls(rate, channels, encoding == _FLOAT, frame_bytes // channels, data)

    def samples(self, feature: FeatureSpec, scale: float) -> Tensor:
        """From -`scale` to `scale` for a float feature, and as 16 bits for an integer one."""
        shape = feature.shape
        is_planar = len(shape) == 2 and not 0 < shape[1] <= _MOST_CHANNELS
        length, channels = shape[::-1] if is_planar else (*shape, 1)[:2]
        if len(shape) > 2 or not 0 < channels <= _MOST_CHANNELS or (is_planar and length < 0):
            raise ExampleIteratorError(
                f"A sound cannot give {expectations([feature])}. That takes a shape such as [samples] or "
                "[samples, channels], or the file's bytes."
            )
        frames = self._frames(None if length < 0 else length)
        if channels == 1:
            frames = frames.mean(1, keepdims=True)
        elif self.channels not in (1, channels):
            raise BadFileError(f"does not have the channels for {expectations([feature])}")
        fitted = np.zeros((len(frames) if length < 0 else length, channels))
        fitted[: len(frames)] = frames
        fitted = fitted.T if is_planar else fitted
        if feature.dtype.kind == "f":
            return (fitted * scale).astype(feature.dtype)
        return np.rint(fitted * _FULL_16_BITS).clip(-_FULL_16_BITS, _FULL_16_BITS - 1).astype(np.int64)

    def _frames(self, most: int | None) -> Tensor:
        """(frames, channels), from -1 to 1."""
        data = self._data[: None if most is None else most * self.channels * self._width]
        if self._is_float:
            samples = np.frombuffer(data, f"<f{self._width}").astype(float)
            if not math.isfinite(np.abs(samples).max(initial=0)):
                raise BadFileError("has a sample that is NaN or infinite")
        elif self._width == 1:  # only these are unsigned
            samples = np.frombuffer(data, np.uint8) / 128 - 1
        else:
            widened = np.zeros((len(data) // self._width, 4), np.uint8)
            widened[:, 4 - self._width :] = np.frombuffer(data, np.uint8).reshape(-1, self._width)
            samples = widened.view("<i4") / 2**31
        return samples.reshape(-1, self.channels)


def _chunks(content: memoryview) -> tuple[memoryview, memoryview]:
    """The one that describes the samples, and the one that holds them."""
    start, description = _FIRST_CHUNK, content[:0]
    while start + _CHUNK.size <= len(content):
        name, size = _CHUNK.unpack_from(content, start)
        body = content[start + _CHUNK.size :][:size]
        if name == b"fmt ":
            description = body
        elif name == b"data" and len(description) >= _FORMAT.size and size in (len(body), _UNKNOWN_SIZE):
            return description, body
        start += _CHUNK.size + size + size % 2
    raise BadFileError("is damaged or cut short")
