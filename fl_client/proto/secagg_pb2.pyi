from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AdvertiseKeys(_message.Message):
    __slots__ = ("pair_of_public_keys",)
    PAIR_OF_PUBLIC_KEYS_FIELD_NUMBER: _ClassVar[int]
    pair_of_public_keys: PairOfPublicKeys
    def __init__(self, pair_of_public_keys: _Optional[_Union[PairOfPublicKeys, _Mapping]] = ...) -> None: ...

class PairOfPublicKeys(_message.Message):
    __slots__ = ("noise_pk", "enc_pk")
    NOISE_PK_FIELD_NUMBER: _ClassVar[int]
    ENC_PK_FIELD_NUMBER: _ClassVar[int]
    noise_pk: bytes
    enc_pk: bytes
    def __init__(self, noise_pk: _Optional[bytes] = ..., enc_pk: _Optional[bytes] = ...) -> None: ...

class ShareKeysRequest(_message.Message):
    __slots__ = ("pairs_of_public_keys", "session_id")
    PAIRS_OF_PUBLIC_KEYS_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    pairs_of_public_keys: _containers.RepeatedCompositeFieldContainer[PairOfPublicKeys]
    session_id: bytes
    def __init__(self, pairs_of_public_keys: _Optional[_Iterable[_Union[PairOfPublicKeys, _Mapping]]] = ..., session_id: _Optional[bytes] = ...) -> None: ...

class ShareKeysResponse(_message.Message):
    __slots__ = ("encrypted_key_shares",)
    ENCRYPTED_KEY_SHARES_FIELD_NUMBER: _ClassVar[int]
    encrypted_key_shares: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, encrypted_key_shares: _Optional[_Iterable[bytes]] = ...) -> None: ...

class PairOfKeyShares(_message.Message):
    __slots__ = ("noise_sk_share", "prf_sk_share")
    NOISE_SK_SHARE_FIELD_NUMBER: _ClassVar[int]
    PRF_SK_SHARE_FIELD_NUMBER: _ClassVar[int]
    noise_sk_share: bytes
    prf_sk_share: bytes
    def __init__(self, noise_sk_share: _Optional[bytes] = ..., prf_sk_share: _Optional[bytes] = ...) -> None: ...

class MaskedInputCollectionRequest(_message.Message):
    __slots__ = ("encrypted_key_shares",)
    ENCRYPTED_KEY_SHARES_FIELD_NUMBER: _ClassVar[int]
    encrypted_key_shares: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, encrypted_key_shares: _Optional[_Iterable[bytes]] = ...) -> None: ...

class MaskedInputCollectionResponse(_message.Message):
    __slots__ = ("vectors",)
    class VectorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MaskedInputVector
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MaskedInputVector, _Mapping]] = ...) -> None: ...
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    vectors: _containers.MessageMap[str, MaskedInputVector]
    def __init__(self, vectors: _Optional[_Mapping[str, MaskedInputVector]] = ...) -> None: ...

class MaskedInputVector(_message.Message):
    __slots__ = ("encoded_vector",)
    ENCODED_VECTOR_FIELD_NUMBER: _ClassVar[int]
    encoded_vector: bytes
    def __init__(self, encoded_vector: _Optional[bytes] = ...) -> None: ...

class UnmaskingRequest(_message.Message):
    __slots__ = ("dead_3_client_ids",)
    DEAD_3_CLIENT_IDS_FIELD_NUMBER: _ClassVar[int]
    dead_3_client_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dead_3_client_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class UnmaskingResponse(_message.Message):
    __slots__ = ("noise_or_prf_key_shares",)
    NOISE_OR_PRF_KEY_SHARES_FIELD_NUMBER: _ClassVar[int]
    noise_or_prf_key_shares: _containers.RepeatedCompositeFieldContainer[NoiseOrPrfKeyShare]
    def __init__(self, noise_or_prf_key_shares: _Optional[_Iterable[_Union[NoiseOrPrfKeyShare, _Mapping]]] = ...) -> None: ...

class NoiseOrPrfKeyShare(_message.Message):
    __slots__ = ("noise_sk_share", "prf_sk_share")
    NOISE_SK_SHARE_FIELD_NUMBER: _ClassVar[int]
    PRF_SK_SHARE_FIELD_NUMBER: _ClassVar[int]
    noise_sk_share: bytes
    prf_sk_share: bytes
    def __init__(self, noise_sk_share: _Optional[bytes] = ..., prf_sk_share: _Optional[bytes] = ...) -> None: ...
