"""The ops that turn plain examples into a pretrained model's inputs. Neither TensorFlow nor FCP has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, INT64, STRING, Tensor
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.registry import acts

TOKENIZE_TEXT, PREPARE_PICTURES = "TokenizeText", "PreparePictures"
OPS = frozenset({TOKENIZE_TEXT, PREPARE_PICTURES})
PADDING = -1
"""No token has this id, so it also gives the attention mask, even where a model pads with a token that texts hold."""


def _check_batch(examples: Tensor) -> None:
    if examples.dtype != STRING or examples.ndim != 1:
        raise KernelError("it takes a vector of strings")


@acts(TOKENIZE_TEXT, takes=["run", "tokenizer", "max_length", "prefix", "suffix", "keep_end", "split_special_tokens"])
def tokenize_text(
    texts: Tensor,
    *,
    run: RunContext,
    tokenizer: str,
    max_length: int,
    prefix: Sequence[int] = (),
    suffix: Sequence[int] = (),
    keep_end: bool = False,
    split_special_tokens: bool = False,
) -> Tensor:
    """Each text's ids between `prefix` and `suffix`, at most `max_length` in all, padded on the right."""
    _check_batch(texts)
    room = max_length - len(prefix) - len(suffix)
    if room < 1 or min((*prefix, *suffix), default=0) < 0:
        raise KernelError("max_length must leave room for a token beside the special ones, whose ids start at 0")

    def load() -> Any:
        tokenizing = extras.require("fl_client.runtime.tokenizing", extra="text", purpose="Tokenizing text")
        return tokenizing.Tokenizer(tokenizer, run.limits, split_special_tokens=split_special_tokens)

    loaded = run.resource((TOKENIZE_TEXT, tokenizer, split_special_tokens), load)
    rows, longest = [], 1  # a model cannot take a batch without columns
    for text in texts.tolist():
        run.check_stop()
        ids = loaded.ids(text)
        rows.append([*prefix, *(ids[-room:] if keep_end else ids[:room]), *suffix])
        longest = max(longest, len(rows[-1]))
        run.limits.check_tensor(len(texts) * longest * INT64.itemsize)
    padded = np.full((len(rows), longest), PADDING, INT64)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


@acts(PREPARE_PICTURES, takes=["run", "resize", "crop", "resample", "scale", "offset"])
def prepare_pictures(
    files: Tensor,
    *,
    run: RunContext,
    resize: Sequence[int],
    crop: Sequence[int],
    resample: int,
    scale: Sequence[float],
    offset: Sequence[float],
) -> Tensor:
    """(batch, 3, height, width): each picture resized, cut to its middle, and then `level * scale + offset`.

    `resize` is a height and a width, or the length of the shorter side. `resample` numbers one of Pillow's filters.
    """
    _check_batch(files)
    if len(resize) not in (1, 2) or len(crop) != 2 or min(*resize, *crop) < 1 or {len(scale), len(offset)} != {3}:
        raise KernelError("it needs 1 or 2 positive sizes to resize to, 2 to crop to, and 3 scales and offsets")
    run.limits.check_tensor(len(files) * 3 * crop[0] * crop[1] * FLOAT32.itemsize)
    fitting = extras.require("fl_client.runtime.images.fitting", extra="images", purpose="Preparing pictures")
    batch = np.empty((len(files), 3, *crop), FLOAT32)
    for picture, content in zip(batch, files.tolist(), strict=True):
        run.check_stop()
        picture[...] = fitting.fitted(content, resize, crop, resample, run.limits).transpose(2, 0, 1)
    batch *= np.array(scale, FLOAT32)[:, None, None]
    batch += np.array(offset, FLOAT32)[:, None, None]
    return batch
