"""The op that prepares pictures on the device, against transformers' image processors."""

import io
import threading

import numpy as np
import pytest
import transformers
from PIL import Image

from fl_client.authoring.hub.inputs import run_op
from fl_client.authoring.hub.pictures import Pictures
from fl_client.authoring.hub.source import Source
from fl_client.common.errors import InvalidArgumentError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.pretrained import prepare_pictures
from tests.hub.tiny import picture

SQUARE = {"height": 12, "width": 12}
PROCESSORS = {
    "squeezed": ("ViT", {"size": {"height": 10, "width": 14}}),
    "raw levels": ("ViT", {"size": SQUARE, "do_rescale": False, "do_normalize": False, "resample": 0}),
    "shorter side and crop": ("Bit", {"size": {"shortest_edge": 15}, "crop_size": {"height": 12, "width": 9}}),
    "squeezed and crop": ("DeiT", {"size": {"height": 17, "width": 17}, "crop_size": SQUARE}),
    "crop_pct": ("ConvNext", {"size": {"shortest_edge": 16}, "image_mean": [0.1, 0.2, 0.3]}),
    "crop_pct unused": ("ConvNext", {"size": {"shortest_edge": 384}}),
}
FILES = [
    *(picture(31, 20, mode) for mode in ("RGB", "L", "P", "1", "RGBA", "LA")),
    *(picture(23, 48, mode, "JPEG") for mode in ("RGB", "L", "CMYK")),
    *(picture(7, 7, mode, "BMP") for mode in ("RGB", "P")),
    picture(5, 9, "P", "GIF"),
    picture(20, 21, "RGBA", "WEBP"),
]


def pictures_of(folder, family, settings):
    getattr(transformers, f"{family}ImageProcessorPil")(**settings).save_pretrained(folder)
    return Pictures(Source("the model", None, folder))


def prepared(*files, limits=None, **attributes):
    plain = {"resize": [4], "crop": [4, 4], "resample": 2, "scale": [1, 1, 1], "offset": [0, 0, 0]}
    run = RunContext(None, threading.Event(), limits or Limits())
    return prepare_pictures(np.array(files, STRING), run=run, **(plain | attributes))


@pytest.mark.parametrize(("family", "settings"), PROCESSORS.values(), ids=PROCESSORS)
def test_the_pixels_are_the_processors(family, settings, tmp_path):
    pictures = pictures_of(tmp_path, family, settings)
    opened = [Image.open(io.BytesIO(content)) for content in FILES]
    expected = pictures.preprocessor(opened, do_convert_rgb=True, return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(run_op("PreparePictures", FILES, pictures._attributes), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"do_resize": False}),
        ("ViT", {"size": {"shortest_edge": 12}}),
        ("MobileViT", {"size": {"shortest_edge": 12}, "crop_size": SQUARE}),
    ],
    ids=["no resizing", "no fixed size", "swapped channels"],
)
def test_a_processor_that_does_more_is_refused(family, settings, tmp_path):
    with pytest.raises(InvalidArgumentError, match=f"cannot prepare pictures as {family}"):
        pictures_of(tmp_path, family, settings)


def test_sixteen_bits_are_scaled_and_not_clipped():
    Image.fromarray(np.full((4, 4), 0x4000, np.uint16)).save(file := io.BytesIO(), "PNG")
    assert np.unique(prepared(file.getvalue())).tolist() == [0x40]


@pytest.mark.parametrize(
    ("content", "options", "problem"),
    [
        (b"secret.jpg", {}, "in none of the formats"),
        (picture(9, 9)[:60] + b"secret", {}, "PNG picture is damaged"),
        (picture(9, 9, kind="JPEG")[:-40], {}, "JPEG picture is damaged"),
        (picture(40, 40), {"limits": Limits(image_pixels=1000)}, "limit image_pixels"),
        (picture(1, 500), {"limits": Limits(image_pixels=1000)}, "limit image_pixels"),
        (picture(4, 4), {"resize": [1 << 20, 1 << 20]}, "limit image_pixels"),
        (picture(4, 4), {"crop": [1 << 20, 1 << 20]}, "limit tensor_bytes"),
        (picture(4, 4), {"resize": []}, "positive sizes"),
        (picture(4, 4), {"resample": 9}, "Pillow's filters"),
    ],
    ids=["a path", "PNG", "JPEG", "large", "thin", "resize", "crop", "no size", "filter"],
)
def test_what_is_refused(content, options, problem):
    with pytest.raises(KernelError, match=problem) as failure:
        prepared(content, **options)
    assert "secret" not in str(failure.value)
