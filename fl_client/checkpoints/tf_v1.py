"""TF v1 checkpoints: the single-file format of the SaveSlices op."""

import math
from collections.abc import Iterable

from fl_client.checkpoints.slices import WHOLE_DIMENSION, Region, SavedSlice
from fl_client.checkpoints.table import read_table, write_table
from fl_client.proto.checkpoint_pb2 import Slice, TableRecord
from fl_client.tensors import (
    dtype_from_number,
    dtype_number,
    read_values,
    shape_from_proto,
    shape_to_proto,
    write_values,
)

_UNSAVEABLE_DTYPES = ("uint32", "uint64")
_MAX_SLICE_BYTES = 2**31 - 1024  # a slice is one protobuf message


def decode(content: bytes) -> list[SavedSlice]:
    entries = read_table(content)
    key, value = next(entries, (None, b""))
    if key != b"":
        raise ValueError("it has no list of tensors")
    catalogue = {entry.name: entry for entry in TableRecord.FromString(value).catalogue.entries}
    slices = [_decode_slice(TableRecord.FromString(value).data, catalogue) for _, value in entries]
    if missing := sorted(catalogue.keys() - {part.name for part in slices}):
        raise ValueError(f"tensor {missing[0]!r} is listed but has no data")
    return slices


def _decode_slice(data: TableRecord.Data, catalogue: dict[str, TableRecord.Catalogue.Entry]) -> SavedSlice:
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
    catalogue: dict[str, TableRecord.Catalogue.Entry] = {}
    records: dict[bytes, bytes] = {}
    for part in slices:
        listing = _catalogue_entry(part)
        entry = catalogue.setdefault(part.name, listing)
        key = _slice_key(part)
        if key in records or (entry.dtype, entry.shape) != (listing.dtype, listing.shape):
            raise ValueError(f"tensor {part.name!r} is saved twice")
        extents = [{} if e == WHOLE_DIMENSION else {"start": e[0], "length": e[1]} for e in part.region.extents]
        entry.slices.add(extents=extents)
        record = TableRecord(data={"name": part.name, "slice": Slice(extents=extents), "tensor": {}})
        write_values(record.data.tensor, part.values)
        records[key] = record.SerializeToString()
    listed = TableRecord.Catalogue(entries=catalogue.values(), versions={"producer": 1})
    records[b""] = TableRecord(catalogue=listed).SerializeToString()
    return write_table(records)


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
    """TensorFlow looks a slice up by this key, whose bytes sort as its fields do."""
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
