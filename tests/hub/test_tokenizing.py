"""The op that tokenizes on the device, on the real library and with descriptions that no builder would write."""

import base64
import json
import struct
import sys
import threading

import numpy as np
import pytest

from fl_client.common import extras
from fl_client.common.errors import CancelledError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.pretrained import tokenize_text
from fl_client.runtime.resolver import Support, support_for_own
from tests.support.cli import finish, python

pytestmark = pytest.mark.needs("tokenizers")

MODEL = {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "a": 1, "b": 2, "c": 3, "é": 4, "<s>": 5}}
SPECIAL = {"id": 5, "content": "<s>", "special": True} | dict.fromkeys(
    ("single_word", "lstrip", "rstrip", "normalized"), False
)


def description(**parts):
    return json.dumps({"model": MODEL, "pre_tokenizer": {"type": "Whitespace"}, "added_tokens": [SPECIAL], **parts})


def tokenized(*texts, tokenizer=None, limits=None, stop=None, max_length=5, **options):
    run = RunContext(None, stop or threading.Event(), limits or Limits())
    batch = np.array([text if isinstance(text, bytes) else text.encode() for text in texts], STRING)
    return tokenize_text(
        batch, run=run, tokenizer=tokenizer or description(), max_length=max_length, **options
    ).tolist()


def in_turn(*normalizers):
    return description(normalizer={"type": "Sequence", "normalizers": normalizers})


def test_a_batch_is_as_wide_as_its_longest_text():
    assert tokenized("a", "b é z", "") == [[1, -1, -1], [2, 4, 0], [-1, -1, -1]]


def test_empty_texts_keep_one_column():
    assert tokenized("", " ") == [[-1], [-1]]


@pytest.mark.parametrize(("keep_end", "kept"), [(False, [1, 2]), (True, [3, 4])])
def test_truncation_keeps_the_special_tokens(keep_end, kept):
    got = tokenized("a b c é", "a", prefix=[7], suffix=[8, 9], keep_end=keep_end)
    assert got == [[7, *kept, 8, 9], [7, 1, 8, 9, -1]]


@pytest.mark.parametrize(("split", "ids"), [(False, [5, 1]), (True, [0, 0, 0, 1])])
def test_special_tokens_in_a_text(split, ids):
    assert tokenized("<s> a", split_special_tokens=split) == [ids]


def test_the_descriptions_own_padding_is_not_used():
    padding = {"strategy": {"Fixed": 1 << 40}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"}
    assert tokenized("a", tokenizer=description(padding=padding)) == [[1]]


def character_map(trie_bytes, rest):
    encoded = base64.b64encode(struct.pack("<I", trie_bytes) + rest).decode()
    return {"type": "Precompiled", "precompiled_charsmap": encoded}


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
WORD_PIECE = MODEL | {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 1 << 30}
REFUSED = {
    "a path": ("/etc/hostname", "is damaged"),
    "no object": ("[]", "is damaged"),
    "deep nesting": ("[" * 100_000, "is damaged"),
    "a vocabulary in a file": (description(model=MODEL | {"vocab": "vocab.json"}), "is damaged"),
    "a step without a type": (in_turn({"pattern": {"String": "a"}, "content": "aa"}), "is damaged"),
    "a map cut short": (in_turn(character_map(1 << 31, b"")), "is damaged"),
    "an unknown step": (in_turn({"type": "Download"}), "does not know: 'Download'"),
    "an unknown model": (description(model={"type": "Other"}), "must be one of BPE"),
    "dropout": (description(model={"type": "BPE", "dropout": 0.1}), "has a dropout"),
    "a long token": (description(model=MODEL | {"vocab": {"a" * 5000: 0}}), "over 2048 characters"),
    "long words": (description(model=WORD_PIECE), "max_input_chars_per_word"),
    "many steps": (in_turn(*[{"type": "Nmt"}] * 40), "over 32 steps"),
    "doubling": (in_turn(*[DOUBLING] * 29), "limit tensor_bytes"),
    "prepending": (in_turn(*[{"type": "Prepend", "prepend": "a" * 2000}] * 3), "limit tensor_bytes"),
    "long replacements": (in_turn(*[character_map(0, b"a" * 20_000)] * 2), "limit tensor_bytes"),
}


@pytest.mark.parametrize(("tokenizer", "problem"), REFUSED.values(), ids=REFUSED)
def test_descriptions_that_are_refused(tokenizer, problem):
    with pytest.raises(KernelError, match=problem):
        tokenized("a", tokenizer=tokenizer)


def test_a_long_text_meets_the_limit_before_the_library():
    with pytest.raises(KernelError, match="could make of a text exceeds the limit tensor_bytes"):
        tokenized("a " * 1000, limits=Limits(tensor_bytes=10_000))


@pytest.mark.parametrize("options", [{"max_length": 2, "prefix": [5, 5]}, {"suffix": [-1]}])
def test_attributes_that_make_no_sense(options):
    with pytest.raises(KernelError, match="must leave room"):
        tokenized("a", **options)


BACKTRACKING = {"type": "Split", "pattern": {"Regex": "(a+)+$"}, "behavior": "Isolated", "invert": False}


@pytest.mark.parametrize(
    ("text", "tokenizer", "problem"),
    [
        (b"secret \xff", description(), "not UTF-8"),
        ("secret", description(model=MODEL | {"unk_token": "absent"}), "fails on an example's text"),
        ("a" * 50 + "!secret", description(pre_tokenizer=BACKTRACKING), "fails on an example's text"),
    ],
    ids=["encoding", "no unknown token", "a panic"],
)
def test_a_failure_quotes_no_text(text, tokenizer, problem, capfd):
    with pytest.raises(KernelError, match=problem) as failure:
        tokenized(text, tokenizer=tokenizer)
    assert failure.value.__suppress_context__
    assert "secret" not in str(failure.value) + "".join(capfd.readouterr())


def test_it_stops_between_texts():
    (stop := threading.Event()).set()
    with pytest.raises(CancelledError):
        tokenized("a", stop=stop)


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: module != "tokenizers")
    assert support_for_own("TokenizeText") is Support.NEEDS_TEXT


IN_A_NEW_PROCESS = """
import os, sys
os.environ.pop("TOKENIZERS_PARALLELISM", None)
from fl_client.common.limits import Limits
from fl_client.runtime.tokenizing import Tokenizer
threads = os.listdir("/proc/self/task")
tokenizer = Tokenizer(sys.argv[1], Limits())
print(tokenizer.ids(b"a b"), os.listdir("/proc/self/task") == threads, flush=True)
if not os.fork():
    print(tokenizer.ids(b"c"), flush=True)
    os._exit(0)
os.wait()
print(sorted({"torch", "transformers", "huggingface_hub"} & set(sys.modules)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_it_starts_no_thread_survives_a_fork_and_imports_no_hub_client():
    output = finish(python(IN_A_NEW_PROCESS, description()))
    assert (output.out, output.err) == ("[1, 2] True\n[3]\n[]\n", "")
