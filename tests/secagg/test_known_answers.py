"""Bytes that FCP's C++ library gives: from its own tests, and for the masks from running it."""

import itertools

import numpy as np
import pytest

from fl_client.proto.secagg_pb2 import PairOfPublicKeys
from fl_client.secagg import VectorSpec, keys, shamir, vectors
from fl_client.secagg.masks import apply_masks

PACKINGS = [
    (32, [1, 3, 7, 15], "619c07"),
    (512, [13, 17, 19], "0d224c00"),
    (1000, [855, 918, 257, 693], "575b1e50ad"),
    (1 << 20, [595150, 566226, 846248, 182370], "ce14293d8aa8e92c862c"),
]
KEY_PAIRS = {
    "068dccdd9653761a6d73ed8386b07657b2392ceabe1cadef8ec6c1eed540c198": (
        "025e8d950e6d57a49979195a54873bc12e52c35f72ae313d6e68d282785ac94c83"
    ),
    "99b718918ec1d53d86dbf01d349dfddce6ccbb603d94694fbb553c782725f999": (
        "0353d37a6fb52eb333669414aec32cc3b9722cb35ce8bd8ef209eb010ce18339ed"
    ),
}
SHARES_OF_33 = ["70cf762e6ed4aa1c", "30a0c5ac26eb91cc", "3f73ee902844b747", "1d48f0cf72e01a8d", "4a1fcc7406bdbb88"]


def test_session_id():
    pairs = [
        PairOfPublicKeys(
            noise_pk=bytes.fromhex("0259aeda63828cf79c460cf84d3bc1507d089029b786432aab66f3fd5ab2c08c28"),
            enc_pk=bytes.fromhex("026d03439c8f221f157bec7ee5479bbf7e92901e546b6cdc43a14c6eae13cd6b5d"),
        ),
        PairOfPublicKeys(
            noise_pk=bytes.fromhex("0213cbb7d98919da666e381d5178a18f024be522b0ff3a997e92a62c9a3f186d1a"),
            enc_pk=bytes.fromhex("0384a3d65b49bbd6c1deac58c0da81dcf913e91112d3f99c60c1ea70a90b528f49"),
        ),
    ]
    assert keys.session_id(pairs).hex() == "78af6ed21e6fc5e7fd23a3199fcc504fadb41ba6533555a1e4e86114f23e8e72"


@pytest.mark.parametrize(("private", "public"), KEY_PAIRS.items())
def test_public_key(private, public):
    assert keys.KeyPair.from_secret(bytes.fromhex(private)).public.hex() == public


@pytest.mark.parametrize("holders", [*itertools.combinations(range(5), 3), range(5)])
def test_precomputed_shares(holders):
    shares = {holder: [bytes.fromhex(SHARES_OF_33[holder])] for holder in holders}
    assert shamir.reconstruct(shares, threshold=3, secret_size=4) == [bytes([0, 0, 0, 33])]


@pytest.mark.parametrize(("modulus", "values", "packed"), PACKINGS)
def test_packing(modulus, values, packed):
    assert vectors.pack(np.array(values), VectorSpec(len(values), modulus)).hex() == packed


@pytest.mark.parametrize(("modulus", "values", "packed"), PACKINGS)
def test_unpacking(modulus, values, packed):
    assert vectors.unpack(bytes.fromhex(packed), VectorSpec(len(values), modulus)).tolist() == values


@pytest.mark.parametrize(
    ("modulus", "mask"), [(1000, [855, 918, 257, 693]), (1 << 20, [595150, 566226, 846248, 182370])]
)
def test_mask(modulus, mask):
    values = np.zeros(4, np.uint64)
    apply_masks(values, "w", VectorSpec(4, modulus), session_id=bytes(32), add=[bytes(range(32))], subtract=[])
    assert values.tolist() == mask
