"""Pictures as a model's input: by the `PreparePictures` op in a plan, and by transformers' processor in its check."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import transformers
from PIL import Image

from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.hub.inputs import run_op
from fl_client.authoring.hub.source import Source, explaining
from fl_client.common.errors import InvalidArgumentError
from fl_client.runtime.kernels.pretrained import PREPARE_PICTURES

_MADE_UP_SIZES = ((40, 61), (333, 250), (64, 64))
_CONVNEXT_CROPS_BELOW = 384
_FIX = "A plan can only resize, cut out the middle, rescale and normalise. Choose another model"


class Pictures:
    feature = "image"
    lengths: Mapping[str, str] = {}

    def __init__(self, source: Source) -> None:
        # The other backend, torchvision, resizes to slightly different pixels.
        self.preprocessor = source.load(transformers.AutoImageProcessor, "the image processor", backend="pil")
        failure = f"A device cannot prepare pictures as {type(self.preprocessor).__name__} does"
        with explaining(failure, _FIX):
            self._attributes = _sizes(self.preprocessor) | _levels(self.preprocessor)
            expected = self.read(self.made_up())["pixel_values"].numpy()
        got = run_op(PREPARE_PICTURES, self.made_up(), self._attributes)
        if got.shape != expected.shape or not np.allclose(got, expected, rtol=1e-5, atol=1e-5):
            raise InvalidArgumentError(f"{failure}. {_FIX}.")

    def made_up(self) -> list[bytes]:
        rng, files = np.random.default_rng(0), []
        for size in _MADE_UP_SIZES:
            Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
            files.append(file.getvalue())
        return files

    def prepare(self, files: Symbol) -> dict[str, Symbol]:
        pixels = op(PREPARE_PICTURES, files, **self._attributes)
        return {"pixel_values": pixels.with_shape((None, 3, *self._attributes["crop"]))}

    def read(self, files: Sequence[bytes]) -> dict[str, Any]:
        pictures = [Image.open(io.BytesIO(content)) for content in files]
        return {"pixel_values": self.preprocessor(pictures, do_convert_rgb=True, return_tensors="pt")["pixel_values"]}


def _sizes(processor: Any) -> dict[str, Any]:
    if not processor.do_resize:
        raise ValueError("it does not resize them")
    if side := processor.size.get("shortest_edge"):
        resize, crop = [side], [side, side]
        if kept := getattr(processor, "crop_pct", None):  # ConvNeXT's way, which ResNet has too
            resize = [int(side / kept)] if side < _CONVNEXT_CROPS_BELOW else crop
    else:
        resize = crop = [processor.size["height"], processor.size["width"]]
    if processor.do_center_crop:
        crop = [processor.crop_size["height"], processor.crop_size["width"]]
    return {"resize": resize, "crop": crop, "resample": int(processor.resample)}


def _levels(processor: Any) -> dict[str, Any]:
    factor = processor.rescale_factor if processor.do_rescale else 1
    mean, deviation = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, deviation = np.broadcast_to(mean, 3), np.broadcast_to(deviation, 3)
    return {"scale": (factor / deviation).tolist(), "offset": (-mean / deviation).tolist()}
