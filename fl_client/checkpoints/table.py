"""The sorted key-value table (LevelDB's layout) that holds a TF v1 checkpoint."""

import struct
from collections.abc import Iterator, Mapping, Sequence

from fl_client.checkpoints.encoding import Bytes, Cursor, encode_varint, masked_crc32c

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48
_MAX_KEY_SIZE = 1 << 13  # each entry can repeat the last one's key at no cost in space
_UNCOMPRESSED = b"\0"
_UINT32 = struct.Struct("<I")


def read_table(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the entries in key order. Raises ValueError on any damage."""
    if len(content) < _FOOTER_SIZE or not content.endswith(MAGIC):
        raise ValueError("its footer is missing")
    footer = Cursor(content[-_FOOTER_SIZE:])
    _read_block(content, footer.varint(), footer.varint())  # the metaindex: unused, but checksummed
    end_of_previous = 0
    for _, packed_handle in _entries(_read_block(content, footer.varint(), footer.varint())):
        handle = Cursor(packed_handle)
        offset, size = handle.varint(), handle.varint()
        if offset < end_of_previous:
            raise ValueError("its blocks overlap")
        end_of_previous = offset + size
        yield from _entries(_read_block(content, offset, size))


def _read_block(content: bytes, offset: int, size: int) -> memoryview:
    cursor = Cursor(content, offset)
    block = cursor.view(size + 1)
    if _UINT32.unpack(cursor.take(4))[0] != masked_crc32c(block):
        raise ValueError(f"the block at byte {offset} fails its checksum")
    if block[-1:] != _UNCOMPRESSED:
        raise ValueError("it has compressed blocks, which TensorFlow's checkpoint writer never makes")
    return block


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


def write_table(entries: Mapping[bytes, Sequence[Bytes]]) -> bytes:
    """A table of values that come in parts. With one entry per block, a reader pays only for the tensors it wants."""
    parts: list[Bytes] = []
    size = 0

    def append_block(block_entries: Sequence[tuple[bytes, Sequence[Bytes]]]) -> bytes:
        nonlocal size
        block = _build_block(block_entries)
        block_size = sum(map(len, block))
        handle = encode_varint(size) + encode_varint(block_size - 1)
        parts.extend([*block, _UINT32.pack(masked_crc32c(*block))])
        size += block_size + 4
        return handle

    index = [(key, [append_block([(key, entries[key])])]) for key in sorted(entries)]
    handles = append_block([]) + append_block(index)
    return b"".join([*parts, handles.ljust(_FOOTER_SIZE - len(MAGIC), b"\0"), MAGIC])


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
