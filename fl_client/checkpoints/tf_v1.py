"""TF v1 checkpoints: the single-file format of the SaveSlices op."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from fl_client.checkpoints.encoding import ALIGNMENT, field_header
from fl_client.checkpoints.slices import WHOLE_DIMENSION, Region, SavedSlice, StoredSlice, TensorType
from fl_client.checkpoints.table import LARGE_BYTES, Entry, read_table, write_table
from fl_client.common.mapping import Bytes, release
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

_UNSAVEABLE_DTYPES = (np.dtype(np.uint32), np.dtype(np.uint64))
_PACKED_FIELD_NUMBERS = {
    np.dtype(name): TensorProto.DESCRIPTOR.fields_by_name[field].number for name, field in PACKED_FIELDS.items()
}
_CACHED_SHAPES = 256
"""A model has many tensors of each shape, and building a message is slow."""
_MAX_SLICE_BYTES = 2**31 - 1024  # a slice is one protobuf message


def scan(content: Bytes) -> list[StoredSlice]:
    entries = read_table(content)
    first = next(entries, None)
    if first is None or first.key != b"":
        raise ValueError("it has no list of tensors")
    first.block.verified()
    catalogue = {
        entry.name: TensorType(dtype_from_number(entry.dtype), shape_from_proto(entry.shape) or ())
        for entry in TableRecord.FromString(bytes(first.value)).catalogue.entries
    }
    slices = [_stored(entry, catalogue) for entry in entries]
    if missing := sorted(catalogue.keys() - {part.name for part in slices}):
        raise ValueError(f"tensor {missing[0]!r} is listed but has no data")
    return slices


def _stored(entry: Entry, catalogue: Mapping[str, TensorType]) -> StoredSlice:
    name = entry.key[1:].partition(b"\0\x01")[0].replace(b"\0\xff", b"\0").decode(errors="replace")
    if name not in catalogue:
        entry.block.verified()
        return StoredSlice.of(_decode_slice(entry.value, catalogue))

    def read() -> SavedSlice:
        entry.block.verified()
        part = _view(name, entry.value, catalogue[name]) or _decode_slice(entry.value, catalogue)
        release(entry.value)
        if part.name != name:
            raise ValueError(f"tensor {part.name!r} is stored as {name!r}")
        return part

    return StoredSlice(name, catalogue[name], read)


def _view(name: str, record: memoryview, tensor_type: TensorType) -> SavedSlice | None:
    """Decodes quickly, but only a whole tensor that is laid out just as we and TensorFlow write it."""
    dtype, shape = tensor_type
    if dtype not in _PACKED_FIELD_NUMBERS:
        return None
    region = Region.whole(shape)
    start = len(record) - math.prod(shape) * dtype.itemsize
    if start < 0 or record[:start] != _before_values(name, region, dtype):
        return None
    values = record[start:].toreadonly() if len(record) > LARGE_BYTES else bytes(record[start:])
    return SavedSlice(name, region, np.frombuffer(values, dtype).reshape(shape))


def _decode_slice(record: memoryview, catalogue: Mapping[str, TensorType]) -> SavedSlice:
    data = TableRecord.FromString(bytes(record)).data
    if data.name not in catalogue:
        raise ValueError(f"tensor {data.name!r} has data but is not listed (is this part of a TF v2 checkpoint?)")
    dtype, shape = catalogue[data.name]
    extents = tuple((e.start, e.length) if e.HasField("length") else WHOLE_DIMENSION for e in data.slice.extents)
    region = Region(shape, extents)
    values = read_values(data.tensor, dtype)
    if values.size != math.prod(region.shape):
        raise ValueError(f"tensor {data.name!r} has {values.size} values for shape {list(region.shape)}")
    return SavedSlice(data.name, region, values.reshape(region.shape))


def encode(slices: Iterable[SavedSlice], alignment: int = ALIGNMENT) -> bytes:
    return b"".join(pieces(slices, alignment))


def pieces(slices: Iterable[SavedSlice], alignment: int = ALIGNMENT) -> list[Bytes]:
    """The file in pieces, among which are the large arrays themselves."""
    catalogue: dict[str, list[SavedSlice]] = {}
    records: dict[bytes, list[Bytes]] = {}
    for part in slices:
        _check_saveable(part)
        parts, key = catalogue.setdefault(part.name, []), _slice_key(part)
        parts.append(part)
        if key in records or _type_of(parts[0]) != _type_of(part):
            raise ValueError(f"tensor {part.name!r} is saved twice")
        records[key] = _encode_slice(part)
    listed = TableRecord(catalogue={"versions": {"producer": 1}})
    for name, parts in catalogue.items():
        entry = listed.catalogue.entries.add(name=name)
        entry.MergeFromString(_listing(_type_of(parts[0]), tuple(part.region for part in parts)))
    records[b""] = [listed.SerializeToString()]
    return write_table(records, alignment)


def _type_of(part: SavedSlice) -> TensorType:
    return TensorType(part.values.dtype, part.region.full_shape)


def _encode_slice(part: SavedSlice) -> list[Bytes]:
    values = part.values
    if values.dtype in _PACKED_FIELD_NUMBERS:
        return [_before_values(part.name, part.region, values.dtype), values.ravel().view(np.uint8).data]
    record = TableRecord(data={"name": part.name, "slice": _slice_proto(part.region), "tensor": {}})
    write_values(record.data.tensor, values)
    return [record.SerializeToString()]


def _before_values(name: str, region: Region, dtype: DType) -> bytes:
    """The bytes of a record up to its values, which the message classes would copy three more times."""
    data = TableRecord.Data(name=name).SerializeToString() + _between_name_and_values(region, dtype)
    return field_header(TableRecord.DATA_FIELD_NUMBER, len(data) + math.prod(region.shape) * dtype.itemsize) + data


@functools.lru_cache(_CACHED_SHAPES)
def _between_name_and_values(region: Region, dtype: DType) -> bytes:
    size = math.prod(region.shape) * dtype.itemsize
    tensor = field_header(_PACKED_FIELD_NUMBERS[dtype], size)
    data = TableRecord.Data(slice=_slice_proto(region)).SerializeToString()
    return data + field_header(TableRecord.Data.TENSOR_FIELD_NUMBER, len(tensor) + size) + tensor


@functools.lru_cache(_CACHED_SHAPES)
def _listing(tensor_type: TensorType, regions: tuple[Region, ...]) -> bytes:
    """A tensor's entry in the catalogue, but for its name."""
    shape, dtype = shape_to_proto(tensor_type.shape), dtype_number(tensor_type.dtype)
    return TableRecord.Catalogue.Entry(shape=shape, dtype=dtype, slices=map(_slice_proto, regions)).SerializeToString()


def _slice_proto(region: Region) -> Slice:
    return Slice(extents=[{} if e == WHOLE_DIMENSION else {"start": e[0], "length": e[1]} for e in region.extents])


def _check_saveable(part: SavedSlice) -> None:
    dtype = part.values.dtype
    if dtype in _UNSAVEABLE_DTYPES or dtype.kind not in "biufcO":
        raise ValueError(f"tensor {part.name!r} is {dtype}, which the format cannot hold; cast it, for one to int64")
    if part.values.nbytes > _MAX_SLICE_BYTES:
        raise ValueError(f"tensor {part.name!r} is larger than the format's limit of 2 GiB")
    if part.values.shape != part.region.shape:
        raise ValueError(f"tensor {part.name!r} has shape {list(part.values.shape)}, not that of its slice")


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
