"""The pretrained models that are measured, and examples for them that need no download."""

import ast
import io
import random
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fl_client.proto.example_pb2 import Example, Feature
from fl_client.stores.formats.tfrecord import read_records

Row = dict[str, Any]
MAX_LENGTH = 64
PACKAGES = ("asyncio", "email", "logging", "unittest")
DIGITS = ("0", "1", "2", "3")


def docstrings() -> list[Row]:
    """The first paragraphs of docstrings in Python's standard library, each labelled with its package."""
    rows: dict[str, Row] = {}
    for package in PACKAGES:
        texts = set()
        for path in (Path(sysconfig.get_path("stdlib")) / package).glob("*.py"):
            definitions = (
                x for x in ast.walk(ast.parse(path.read_bytes())) if isinstance(x, ast.FunctionDef | ast.ClassDef)
            )
            texts |= {" ".join((ast.get_docstring(x) or "").partition("\n\n")[0].split()) for x in definitions}
        chosen = random.Random(0).sample(sorted(text for text in texts if len(text) > 20), 120)
        rows |= {text: {"text": text, "label": package} for text in chosen}
    return _shuffled(list(rows.values()))


def digits() -> list[Row]:
    """The sample plan's handwritten digits, as PNG files."""
    rows = []
    for record in read_records(Path(__file__).parents[1] / "plans" / "digits" / "examples.tfrecord"):
        x, y = (Feature.FromString(Example.FromString(record).features.serialized[name]) for name in "xy")
        if (label := str(y.ints.values[0])) in DIGITS:
            levels = np.reshape(x.floats.values, (8, 8)) / max(x.floats.values) * 255
            Image.fromarray(levels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
            rows.append({"image": file.getvalue(), "label": label})
    return _shuffled(rows)


def _shuffled(rows: list[Row]) -> list[Row]:
    return random.Random(0).sample(rows, len(rows))


class Workload(NamedTuple):
    name: str
    task: str
    labels: tuple[str, ...] | None
    rows: Callable[[], list[Row]]
    batch_size: int
    steps: int
    """In a device's round."""
    rounds: int
    learning_rate: float
    held_out: int


WORKLOADS = {
    "minilm": Workload(
        "sentence-transformers/all-MiniLM-L6-v2", "text-classification", PACKAGES, docstrings, 16, 8, 4, 0.3, 160
    ),
    "distilgpt2": Workload("distilbert/distilgpt2", "causal-lm", None, docstrings, 8, 4, 3, 0.1, 64),
    "resnet-50": Workload("microsoft/resnet-50", "image-classification", DIGITS, digits, 8, 3, 4, 0.05, 48),
}
