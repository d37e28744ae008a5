"""A plan's tokenizer, on the `tokenizers` library. Importing this needs the text extra.

The description comes from a stranger, and the library's memory is not NumPy's. So only known steps are let through,
and how much they can lengthen a text is held to the limit `tensor_bytes` before any of them runs.
"""

import base64
import contextlib
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import tokenizers

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits

if not hasattr(tokenizers.Tokenizer, "encode_batch_fast"):  # installing the extra replaces such a version
    raise ImportError("this version of tokenizers has another interface")

PARTS = ("added_tokens", "normalizer", "pre_tokenizer", "model")
"""What is used of a `tokenizer.json`. Truncation, special tokens and padding are for the op to do."""

_MOST_DESCRIPTION_BYTES = 64 << 20
_MOST_STEPS = 32
_MOST_CHARACTERS = 2048
"""Of a token, a pattern or a word. The library's work grows with their squares, and its stack with a token's length."""
_OFFSETS_BYTES = 16
"""What the library keeps for each byte of a text, in its largest array."""
_CHARACTER_MAP = "precompiled_charsmap"
_MODELS = ("BPE", "Unigram", "WordLevel", "WordPiece")
_GROWTH = {
    **dict.fromkeys(("BertPreTokenizer", "CharDelimiterSplit", "Digits", "FixedLength", "Nmt", "Punctuation"), 1),
    **dict.fromkeys(("Split", "Strip", "StripAccents", "UnicodeScripts", "Whitespace", "WhitespaceSplit"), 1),
    "BertNormalizer": 3,
    "ByteLevel": 4,
    "Lowercase": 2,
    "Metaspace": 8,
    "NFC": 3,
    "NFD": 3,
    "NFKC": 11,
    "NFKD": 11,
}
"""The most bytes that a step makes of one."""


class Tokenizer:
    """One run's. It caches the words that it has seen, so it must not outlive the run."""

    def __init__(self, description: str, limits: Limits, *, split_special_tokens: bool = False) -> None:
        self._limits = limits
        if len(description) > _MOST_DESCRIPTION_BYTES:
            raise KernelError(f"the tokenizer's description is larger than {_MOST_DESCRIPTION_BYTES >> 20} MiB")
        with _explaining("the tokenizer's description is damaged, or too new for the installed tokenizers library"):
            given = json.loads(description)
            parts: dict[str, Any] = {"added_tokens": [], **{name: given[name] for name in PARTS if name in given}}
            _check_lengths(parts)
            _check_model(parts["model"])
            self._growth = math.prod(map(_growth, _steps_of(parts)))
            self._check_room(sum(len(token["content"].encode()) for token in parts["added_tokens"]))
            # Written out again, so that the library reads what was checked, even if a key came twice.
            self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(parts))
        self._tokenizer.encode_special_tokens = split_special_tokens
        # Otherwise the library starts threads that outlive the run, and that a forked process would wait for in vain.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

    def ids(self, text: bytes) -> list[int]:
        self._check_room(len(text))
        with _explaining("an example's text is not UTF-8. Convert it, or remove that example"):
            decoded = text.decode()
        with _explaining("the tokenizer fails on an example's text, as when it has no token for unknown words"):
            # Not `encode`, which holds the GIL, and so would hold up an abort.
            return self._tokenizer.encode_batch_fast([decoded], add_special_tokens=False)[0].ids

    def _check_room(self, text_bytes: int) -> None:
        needed = text_bytes * self._growth * _OFFSETS_BYTES
        self._limits.check("tensor_bytes", needed, "what the tokenizer could make of a text", KernelError)


@contextlib.contextmanager
def _explaining(message: str) -> Iterator[None]:
    """Replaces errors that may quote a text, Rust's panics among them, which are no `Exception`."""
    try:
        yield
    except (KernelError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        raise KernelError(message) from None


def _check_lengths(parts: dict[str, Any]) -> None:
    pending: list[Any] = [parts]
    while pending:
        value = pending.pop()
        if isinstance(value, str) and len(value) > _MOST_CHARACTERS:
            raise KernelError(f"the tokenizer has a token or a pattern of over {_MOST_CHARACTERS} characters")
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [*value, *(item for key, item in value.items() if key != _CHARACTER_MAP)]


def _check_model(model: dict[str, Any]) -> None:
    if model["type"] not in _MODELS:
        raise KernelError(f"the tokenizer's model must be one of {', '.join(_MODELS)}")
    if model.get("dropout"):
        raise KernelError("the tokenizer has a dropout, which no other run could repeat")
    if model.get("max_input_chars_per_word", 0) > _MOST_CHARACTERS:
        raise KernelError(f"the tokenizer's max_input_chars_per_word is over {_MOST_CHARACTERS}")


def _steps_of(parts: dict[str, Any]) -> Sequence[dict[str, Any]]:
    steps = [parts[name] for name in ("normalizer", "pre_tokenizer") if parts.get(name) is not None]
    for step in steps:  # it grows, by the members of each sequence
        steps += [*step.get("normalizers", ()), *step.get("pretokenizers", ())]
        if len(steps) > _MOST_STEPS:
            raise KernelError(f"the tokenizer has over {_MOST_STEPS} steps")
    return [step for step in steps if step["type"] != "Sequence"]


def _growth(step: dict[str, Any]) -> int:
    if step["type"] == "Prepend":
        return 1 + len(step["prepend"].encode())
    if step["type"] == "Replace":
        added, replaced = len(step["content"].encode()), len(step["pattern"].get("String", "").encode())
        return max(1, math.ceil(added / replaced)) if replaced else 1 + 2 * added  # a pattern may match nothing
    if step["type"] == "Precompiled":
        return _longest_replacement(base64.b64decode(step[_CHARACTER_MAP]))
    if step["type"] not in _GROWTH:
        raise KernelError(f"the tokenizer has a step that fl-client does not know: {step['type']!r}")
    return _GROWTH[step["type"]]


def _longest_replacement(character_map: bytes) -> int:
    """SentencePiece's map is the size of a trie, the trie, and then the replacements, each ended by a zero."""
    (trie_bytes,) = struct.unpack_from("<I", character_map)
    if 4 + trie_bytes > len(character_map):  # the library would reserve that much
        raise ValueError
    return max(1, *map(len, character_map[4 + trie_bytes // 4 * 4 :].split(b"\0")))
