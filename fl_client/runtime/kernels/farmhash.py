"""FarmHash's Fingerprint64, which TensorFlow uses for hash buckets.

The bindings on offer have no wheels for Arm, and a device may have no compiler.
"""

import struct

_MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_WORD, _TWO_WORDS, _EIGHT_WORDS, _HALF_WORD = map(struct.Struct, ("<Q", "<2Q", "<8Q", "<I"))


def fingerprint64(data: bytes) -> int:
    if len(data) <= 16:
        return _up_to_16(data)
    return _up_to_64(data) if len(data) <= 64 else _long(data)


def _rotated(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _folded(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _combined(u: int, v: int, multiplier: int) -> int:
    return _folded((v ^ _folded((u ^ v) * multiplier)) * multiplier) * multiplier & _MASK


def _up_to_16(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    if size >= 8:
        head, (tail,) = _WORD.unpack_from(data)[0] + _K2, _WORD.unpack_from(data, size - 8)
        return _combined(_rotated(tail, 37) * multiplier + head, (_rotated(head, 25) + tail) * multiplier, multiplier)
    if size >= 4:
        (head,), (tail,) = _HALF_WORD.unpack_from(data), _HALF_WORD.unpack_from(data, size - 4)
        return _combined(size + (head << 3), tail, multiplier)
    if size:
        return _folded((data[0] + (data[size // 2] << 8)) * _K2 ^ (size + (data[-1] << 2)) * _K0) * _K2 & _MASK
    return _K2


def _up_to_64(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    (a, b), (d, c) = _TWO_WORDS.unpack_from(data), _TWO_WORDS.unpack_from(data, size - 16)
    a, c, d = a * (_K1 if size <= 32 else _K2), c * multiplier, d * _K2
    y = _rotated(a + b, 43) + _rotated(c, 30) + d
    z = _combined(y, a + _rotated(b + _K2, 18) + c, multiplier)
    if size <= 32:
        return z
    (e, f), (g, h) = _TWO_WORDS.unpack_from(data, 16), _TWO_WORDS.unpack_from(data, size - 32)
    e, g, h = e * multiplier, (y + g) * multiplier, (z + h) * multiplier
    return _combined(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, multiplier)


def _absorbed(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    return (total + words[3]) & _MASK, (_rotated(b + a + words[3], 21) + _rotated(total, 44) + a) & _MASK


def _long(data: bytes) -> int:
    seed = 81
    y = seed * _K1 + 113
    x, z = seed * _K2 + _WORD.unpack_from(data)[0], _folded(y * _K2 + 113) * _K2
    v = w = (0, 0)
    multiplier, weight, last = _K1, 1, len(data) - 64
    # Whole blocks, then the last 64 bytes with other constants; those may overlap the block before.
    for start in (*range(0, last, 64), last):
        if start == last:
            multiplier, weight = _K1 + ((z & 0xFF) << 1), 9
            w = (w[0] + (len(data) - 1) % 64, w[1])
            v = (v[0] + w[0], v[1])
            w = (w[0] + v[0], w[1])
        words = _EIGHT_WORDS.unpack_from(data, start)
        x = _rotated(x + y + v[0] + words[1], 37) * multiplier ^ w[1] * weight
        y = _rotated(y + v[1] + words[6], 42) * multiplier + v[0] * weight + words[5]
        z = _rotated(z + w[0], 33) * multiplier
        v, w = _absorbed(words[:4], v[1] * multiplier, x + w[0]), _absorbed(words[4:], z + w[1], y + words[2])
        x, z = z, x
    first = _combined(v[0], w[0], multiplier) + _folded(y) * _K0 + z
    return _combined(first, _combined(v[1], w[1], multiplier) + x, multiplier)
