"""Packing, masks and secret sharing, against plain statements of their rules."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import example, given
from hypothesis import strategies as st

from fl_client.secagg import SecAggError, VectorSpec, shamir, vectors
from fl_client.secagg.masks import apply_masks
from tests.secagg.cohorts import moduli, random_inputs

SESSION = bytes(range(32))
SEVERAL_BLOCKS = vectors.BLOCK + 11


def mask_by_the_rules(seed, name, spec):
    bits = spec.bit_width
    info = SESSION + bits.to_bytes(4) + spec.length.to_bytes(4) + name.encode()
    key = hashlib.sha256(bits.to_bytes(4) + seed + b"\2" + len(info).to_bytes(4) + info).digest()
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    mask = []
    while len(mask) < spec.length:
        sample = int.from_bytes(stream.update(bytes((bits + 7) // 8))) % 2**bits
        if sample >= 2**bits - spec.modulus:
            mask.append(sample % spec.modulus)
    return np.array(mask, object)


@given(moduli, st.integers(1, 40), st.integers(0, 8), st.integers(0, 8))
@example((1 << 16) + 1, SEVERAL_BLOCKS, 1, 0)
@example((1 << 62) - 1, 40, 8, 8)
def test_masks_follow_the_rules(modulus, length, added, subtracted):
    spec = VectorSpec(length, modulus)
    add = [bytes([i]) * 32 for i in range(added)]
    subtract = [bytes([100 + i]) * 32 for i in range(subtracted)]
    values = random_inputs({"é": spec}, 1)[0]["é"].astype(np.uint64)
    expected = values.astype(object)
    expected += sum(mask_by_the_rules(seed, "é", spec) for seed in add)
    expected -= sum(mask_by_the_rules(seed, "é", spec) for seed in subtract)
    apply_masks(values, "é", spec, session_id=SESSION, add=add, subtract=subtract)
    assert values.tolist() == (expected % modulus).tolist()


@given(moduli, st.integers(1, 40))
@example(1 << 21, SEVERAL_BLOCKS)
def test_packing_writes_one_little_endian_number_and_reads_it_back(modulus, length):
    spec = VectorSpec(length, modulus)
    values = random_inputs({"x": spec}, 1)[0]["x"]
    digits = "".join(f"{value:0{spec.bit_width}b}" for value in reversed(values.tolist()))
    packed = vectors.pack(values, spec)
    assert packed == int(digits, 2).to_bytes(spec.packed_size, "little")
    assert vectors.unpack(packed, spec).tolist() == values.tolist()


@given(st.binary(min_size=32, max_size=32), st.integers(2, 12), st.permutations(range(12)), st.integers(0, 3))
@example(b"\xff" * 32, 12, range(12), 0)
def test_any_threshold_of_shares_gives_the_secret(secret, threshold, holders, spare):
    shares = shamir.split(secret, holders=12, threshold=threshold)
    held = {holder: [shares[holder]] for holder in holders[: threshold + spare]}
    assert shamir.reconstruct(held, threshold=threshold, secret_size=32) == [secret]


def test_shares_do_not_lie_on_a_polynomial_of_lower_degree():
    shares = shamir.split(bytes(32), holders=4, threshold=4)
    with pytest.raises(SecAggError, match="contradict"):
        shamir.reconstruct({holder: [share] for holder, share in enumerate(shares)}, threshold=3, secret_size=32)


@pytest.mark.parametrize(("length", "modulus"), [(0, 8), (1 << 31, 8), (1, 1), (1, 0), (1, (1 << 62) + 1)])
def test_a_spec_out_of_range_is_refused(length, modulus):
    with pytest.raises(SecAggError, match="from"):
        VectorSpec(length, modulus)


def test_specs_need_no_cryptography():
    program = "import sys, fl_client.secagg.vectors; print('cryptography' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
