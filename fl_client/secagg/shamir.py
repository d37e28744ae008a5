"""FCP's variant of Shamir's secret sharing.

A secret, read as a big-endian integer, is cut into limbs of 31 bits, highest first. Each limb is the constant term of
a random polynomial modulo PRIME. The share of holder `i` is the value of each polynomial at `i + 1`.
"""

import math
import secrets
from collections.abc import Mapping, Sequence

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.secagg.errors import SecAggError

PRIME = (1 << 31) + 11  # so uint64 holds a product of two elements, plus a third
_LIMB_BITS = 31
_ELEMENT = np.dtype(">u4")


def share_size(secret_size: int) -> int:
    """In bytes, like `secret_size`."""
    return _limb_count(secret_size) * _ELEMENT.itemsize


def is_share(share: bytes, secret_size: int) -> bool:
    """Whether `share` has the form of a share."""
    return len(share) == share_size(secret_size) and int(np.frombuffer(share, _ELEMENT).max()) < PRIME


def split(secret: bytes, *, holders: int, threshold: int) -> list[bytes]:
    """A share for each holder. Any `threshold` of them give the secret, and fewer say nothing of it."""
    number = int.from_bytes(secret)
    places = reversed(range(_limb_count(len(secret))))
    limbs = [(number >> (_LIMB_BITS * place)) % (1 << _LIMB_BITS) for place in places]
    coefficients = [[secrets.randbelow(PRIME) for _ in limbs] for _ in range(threshold - 1)]
    points = np.arange(1, holders + 1, dtype=np.uint64)[:, None]
    values = np.zeros((holders, len(limbs)), np.uint64)
    for coefficient in np.array([*coefficients, limbs], np.uint64):  # Horner's rule
        values = (values * points + coefficient) % PRIME
    return [row.tobytes() for row in values.astype(_ELEMENT)]


def reconstruct(shares: Mapping[int, Sequence[bytes]], *, threshold: int, secret_size: int) -> list[bytes]:
    """Several secrets at once, from each holder's share of every one of them.

    The shares beyond the threshold are checked against the others. With none to spare, a wrong share is noticed only
    if the result is too large to be a secret.
    """
    if len(shares) < threshold:
        raise SecAggError(f"{len(shares)} shares are fewer than the threshold of {threshold}")
    points = [holder + 1 for holder in shares]
    values = np.array([np.frombuffer(b"".join(held), _ELEMENT) for held in shares.values()], np.uint64)
    found = _interpolate(points[:threshold], values[:threshold], [0, *points[threshold:]])
    if not np.array_equal(found[1:], values[threshold:]):
        raise SecAggError("the shares of a secret contradict each other")
    return [_join(limbs, secret_size) for limbs in found[0].reshape(-1, _limb_count(secret_size)).tolist()]


def _limb_count(secret_size: int) -> int:
    return math.ceil(8 * secret_size / _LIMB_BITS)


def _join(limbs: Sequence[int], secret_size: int) -> bytes:
    number = sum(limb << (_LIMB_BITS * place) for place, limb in enumerate(reversed(limbs)))
    if max(limbs).bit_length() > _LIMB_BITS or number.bit_length() > 8 * secret_size:
        raise SecAggError("the shares of a secret give no valid secret")
    return number.to_bytes(secret_size)


def _interpolate(points: Sequence[int], values: Tensor, targets: Sequence[int]) -> Tensor:
    """Lagrange's formula: the values at `targets` of the polynomials, one a column, with `values` at `points`."""
    numerators = [math.prod(target - point for point in points) for target in targets]
    found = np.zeros((len(targets), values.shape[1]), np.uint64)
    for point, row in zip(points, values, strict=True):
        denominator = math.prod(point - other for other in points if other != point) % PRIME
        weights = [
            numerator * pow(denominator * (target - point), -1, PRIME) % PRIME
            for target, numerator in zip(targets, numerators, strict=True)
        ]
        found = (found + np.array(weights, np.uint64)[:, None] * row) % PRIME
    return found
