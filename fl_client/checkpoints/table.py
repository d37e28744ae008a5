"""The sorted key-value table (LevelDB's layout) that holds a TF v1 checkpoint."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from fl_client.checkpoints.encoding import Cursor, encode_varint, masked_crc32c
from fl_client.common.mapping import Bytes, release

MAGIC = bytes.fromhex("57fb808b247547db")
LARGE_BYTES = 1 << 16
_FOOTER_SIZE = 48
_MAX_KEY_SIZE = 1 << 13  # each entry can repeat the last one's key at no cost in space
_UNCOMPRESSED = b"\0"
_UINT32 = struct.Struct("<I")


@attrs.define
class Block:
    """Some entries, and the checksum that vouches for them."""

    content: memoryview
    offset: int
    checksum: int
    _is_verified: bool = False

    @classmethod
    def at(cls, table: Bytes, offset: int, size: int) -> "Block":
        cursor = Cursor(table, offset)
        return cls(cursor.view(size + 1), offset, _UINT32.unpack(cursor.view(4))[0])

    def verified(self) -> memoryview:
        if not self._is_verified:
            if self.checksum != masked_crc32c(self.content):
                raise ValueError(f"the block at byte {self.offset} fails its checksum")
            if self.content[-1:] != _UNCOMPRESSED:
                raise ValueError("it has compressed blocks, which TensorFlow's checkpoint writer never makes")
            self._is_verified = True
        return self.content


class Entry(NamedTuple):
    key: bytes
    value: memoryview
    block: Block
    """To verify before the value is used."""


def read_table(content: Bytes) -> Iterator[Entry]:
    """Yields the entries in key order, without reading large values. Raises ValueError on damage that it meets."""
    if len(content) < _FOOTER_SIZE or content[-len(MAGIC) :] != MAGIC:
        raise ValueError("its footer is missing")
    footer = Cursor(content[-_FOOTER_SIZE:])
    Block.at(content, footer.varint(), footer.varint()).verified()  # the metaindex: unused, but checksummed
    end_of_previous = 0
    for _, packed_handle in _entries(Block.at(content, footer.varint(), footer.varint()).verified()):
        handle = Cursor(packed_handle)
        offset, size = handle.varint(), handle.varint()
        if offset < end_of_previous:
            raise ValueError("its blocks overlap")
        end_of_previous = offset + size
        block = Block.at(content, offset, size)
        is_plainly_large = size > LARGE_BYTES and block.content[-1:] == _UNCOMPRESSED
        for key, value in _entries(block.content if is_plainly_large else block.verified()):
            yield Entry(key, value, block)
        release(block.content)


def _entries(block: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """A block's keys and values. It ends in its restart offsets, their count and the compression byte."""
    if len(block) < 5:
        raise ValueError("a block is too short")
    end = len(block) - 5 - 4 * _UINT32.unpack_from(block, len(block) - 5)[0]
    cursor, key = Cursor(block), b""
    while cursor.position < end:
        shared, fresh, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        if shared + fresh > _MAX_KEY_SIZE:
            raise ValueError("a key is too long")
        key = key[:shared] + cursor.take(fresh)
        yield key, cursor.view(value_size)


def write_table(entries: Mapping[bytes, Sequence[Bytes]], alignment: int = 1) -> list[Bytes]:
    """The pieces of a table whose values come in parts. With one entry per block, a reader pays only for what it wants.

    A value's last part is aligned if it is large, by a gap before its block. Readers find blocks by the index.
    """
    parts: list[Bytes] = []
    size = 0

    def append_block(block_entries: Sequence[tuple[bytes, Sequence[Bytes]]]) -> bytes:
        nonlocal size
        block = _build_block(block_entries)
        block_size = sum(map(len, block))
        is_large = len(block) > 1 and len(block[-2]) > LARGE_BYTES
        gap = -(size + sum(map(len, block[:-2]))) % alignment if is_large else 0
        handle = encode_varint(size + gap) + encode_varint(block_size - 1)
        parts.extend([bytes(gap), *block, _UINT32.pack(masked_crc32c(*block))])
        size += gap + block_size + 4
        return handle

    index = [(key, [append_block([(key, entries[key])])]) for key in sorted(entries)]
    handles = append_block([]) + append_block(index)
    return [*parts, handles.ljust(_FOOTER_SIZE - len(MAGIC), b"\0"), MAGIC]


def _build_block(entries: Sequence[tuple[bytes, Sequence[Bytes]]]) -> list[Bytes]:
    parts: list[Bytes] = []
    restarts, size = [], 0
    for key, value in entries:
        value_size = sum(map(len, value))
        head = b"\0" + encode_varint(len(key)) + encode_varint(value_size) + key
        parts += [head, *value]
        restarts.append(size)
        size += len(head) + value_size
    restarts = restarts or [0]
    return [*parts, b"".join(map(_UINT32.pack, [*restarts, len(restarts)])) + _UNCOMPRESSED]
