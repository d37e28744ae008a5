"""Vectors of integers below a modulus, and their packed form."""

import operator
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.secagg.errors import SecAggError

MAX_MODULUS = 1 << 62
MAX_LENGTH = (1 << 31) - 1

BLOCK = 1 << 15
"""How many values are worked on at a time, to stay in the cache. A multiple of 8, so a block packs to whole bytes."""


def never_stop() -> None:
    """The `check_stop` of work that nobody interrupts."""


@attrs.frozen
class VectorSpec:
    """One vector that a cohort sums: `length` integers from 0 up to, but not including, `modulus`."""

    length: int = attrs.field(converter=operator.index)
    modulus: int = attrs.field(converter=operator.index)

    def __attrs_post_init__(self) -> None:
        if not 1 <= self.length <= MAX_LENGTH:
            raise SecAggError(f"a securely aggregated vector needs from 1 to 2^31 - 1 values, not {self.length}")
        if not 2 <= self.modulus <= MAX_MODULUS:
            raise SecAggError(f"a modulus of secure aggregation must be from 2 to 2^62, not {self.modulus}")

    @property
    def bit_width(self) -> int:
        return (self.modulus - 1).bit_length()

    @property
    def packed_size(self) -> int:
        """In bytes."""
        return (self.length * self.bit_width + 7) // 8


def check_inputs(specs: Mapping[str, VectorSpec], inputs: Mapping[str, Tensor]) -> None:
    """Raises SecAggError unless `inputs` are the vectors of `specs`, in any shape and any integer dtype."""
    if inputs.keys() != specs.keys():
        raise SecAggError(f"secure aggregation expects the vectors {sorted(specs)}, not {sorted(inputs)}")
    for name, spec in specs.items():
        values = inputs[name]
        if values.dtype.kind not in "iu":
            raise SecAggError(f"the vector {name!r} must hold integers, not {values.dtype}")
        if values.size != spec.length:
            raise SecAggError(f"the vector {name!r} must have {spec.length} values, not {values.size}")
        if int(values.min()) < 0 or int(values.max()) >= spec.modulus:
            raise SecAggError(f"the vector {name!r} has a value outside its range, 0 to {spec.modulus - 1}")


def pack(values: Tensor, spec: VectorSpec, check_stop: Callable[[], None] = never_stop) -> bytes:
    """The low `bit_width` bits of each value, least significant first, with no gaps."""
    pieces = []
    for start in range(0, spec.length, BLOCK):
        check_stop()
        octets = values[start : start + BLOCK].astype("<u8").view(np.uint8)
        bits = np.unpackbits(octets, bitorder="little").reshape(-1, 64)
        pieces.append(np.packbits(bits[:, : spec.bit_width], bitorder="little").tobytes())
    return b"".join(pieces)


def unpack(packed: bytes, spec: VectorSpec) -> Tensor:
    """The uint64 values that `pack` wrote. They fit the bit width, but may reach the modulus."""
    if len(packed) != spec.packed_size:
        raise SecAggError(f"a packed vector has {len(packed)} bytes instead of {spec.packed_size}")
    octets, width = np.frombuffer(packed, np.uint8), spec.bit_width
    values = np.empty(spec.length, np.uint64)
    bits = np.zeros((min(BLOCK, spec.length), 64), np.uint8)
    for start in range(0, spec.length, BLOCK):
        count = min(BLOCK, spec.length - start)
        block = np.unpackbits(octets[start * width // 8 :], count=count * width, bitorder="little")
        bits[:count, :width] = block.reshape(count, width)
        values[start : start + count] = np.packbits(bits[:count], bitorder="little").view("<u8")
    return values
