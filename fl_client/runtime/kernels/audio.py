"""The op that decodes sounds."""

import io
import wave

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import DATA, computes

_SAMPLE = np.dtype("<i2")


@computes("DecodeWav", shaped_by=DATA, takes=["desired_channels", "desired_samples"], returns_many=True)
def decode_wav(content: Tensor, *, desired_channels: int, desired_samples: int) -> tuple[Tensor, Tensor]:
    """The samples, cut or filled up with silence, and their rate. A missing channel repeats the last."""
    if content.ndim:
        raise KernelError("it decodes one sound. Map it over the examples before they are batched")
    try:
        with wave.open(io.BytesIO(content.item())) as file:
            channels, width, rate, length = file.getparams()[:4]
            data = file.readframes(length)
    except (wave.Error, EOFError, RuntimeError):
        raise KernelError("an example's sound is damaged, or is no WAV file of 16-bit PCM") from None
    if width != _SAMPLE.itemsize or len(data) != length * channels * width:
        raise KernelError("an example's sound is cut short, or its samples do not have 16 bits")
    wanted_length = length if desired_samples == -1 else desired_samples
    samples = np.zeros((wanted_length, channels if desired_channels == -1 else desired_channels), np.float32)
    frames = np.frombuffer(data, _SAMPLE).reshape(length, channels)[: len(samples)]
    samples[: len(frames)] = frames[:, np.arange(samples.shape[1]).clip(max=channels - 1)] / np.float32(1 << 15)
    return samples, np.array(rate, np.int32)
