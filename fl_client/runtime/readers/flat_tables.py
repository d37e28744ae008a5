"""Reads one field of many flatbuffer tables at once. The generated accessors take microseconds for each."""

import operator
import struct
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import Tensor

_TABLE_COST = 16


@attrs.frozen
class Tables:
    """Tables of one type. A field goes by its slot, which is its position in the schema.

    An offset that leads outside the buffer raises IndexError or struct.error.
    """

    content: bytes
    positions: Tensor
    """Where each starts. 0 stands for an absent table, which has no fields."""
    spend: Callable[[int], None]
    """Is told the cost of work before it is done, since any number of tables may point at the same bytes."""

    @classmethod
    def root(cls, content: bytes, spend: Callable[[int], None]) -> "Tables":
        return cls(content, np.array(struct.unpack_from("<I", content), np.int64), spend)

    def __len__(self) -> int:
        return len(self.positions)

    def scalars(self, slot: int, dtype: str) -> list[Any]:
        """For fields whose default is 0."""
        return self._read(self._fields(slot), dtype).tolist()

    def tables(self, slot: int) -> "Tables":
        return Tables(self.content, self._follow(self._fields(slot)), self.spend)

    def children(self, slot: int, index: int = 0) -> "Tables":
        """The tables in a vector of one of these."""
        one = Tables(self.content, self.positions[index : index + 1], self.spend)
        ((start, count),) = one.spans(slot, 4)
        self.spend(count * _TABLE_COST)
        return Tables(self.content, self._follow(np.arange(start, start + 4 * count, 4)), self.spend)

    def spans(self, slot: int, item_size: int = 1) -> list[tuple[int, int]]:
        """For each vector, where its items start and how many there are. An absent one is empty."""
        starts, counts = self._vectors(slot, item_size)
        return list(zip(starts.tolist(), counts.tolist(), strict=True))

    def lengths(self, slot: int) -> Tensor:
        return self._vectors(slot, 1)[1]

    def integers(self, slot: int) -> list[tuple[int, ...]]:
        """Vectors of int32."""
        starts, counts = self._vectors(slot, 4)
        self.spend(4 * (total := int(counts.sum())))
        ends = counts.cumsum()
        places = np.repeat(starts - 4 * (ends - counts), counts) + 4 * np.arange(total)
        return _cut(tuple(self._read(places, "<i4").tolist()), ends - counts, ends)

    def strings(self, slot: int) -> list[bytes]:
        starts, counts = self._vectors(slot, 1)
        self.spend(int(counts.sum()))
        return _cut(self.content, starts, starts + counts)

    def fingerprints(self) -> list[bytes]:
        """Each table's layout and fields. Tables with the same one are equal, unless they refer to something."""
        layouts = self._layouts()
        layout_sizes, sizes = self._read(layouts, "<u2"), self._read(np.where(layouts, layouts + 2, 0), "<u2")
        self.spend(int(layout_sizes.sum() + sizes.sum()))
        fields = _cut(self.content, self.positions + 4, self.positions + sizes)
        return list(map(operator.add, _cut(self.content, layouts, layouts + layout_sizes), fields))

    def _vectors(self, slot: int, item_size: int) -> tuple[Tensor, Tensor]:
        vectors = self._follow(self._fields(slot))
        counts = self._read(vectors, "<u4")
        if (vectors + 4 + counts * item_size > len(self.content)).any():
            raise IndexError
        return vectors + 4, counts

    def _layouts(self) -> Tensor:
        """Where each table's vtable is."""
        return self.positions - self._read(self.positions, "<i4")

    def _fields(self, slot: int) -> Tensor:
        layouts, entry = self._layouts(), 4 + 2 * slot
        offsets = self._read(np.where(entry < self._read(layouts, "<u2"), layouts + entry, 0), "<u2")
        return np.where(offsets, self.positions + offsets, 0)

    def _follow(self, places: Tensor) -> Tensor:
        return places + self._read(places, "<u4")

    def _read(self, places: Tensor, dtype: str) -> Tensor:
        """The number at each place, and 0 for the place 0."""
        if (places < 0).any():
            raise IndexError
        count = len(self.content) - np.dtype(dtype).itemsize + 1
        at_every_byte: Tensor = np.ndarray((count,), dtype, self.content, strides=(1,))
        return np.where(places, at_every_byte[places], 0).astype(np.int64)


def _cut(whole: Any, starts: Tensor, ends: Tensor) -> list[Any]:
    return [whole[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
