"""Pictures of every format, decoded by us and by TensorFlow."""

import io
import itertools
import logging
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from fl_client.common import extras
from fl_client.common.errors import ComputationError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import string_scalar
from fl_client.runtime.kernels import decoding
from fl_client.runtime.resolver import Support, resolve, survey
from tests.support.runtime import assert_same, call_repeatedly
from tests.support.tensorflow_oracle import as_ir

pytestmark = pytest.mark.needs("PIL")
DTYPES = (tf.uint8, tf.uint16, tf.float32)


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def picture(mode="RGB", height=19, width=21, seed=0):
    if mode == "P":
        return picture("RGB", height, width, seed).quantize(13)
    if mode == "1":
        return picture("L").convert("1")
    return Image.frombytes(mode, (width, height), noise(height, width, len(mode), seed=seed).tobytes())


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def animation(kind, mode="RGB", **options):
    """Each frame changes a part of the one before it."""
    frames = [picture(mode)]
    for seed in (1, 2):
        frames.append(frames[-1].copy())
        frames[-1].paste(picture(mode, 5, 6, seed), (3 * seed, 4))
    return saved(frames[0], kind, save_all=True, append_images=frames[1:], **options)


def png(width, height, bits, kind, rows, **chunks):
    """For what Pillow cannot write."""
    header = struct.pack(">IIBB3x", width, height, bits, kind)
    chunks = {
        "IHDR": header,
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)),
        "IEND": b"",
    }
    named = [name.encode() + data for name, data in chunks.items()]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in named)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def graph_of(decode):
    with tf.Graph().as_default() as graph:
        content = tf.compat.v1.placeholder(tf.string, [])
        return as_ir(graph, [content], [decode(content)])


def assert_decodes_alike(decode, *files):
    results = call_repeatedly(graph_of(decode), [[string_scalar(each)] for each in files])
    for (got,), content in zip(results, files, strict=True):
        want = decode(content).numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_array_equal(got, want)


def ours(content, **limits):
    return decoding.decode_image(string_scalar(content), expand_animations=True, limits=Limits(**limits))


@pytest.mark.parametrize("channels", [0, 1, 3])
@pytest.mark.parametrize("ratio", [1, 2, 4, 8])
@pytest.mark.parametrize("options", [{}, {"dct_method": "INTEGER_ACCURATE"}, {"fancy_upscaling": False}], ids=str)
def test_jpeg(channels, ratio, options):
    sizes = [(19, 21), (16, 32), (1, 1), (7, 4), (3, 5)]
    files = [
        saved(picture("RGB", *size), "JPEG", subsampling=subsampling, quality=90, progressive=size == (16, 32))
        for size, subsampling in itertools.product(sizes, ["4:4:4", "4:2:2", "4:2:0"])
    ]
    files.append(saved(picture("L"), "JPEG"))
    assert_decodes_alike(lambda content: tf.io.decode_jpeg(content, channels, ratio, **options), *files)


def test_jpeg_that_a_camera_has_turned():
    """Its chroma is halved from top to bottom. Swapping the two factors of a square picture leaves a valid file."""
    content = saved(picture("RGB", 32, 32), "JPEG", subsampling="4:2:2")
    turned = content.replace(b"\x03\x01\x21\x00", b"\x03\x01\x12\x00")
    assert turned != content
    assert_decodes_alike(tf.io.decode_jpeg, turned)


def test_jpeg_in_cmyk_or_rgb():
    assert_decodes_alike(tf.io.decode_jpeg, saved(picture("CMYK"), "JPEG"), saved(picture(), "JPEG", keep_rgb=True))


def test_jpeg_shape_and_crop():
    content = saved(picture(), "JPEG", subsampling="4:4:4")
    assert_decodes_alike(tf.io.extract_jpeg_shape, content)
    assert_decodes_alike(lambda content: tf.io.decode_and_crop_jpeg(content, [2, 9, 11, 5]), content)


def pngs():
    yield from (saved(picture(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA"))
    yield saved(picture("P"), "PNG", bits=8)
    yield saved(picture("P"), "PNG", transparency=bytes([0, 99, 255]))
    yield saved(picture("L"), "PNG", transparency=picture("L").getpixel((1, 1)))
    yield saved(picture(), "PNG", transparency=picture().getpixel((1, 1)))
    yield animation("PNG")
    yield png(2, 1, 8, 0, noise(1, 2), zTXt=b"large notes\0\0" + zlib.compress(bytes(2 << 20))) + b"trailing bytes"
    yield png(8, 3, 2, 0, noise(3, 2), tRNS=b"\0\2")
    yield png(8, 3, 1, 0, noise(3, 1), tRNS=b"\0\1")
    yield from (png(5, 3, 16, kind, noise(3, 10 * channels)) for kind, channels in {0: 1, 2: 3, 4: 2, 6: 4}.items())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [0, 1, 3, 4])
def test_png(channels, dtype):
    assert_decodes_alike(lambda content: tf.io.decode_image(content, channels, dtype), *pngs())


@pytest.mark.parametrize("chunk", [(b"sRGB", b"\0"), (b"gAMA", struct.pack(">I", 55000))], ids=["sRGB", "gAMA"])
def test_png_with_a_gamma_turns_gray_in_linear_light(chunk):
    (info := PngImagePlugin.PngInfo()).add(*chunk)
    assert_decodes_alike(lambda content: tf.io.decode_png(content, 1), saved(picture(), "PNG", pnginfo=info))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("expand_animations", [True, False])
def test_any_format_through_decode_image(dtype, expand_animations):
    files = [saved(picture(), kind) for kind in ("JPEG", "GIF", "BMP")]
    files += [animation("GIF", disposal=disposal) for disposal in (1, 2, 3)]
    files += [animation("GIF", "RGBA", disposal=2), saved(picture("P"), "GIF", transparency=2)]
    assert_decodes_alike(lambda content: tf.io.decode_image(content, 3, dtype, None, expand_animations), *files)


@pytest.mark.parametrize("channels", [0, 3, 4])
def test_bmp(channels):
    files = [saved(picture(mode), "BMP") for mode in ("L", "P", "RGB", "RGBA")]
    top_down = files[2][:22] + struct.pack("<i", -19) + files[2][26:]
    assert_decodes_alike(lambda content: tf.io.decode_bmp(content, channels), *files, top_down)


@pytest.mark.parametrize("lossless", [True, False])
def test_webp(lossless):
    files = [saved(picture(mode), "WEBP", lossless=lossless) for mode in ("RGB", "RGBA")]
    files += [animation("WEBP", mode, lossless=lossless) for mode in ("RGB", "RGBA")]
    assert_decodes_alike(tf.io.decode_webp, *files)
    assert_decodes_alike(tf.io.decode_image, *files)
    assert_decodes_alike(lambda content: tf.io.decode_image(content, expand_animations=False), *files)


@pytest.mark.parametrize("name", ["decode_jpeg", "decode_png", "decode_gif"])
def test_an_op_takes_the_other_formats_too(name):
    assert_decodes_alike(getattr(tf.io, name), *(saved(picture(), kind) for kind in ("JPEG", "PNG", "GIF")))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_the_limit_on_pixels_comes_before_decoding(kind, monkeypatch):
    content = saved(picture(), kind)
    assert ours(content, image_pixels=19 * 21).shape[-3:] == (19, 21, 3)
    monkeypatch.delattr(Image.Image, "load")
    with pytest.raises(KernelError, match="image_pixels=398"):
        ours(content, image_pixels=19 * 21 - 1)


@pytest.mark.parametrize("kind", ["GIF", "WEBP"])
def test_all_frames_count_towards_the_limit(kind):
    with pytest.raises(KernelError, match="image_pixels"):
        ours(animation(kind), image_pixels=3 * 19 * 21 - 1)


def test_a_small_file_that_claims_billions_of_pixels_is_refused():
    with pytest.raises(KernelError, match="image_pixels"):
        ours(png(100_000, 100_000, 8, 2, []))


@pytest.mark.parametrize("kind", ["TIFF", "PPM", "ICO", "EPS"])
def test_pillows_other_formats_are_refused(kind):
    with pytest.raises(KernelError, match="none of the formats JPEG, PNG, GIF, BMP, WebP"):
        ours(saved(picture(), kind))


def test_jpeg_xl_is_refused_by_name():
    with pytest.raises(KernelError, match="cannot decode JPEG XL"):
        ours(b"\xff\x0a" + bytes(20))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_a_file_that_is_cut_short_is_refused(kind):
    content = saved(picture(), kind)
    with pytest.raises(KernelError, match="picture is damaged or cut short"):
        ours(content[: len(content) * 9 // 10])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_damage_gives_pixels_or_our_own_error(kind):
    rng, content = np.random.default_rng(0), animation(kind) if kind in ("GIF", "WEBP") else saved(picture(), kind)
    outcomes = set()
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(12, 200, 2)] = rng.integers(0, 256, 2)
        try:
            outcomes.add(ours(damaged.tobytes(), image_pixels=10_000).dtype.name)
        except KernelError:
            outcomes.add("refused")
    assert outcomes <= {"uint8", "refused"}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"try_recover_truncated": True}, "lacks try_recover_truncated"),
        ({"dct_method": "INTEGER_ACCURATE", "fancy_upscaling": False}, "lacks INTEGER_ACCURATE with fancy_upscaling"),
    ],
)
def test_an_option_that_cannot_be_honored_is_named(options, named):
    with pytest.raises(KernelError, match=named):
        decoding.decode_still(string_scalar(saved(picture(), "JPEG")[:-50]), limits=Limits(), **options)


def test_metadata_reaches_no_log(caplog):
    (exif := Image.Exif())[0x010E] = "secret"
    files = saved(picture(), "JPEG", exif=exif), png(2, 1, 8, 0, noise(1, 2), iCCP=b"secret\0\0" + zlib.compress(b""))
    with caplog.at_level(logging.DEBUG):
        for content in files:
            ours(content)
    assert "secret" not in caplog.text


def test_without_the_extra_the_command_is_given_before_the_run(monkeypatch):
    graph = graph_of(tf.io.decode_png)
    monkeypatch.setattr(extras, "is_installed", lambda module: False)
    assert survey(graph) == {"DecodePng": Support.NEEDS_IMAGES}
    with pytest.raises(ComputationError, match=r"The images extra has DecodePng: .* install .*\[images\]"):
        resolve(graph)


def test_tensorflow_stands_in_for_the_extra(monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: module != "PIL")
    ((got,),) = call_repeatedly(graph_of(tf.io.decode_png), [[string_scalar(saved(picture(), "PNG"))]])
    assert_same(got, np.asarray(picture()))
