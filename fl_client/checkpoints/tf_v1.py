"""TF v1 checkpoints: the single-file format of the SaveSlices op."""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from fl_client.checkpoints.encoding import Bytes, field_header
from fl_client.checkpoints.slices import WHOLE_DIMENSION, Region, SavedSlice
from fl_client.checkpoints.table import read_table, write_table
from fl_client.common.tensors import (
    PACKED_FIELDS,
    DType,
    dtype_from_number,
    dtype_number,
    read_values,
    shape_from_proto,
    shape_to_proto,
    write_values,
)
from fl_client.proto.checkpoint_pb2 import Slice, TableRecord
from fl_client.proto.tensor_pb2 import Tensor as TensorProto

_UNSAVEABLE_DTYPES = ("uint32", "uint64")
_MAX_SLICE_BYTES = 2**31 - 1024  # a slice is one protobuf message
_LARGE_BYTES = 1 << 16
_Catalogue: TypeAlias = dict[str, TableRecord.Catalogue.Entry]


def decode(content: bytes) -> list[SavedSlice]:
    entries = read_table(content)
    key, value = next(entries, (None, memoryview(b"")))
    if key != b"":
        raise ValueError("it has no list of tensors")
    catalogue = {entry.name: entry for entry in TableRecord.FromString(bytes(value)).catalogue.entries}
    slices = [
        _decode_large(key, value, catalogue) or _decode_slice(TableRecord.FromString(bytes(value)).data, catalogue)
        for key, value in entries
    ]
    if missing := sorted(catalogue.keys() - {part.name for part in slices}):
        raise ValueError(f"tensor {missing[0]!r} is listed but has no data")
    return slices


def _decode_large(key: bytes, record: memoryview, catalogue: _Catalogue) -> SavedSlice | None:
    """Decodes quickly, but only a whole tensor that is laid out just as we and TensorFlow write it."""
    entry = catalogue.get(key[1:].partition(b"\0")[0].decode(errors="replace")) if len(record) > _LARGE_BYTES else None
    if entry is None or (dtype := dtype_from_number(entry.dtype)).name not in PACKED_FIELDS:
        return None
    region = Region.whole(shape_from_proto(entry.shape) or ())
    size = math.prod(region.shape) * dtype.itemsize
    if size > len(record) or record[: len(record) - size] != _before_values(entry.name, region, dtype):
        return None
    # The copy is aligned, and lets go of the file's bytes.
    values = np.frombuffer(record[len(record) - size :], np.uint8).copy().view(dtype)
    return SavedSlice(entry.name, region, values.reshape(region.shape))


def _decode_slice(data: TableRecord.Data, catalogue: _Catalogue) -> SavedSlice:
    if data.name not in catalogue:
        raise ValueError(f"tensor {data.name!r} has data but is not listed (is this part of a TF v2 checkpoint?)")
    entry = catalogue[data.name]
    extents = tuple((e.start, e.length) if e.HasField("length") else WHOLE_DIMENSION for e in data.slice.extents)
    region = Region(shape_from_proto(entry.shape) or (), extents)
    values = read_values(data.tensor, dtype_from_number(entry.dtype))
    if values.size != math.prod(region.shape):
        raise ValueError(f"tensor {data.name!r} has {values.size} values for shape {list(region.shape)}")
    return SavedSlice(data.name, region, values.reshape(region.shape))


def encode(slices: Iterable[SavedSlice]) -> bytes:
    catalogue: _Catalogue = {}
    records: dict[bytes, list[Bytes]] = {}
    for part in slices:
        listing = _catalogue_entry(part)
        entry = catalogue.setdefault(part.name, listing)
        key = _slice_key(part)
        if key in records or (entry.dtype, entry.shape) != (listing.dtype, listing.shape):
            raise ValueError(f"tensor {part.name!r} is saved twice")
        entry.slices.append(_slice_proto(part.region))
        records[key] = _encode_slice(part)
    listed = TableRecord.Catalogue(entries=catalogue.values(), versions={"producer": 1})
    records[b""] = [TableRecord(catalogue=listed).SerializeToString()]
    return write_table(records)


def _encode_slice(part: SavedSlice) -> list[Bytes]:
    values = part.values
    if values.nbytes > _LARGE_BYTES and values.dtype.name in PACKED_FIELDS:
        return [_before_values(part.name, part.region, values.dtype), values.ravel().view(np.uint8).data]
    record = TableRecord(data={"name": part.name, "slice": _slice_proto(part.region), "tensor": {}})
    write_values(record.data.tensor, values)
    return [record.SerializeToString()]


def _before_values(name: str, region: Region, dtype: DType) -> bytes:
    """The bytes of a record up to its values, which the message classes would copy three more times."""
    size = math.prod(region.shape) * dtype.itemsize
    tensor = field_header(TensorProto.DESCRIPTOR.fields_by_name[PACKED_FIELDS[dtype.name]].number, size)
    data = TableRecord.Data(name=name, slice=_slice_proto(region)).SerializeToString()
    data += field_header(TableRecord.Data.TENSOR_FIELD_NUMBER, len(tensor) + size) + tensor
    return field_header(TableRecord.DATA_FIELD_NUMBER, len(data) + size) + data


def _slice_proto(region: Region) -> Slice:
    return Slice(extents=[{} if e == WHOLE_DIMENSION else {"start": e[0], "length": e[1]} for e in region.extents])


def _catalogue_entry(part: SavedSlice) -> TableRecord.Catalogue.Entry:
    dtype = part.values.dtype
    if dtype.name in _UNSAVEABLE_DTYPES or dtype.kind not in "biufcO":
        raise ValueError(f"tensor {part.name!r} is {dtype}, which the format cannot hold; cast it, for one to int64")
    if part.values.nbytes > _MAX_SLICE_BYTES:
        raise ValueError(f"tensor {part.name!r} is larger than the format's limit of 2 GiB")
    if part.values.shape != part.region.shape:
        raise ValueError(f"tensor {part.name!r} has shape {list(part.values.shape)}, not that of its slice")
    return TableRecord.Catalogue.Entry(
        name=part.name, shape=shape_to_proto(part.region.full_shape), dtype=dtype_number(dtype)
    )


def _slice_key(part: SavedSlice) -> bytes:
    """The key by which TensorFlow looks a slice up. Its bytes sort as its fields do."""
    rank = len(part.region.extents)
    return b"".join(
        [
            b"\0",
            part.name.encode().replace(b"\0", b"\0\xff"),
            b"\0\x01",
            bytes([1, rank]) if rank else b"\0",
            *(_ordered_number(number) for extent in part.region.extents for number in extent),
        ]
    )


def _ordered_number(number: int) -> bytes:
    """As many leading one bits as there are bytes, then the number, big-endian."""
    if number == -1:
        return b"\x7f"
    length = number.bit_length() // 7 + 1
    return (((1 << length) - 1) << (7 * length) | number).to_bytes(length, "big")
