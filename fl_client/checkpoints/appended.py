"""Appended slices: TF v1 tables one after another, each followed by its own start offset."""

import struct

from fl_client.checkpoints import table, tf_v1
from fl_client.checkpoints.slices import StoredSlice
from fl_client.common.mapping import Bytes

_OFFSET = struct.Struct("=q")


def is_appended(content: Bytes) -> bool:
    return content[-len(table.MAGIC) - _OFFSET.size : -_OFFSET.size] == table.MAGIC


def frame(encoded_table: bytes, start: int) -> bytes:
    """What to append to a file that is `start` bytes long."""
    return encoded_table + _OFFSET.pack(start)


def scan(content: Bytes) -> list[StoredSlice]:
    slices: list[StoredSlice] = []
    names: set[str] = set()
    end = len(content)
    while end:
        table_end = end - _OFFSET.size
        start = _OFFSET.unpack_from(content, table_end)[0] if table_end > 0 else -1
        if not 0 <= start < table_end:
            raise ValueError("the offset of an appended table is out of range")
        chunk = tf_v1.scan(memoryview(content)[start:table_end])
        chunk_names = {part.name for part in chunk}
        if repeated := sorted(names & chunk_names):
            raise ValueError(f"tensor {repeated[0]!r} was appended twice")
        names |= chunk_names
        slices += chunk
        end = start
    return slices
