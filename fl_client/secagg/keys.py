"""Key agreement on P-256, and the encryption of shares, in FCP's encodings."""

import hashlib
import secrets
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from google.protobuf.message import DecodeError

from fl_client.proto.secagg_pb2 import PairOfKeyShares, PairOfPublicKeys
from fl_client.secagg.errors import SecAggError

SECRET_SIZE = 32
"""The bytes of a private key, an agreed key and a mask's seed."""
SESSION_ID_SIZE = 32
ENCRYPTED_SHARES_SIZE = 104
"""A nonce of 12 bytes, a PairOfKeyShares of 76 and a tag of 16."""

_PUBLIC_KEY_SIZE = 33
_NONCE_SIZE = 12
_CURVE = ec.SECP256R1()


class KeyPair:
    """A private key, and its public key as a compressed point."""

    def __init__(self, private_key: ec.EllipticCurvePrivateKey) -> None:
        self._private_key = private_key
        self.public = private_key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)

    @classmethod
    def generate(cls) -> "KeyPair":
        return cls(ec.generate_private_key(_CURVE))

    @classmethod
    def from_secret(cls, secret: bytes) -> "KeyPair":
        try:
            return cls(ec.derive_private_key(int.from_bytes(secret), _CURVE))
        except ValueError:
            raise SecAggError("a secret is no private key of P-256") from None

    def secret(self) -> bytes:
        return self._private_key.private_numbers().private_value.to_bytes(SECRET_SIZE)

    def agree(self, public: bytes) -> bytes:
        """The key that we share with the owner of `public`. FCP takes the point's x-coordinate as it is."""
        return self._private_key.exchange(ec.ECDH(), parse_public_key(public))


def parse_public_key(public: bytes) -> ec.EllipticCurvePublicKey:
    if len(public) != _PUBLIC_KEY_SIZE:
        raise SecAggError(f"a public key has {len(public)} bytes instead of {_PUBLIC_KEY_SIZE}")
    try:
        return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, public)
    except ValueError:
        raise SecAggError("a public key is no point of P-256") from None


def session_id(pairs: Iterable[PairOfPublicKeys]) -> bytes:
    """The digest of a cohort's public keys."""
    digest = hashlib.sha256()
    for pair in pairs:
        size = len(pair.noise_pk).to_bytes(4)  # FCP writes this one before both keys
        digest.update(size + pair.noise_pk + size + pair.enc_pk)
    return digest.digest()


def encrypt_shares(key: bytes, shares: PairOfKeyShares) -> bytes:
    nonce = secrets.token_bytes(_NONCE_SIZE)
    return nonce + AESGCM(key).encrypt(nonce, shares.SerializeToString(), None)


def decrypt_shares(key: bytes, encrypted: bytes) -> PairOfKeyShares:
    try:
        return PairOfKeyShares.FromString(AESGCM(key).decrypt(encrypted[:_NONCE_SIZE], encrypted[_NONCE_SIZE:], None))
    except (InvalidTag, ValueError):  # the latter if even the nonce is cut short
        raise SecAggError("a neighbour's key shares fail authentication") from None
    except DecodeError:
        raise SecAggError("a neighbour's key shares cannot be parsed") from None
