"""Strings and hashes against TensorFlow."""

import pytest
import tensorflow as tf

from tests.support.tensorflow_oracle import each_op, raw, seeded


@seeded()
def test_case_length_and_joining(draw):
    shape = draw.shape(min_rank=1)
    x, unit = draw.texts(shape), draw.choice("BYTE", "UTF8_CHAR")
    return (
        [op(x) for op in (tf.strings.lower, tf.strings.upper)],
        # In this mode TensorFlow cuts a string at its first NUL, which we do not copy.
        [op(tf.strings.regex_replace(x, r"\x00", ""), "utf-8") for op in (tf.strings.lower, tf.strings.upper)],
        *(tf.strings.strip(x), tf.strings.length(x, unit), x + draw.texts([]), tf.equal(x, draw.texts([]))),
        tf.strings.substr(x + "pad", draw.size(-3, 3), draw.size(-1, 5), unit),
        tf.strings.join([x, draw.texts([]), x], "-"),
        tf.strings.reduce_join(x, draw.rng.permutation(draw.axes(shape)), draw.flag(), "|"),
        draw.texts([]) + "scalar",
    )


@seeded(20)
def test_splitting(draw):
    x = draw.texts([draw.size(0, 5)])
    return (
        raw("StringSplitV2")(x, draw.choice("", " ", ";", "  "), draw.choice(-1, 1, 2)),
        raw("StringSplit")(x, draw.choice("", " ", ",; "), draw.flag()),
        tf.strings.unicode_split(x, "UTF-8"),
    )


@seeded(20)
def test_n_grams(draw):
    padding = draw.choice({}, {"pad_values": ("<", ">")}, {"pad_values": "_", "padding_width": 1})
    words = tf.strings.split(draw.texts([4]))
    return tf.strings.ngrams(words, draw.choice(2, [1, 3], 6), preserve_short_sequences=draw.flag(), **padding)


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [(r"[[:punct:]]", ""), (r"(\w)(\w)?", r"\2\\\1\0"), (r"\s*", "_"), (r"\pL+", "L"), ("^|$", "|"), (".", "?")],
)
@seeded(4)
def test_regular_expressions(draw, pattern, rewrite):
    x, everywhere = draw.texts([8]), draw.flag()
    return (
        raw("StaticRegexReplace")(x, pattern, rewrite, everywhere),
        raw("RegexReplace")(x, pattern, rewrite, everywhere),
        raw("StaticRegexFullMatch")(x, pattern),
        raw("RegexFullMatch")(x, pattern),
    )


@seeded()
def test_numbers_from_and_to_strings(draw):
    floats = [b"1.5", b" -2e3 ", b"+.5", b"7.", b"inf", b"NaN", b"0x1A", b"007", b"1e60"]
    style = draw.choice({}, {"precision": 2}, {"scientific": True}, {"shortest": True}, {"width": 12, "fill": "0"})
    return (
        tf.strings.to_number(draw.texts(options=floats), draw.choice(tf.float32, tf.float64)),
        tf.strings.to_number(draw.texts(options=[b"007", b" -12 ", b"2147483647"]), draw.choice(tf.int32, tf.int64)),
        *(tf.as_string(draw.floats(), **style), tf.as_string(draw.ints(), width=4), tf.as_string(draw.bools())),
        tf.strings.format(
            "{} and {}: {}", [draw.ints([draw.size(0, 9)]), draw.floats([2, 2], ties=True), draw.texts([], [b"a"])]
        ),
        tf.io.decode_raw(draw.texts([2], [b"abcd\0\0\0\1", b"12345678"]), draw.choice(tf.uint8, tf.int32), draw.flag()),
    )


@each_op("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
@seeded(2)
def test_hash_buckets_for_every_length(draw, op):
    texts = tf.constant([draw.rng.bytes(size) for size in range(300)])
    key = {"key": [123, 2**62 + 5]} if op.__name__.endswith("Strong") else {}
    return op(texts, draw.choice(1000, 2**63 - 1), **key)


@seeded()
def test_fingerprint(draw):
    return tf.fingerprint(draw.choice(draw.texts, draw.ints)(draw.shape(min_rank=1, empty=False)))
