"""Folders of pictures and sounds."""

import shutil
import struct
import sys
import wave

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from fl_client import Limits, Outcome, run_plan
from fl_client.common.extras import install_command
from tests.support.cli import in_process
from tests.support.paths import DIGITS, files_of
from tests.support.plans import plan_of, succeeded, total
from tests.support.tables import read, refusal, spec

BYTES, NAME, NUMBER = spec("image", "string"), spec("label", "string"), spec("y", "int64")
COLORS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


def picture(path, levels=COLORS):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(levels).save(path)
    return path


def sound(path, samples, width=2, rate=8000):
    """`samples` are (frames, channels), from -1 to 1."""
    path.parent.mkdir(parents=True, exist_ok=True)
    levels = (np.array(samples) * 2 ** (8 * width - 1) + (128 if width == 1 else 0)).astype("<i8")
    with wave.open(str(path), "wb") as file:
        file.setparams((levels.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(levels.reshape(-1, 1).view(np.uint8)[:, :width].tobytes())
    return path


@pytest.fixture
def pets(tmp_path):
    """Cats are dark, and dogs are light."""
    for number in range(20):
        picture(tmp_path / "pets" / "cat" / f"{number}.png", np.full((8, 8), 51, np.uint8))
        picture(tmp_path / "pets" / "dog" / f"{number}.PNG", np.full((8, 8), 255, np.uint8))
    return tmp_path / "pets"


def test_bytes_and_names_in_a_mixed_order_that_stays(pets, tmp_path):
    rows = read(pets, BYTES, NAME)
    files = {b"cat": (pets / "cat/0.png").read_bytes(), b"dog": (pets / "dog/0.PNG").read_bytes()}
    assert all(row["image"] == [files[row["label"][0]]] for row in rows)
    assert len(rows) == 40
    assert 5 <= [row["label"] for row in rows[:20]].count([b"cat"]) <= 15
    assert (
        rows
        == read(shutil.copytree(pets, tmp_path / "copy"), BYTES, NAME)
        == read(f"{pets}/*/*", BYTES, NAME)
        == read(pets)
    )


def test_what_systems_leave_is_ignored_but_no_picture_is(pets, caplog):
    for name in (".DS_Store", "cat/Thumbs.db", "cat/._0.png", "dog/desktop.ini", "README.txt", "__MACOSX/cat/0.png"):
        (pets / name).parent.mkdir(parents=True, exist_ok=True)
        (pets / name).write_bytes(b"\0\1")
    picture(pets / "cat" / "_DSC0001.JPG")
    picture(pets / "license plate" / "2024" / "a.webp")
    assert (len(read(pets, BYTES, NAME)), caplog.text) == (42, "")
    (pets / "cat" / "a.heic").write_bytes(b"\0\1")
    assert len(read(pets, BYTES, NAME)) == 42
    assert "1 file(s) that are not read" in caplog.text


def test_a_device_that_lacks_a_class_keeps_the_numbers(pets):
    shutil.rmtree(pets / "cat")
    assert "?classes=" in refusal(pets, BYTES, NUMBER)
    assert {row["y"][0] for row in read(f"{pets}?classes=Cat, Dog", BYTES, NUMBER)} == {1}
    assert read(f"{pets}?classes=cat,dog,eel", BYTES, spec("y", shape=(3,)))[0]["y"] == [0, 1, 0]
    assert "number of classes" in refusal(f"{pets}?classes=cat,dog", BYTES, spec("y", shape=(3,)))
    assert "not listed" in refusal(f"{pets}?classes=cat,eel&bad_rows=skip", BYTES, NUMBER)
    (pets / "dog").rename(pets / "10")
    assert {row["y"][0] for row in read(pets, BYTES, NUMBER)} == {10}


def test_a_file_without_a_class(pets):
    picture(pets / "stray.png")
    assert "outside the classes' subfolders" in refusal(pets, BYTES, NAME)
    assert len(read(pets, BYTES)) == 41


def test_which_feature_gets_what(pets):
    a, b, weight = spec("a", "string"), spec("b", "string"), spec("weight", default=[1.0])
    assert "option label" in refusal(pets, a, b)
    assert read(f"{pets}?label=a", a, b)[0]["a"] in ([b"cat"], [b"dog"])
    assert read(pets, a, spec("x", shape=(8, 8)), weight)[0]["a"] in ([b"cat"], [b"dog"])
    assert "as a table" in refusal(pets, BYTES, NAME, spec("age"))
    assert "as a table" in refusal(f"{pets}?classes=cat,dog", spec("x", shape=(64,)), spec("y", shape=(64,)))


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "expected"),
    [
        ("float32", (5, 6, 3), "", COLORS / 255),
        ("float32", (5, 6, 3), "?scale=255", COLORS),
        ("float32", (3, 5, 6), "", COLORS.transpose(2, 0, 1) / 255),
        ("int64", (90,), "", COLORS),
        ("int64", (5, 6), "", Image.fromarray(COLORS).convert("L")),
        ("int64", (5, 6, 1), "", Image.fromarray(COLORS).convert("L")),
        ("int64", (2, 7, 3), "", Image.fromarray(COLORS).resize((7, 2), Image.Resampling.BILINEAR)),
    ],
)
def test_pixels(tmp_path, dtype, shape, options, expected):
    picture(tmp_path / "cat" / "a.png")
    (row,) = read(f"{tmp_path}{options}", spec("x", dtype, shape))
    np.testing.assert_allclose(row["x"], np.ravel(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("levels", "gray"), [(np.zeros((1, 2, 4), np.uint8), 255), (np.full((1, 2), 0x8000, np.uint16), 128)]
)
def test_transparency_and_16_bits(tmp_path, levels, gray):
    assert read(picture(tmp_path / "a.png", levels), spec("x", "int64", (1, 2))) == [{"x": [gray, gray]}]


def test_pictures_that_do_not_fit(pets):
    assert "number of pixels" in refusal(pets, spec("x", shape=(100,)))
    assert "fixed shape" in refusal(pets, spec("x", shape=(-1,)))
    assert "for a float feature" in refusal(f"{pets}?scale=255", BYTES)
    arguments = files_of(DIGITS) | {"examples": f"{pets}?classes=cat,dog"}
    assert "image_pixels" in run_plan(**arguments, limits=Limits(image_pixels=63)).message


@plan_of
def decoding(feeds):
    def level(example):
        features = {"image": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_single_example(example, features)
        return tf.cast(tf.reduce_max(tf.io.decode_png(parsed["image"])), tf.int64) * parsed["y"]

    return {"sum": total(feeds.examples().map(level))}


def test_a_plan_that_decodes_and_a_damaged_picture(pets):
    source = f"{pets}?classes=dog,cat"
    assert succeeded(run_plan(decoding(), examples=source)).update == {"sum": 20 * 51}
    (pets / "cat/3.png").write_bytes((pets / "cat/3.png").read_bytes()[:45])
    result = succeeded(run_plan(decoding(), examples=f"{source}&bad_rows=skip"))
    assert result.update == {"sum": 19 * 51}
    assert f"{pets}/*/3.png is damaged" in result.warnings[0]
    assert f"{pets}/*/3.png is damaged" in refusal(pets, spec("x", shape=(8, 8)))


def test_the_commands(pets, tmp_path, capsys):
    source = f"{pets}?classes=cat,dog"
    assert in_process(capsys, "convert", source, "--plan", DIGITS / "plan.pb", "--output", tmp_path / "out").code == 0
    assert {(row["y"][0], round(row["x"][0], 3)) for row in read(tmp_path / "out")} == {(0, 0.2), (1, 1)}
    flags = ["--examples", source, "--clients", 2, "--clients-per-round", 1, "--rounds", 1, "--workers", 1]
    simulate = ["simulate", DIGITS / "server_plan.pb", *flags, "--output", tmp_path / "sim", "--split"]
    assert "cannot take a folder of pictures" in in_process(capsys, *simulate, "files").err
    assert in_process(capsys, *simulate, "dirichlet").code == 0


def test_only_decoding_needs_the_extra(pets, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert len(read(pets, BYTES, NAME)) == 40
    result = run_plan(**files_of(DIGITS) | {"examples": f"{pets}?classes=cat,dog"})
    assert (result.outcome, install_command("images") in result.message) == (Outcome.INVALID_ARGUMENT, True)


STEREO = [[0.5, 0], [-1, -0.5], [0.25, 0.25]]


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("float32", (5,), [0.25, -0.75, 0.25, 0, 0]),
        ("float32", (-1,), [0.25, -0.75, 0.25]),
        ("float32", (2, 2), [0.5, 0, -1, -0.5]),
        ("float32", (2, 9), [0.5, -1, 0.25, *[0] * 6, 0, -0.5, 0.25, *[0] * 6]),
        ("int64", (2, 1), [8192, -24576]),
    ],
)
def test_samples(tmp_path, width, dtype, shape, expected):
    sound(tmp_path / "yes" / "a.WAV", STEREO, width)
    assert read(tmp_path, spec("x", dtype, shape), NAME) == [{"x": expected, "label": [b"yes"]}]


def test_samples_are_tensorflows(tmp_path):
    content = tf.audio.encode_wav(np.random.default_rng(0).uniform(-1, 1, (50, 1)).astype(np.float32), 16000).numpy()
    (path := tmp_path / "a.wav").write_bytes(content)
    expected = tf.audio.decode_wav(content, desired_samples=60).audio.numpy().ravel().tolist()
    assert read(path, spec("x", shape=(60, 1))) == [{"x": expected}]
    assert read(path, spec("audio", "string")) == [{"audio": [content]}]


def test_floats_under_an_extensible_header_after_a_note(tmp_path):
    description = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 1, 8000, 32000, 4, 32, 22, 32, 4, 3)
    chunks = b"LIST\3\0\0\0abc\0fmt (\0\0\0" + description + b"data\x08\0\0\0" + struct.pack("<2f", 0.5, -0.125)
    (path := tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WAVE" + chunks)
    assert read(path, spec("x", shape=(2,))) == [{"x": [0.5, -0.125]}]


def test_sounds_that_do_not_fit(tmp_path):
    x, path = spec("x", shape=(3,)), sound(tmp_path / "yes" / "a.wav", STEREO)
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        assert "*/a.wav" in refusal(tmp_path, x)
    path.write_bytes(content)
    sound(tmp_path / "no" / "b.wav", STEREO, rate=16000)
    assert "different sample rates" in refusal(tmp_path, x)
    picture(tmp_path / "no" / "c.png")
    assert "mixes pictures and sounds" in refusal(tmp_path, x)
