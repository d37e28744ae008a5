"""A plan's large parts, which protobuf would copy: its graphs, and the weights among its constant inputs.

They are cut out of the serialized plan before it is parsed, and a random token stands in each one's place. So protobuf
alone still decides what is valid, and which of two values for a field counts.

To be mapped, a tensor must be aligned in the file. `serialize_plan` surrounds its content with two fields that
other readers skip. Their lengths have a fixed sum, so that moving the content changes no enclosing message's length.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs
from google.protobuf.message import EncodeError

from fl_client.checkpoints.encoding import ALIGNMENT, Cursor, field_header
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.mapping import Bytes
from fl_client.proto import plan_pb2

MAX_MESSAGE_BYTES = 2**31 - 1
MIN_EMBEDDED_BYTES = 4096
TOO_LARGE = (
    "is larger than 2 GiB, the most that protobuf allows a message. "
    "Embed its frozen weights as int8 (`frozen_dtype='int8'`), or leave them in the checkpoint"
)
_PADDING_FIELD = 1001
_MAX_FIELDS = 200_000
"""What lies beyond is left to protobuf, which is far quicker at a file full of tiny fields."""
_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

_Route: TypeAlias = Mapping[int, "_Route"]
"""Field numbers that lead to bytes fields, which are where a route ends."""
_TENSOR: _Route = {4: {}}
_CLIENT_PHASE: _Route = {4: {5: {2: _TENSOR}}}  # tensorflow_spec, constant_inputs, an entry's value
_WEIGHTS: _Route = {2: _CLIENT_PHASE, 4: {1: _CLIENT_PHASE}}  # in a ClientOnlyPlan, and in a Plan
_GRAPHS: _Route = {1: {}, 5: {}, 8: {2: {}}, 12: {}}


@attrs.frozen
class _Aligned:
    """A tensor's content field with its padding, before it is known where it will lie."""

    content: Bytes

    def __len__(self) -> int:
        return sum(map(len, self.at(0)))

    def at(self, offset: int) -> list[Bytes]:
        header = field_header(4, len(self.content))
        before = -(offset + len(_padding(0)) + len(header)) % ALIGNMENT
        return [_padding(before) + header, self.content, _padding(ALIGNMENT - 1 - before)]


def _padding(size: int) -> bytes:
    return field_header(_PADDING_FIELD, size) + bytes(size)


_Piece: TypeAlias = Bytes | _Aligned


@attrs.define
class _Rewriter:
    """Gives a message again as pieces, with other values at the ends of a route."""

    replace: Callable[[memoryview], Bytes]
    aligns: bool = False
    has_met_padding: bool = False
    _fields_left: int = _MAX_FIELDS

    def pieces(self, message: Bytes, route: _Route) -> list[Bytes]:
        placed: list[Bytes] = []
        offset = 0
        for piece in self._rewrite(memoryview(message), route):
            placed += piece.at(offset) if isinstance(piece, _Aligned) else [piece]
            offset += len(piece)
        return placed

    def _rewrite(self, message: memoryview, route: _Route) -> list[_Piece]:
        pieces: list[_Piece] = []
        kept_from = 0
        for number, start, end, value in self._delimited_fields(message):
            if number in route:
                pieces += [message[kept_from:start], *self._field(number, value, route)]
                kept_from = end
            elif number == _PADDING_FIELD and route is _TENSOR:
                pieces.append(message[kept_from:start])
                kept_from, self.has_met_padding = end, True
        return [*pieces, message[kept_from:]]

    def _field(self, number: int, value: memoryview, route: _Route) -> list[_Piece]:
        if route[number]:
            inner = self._rewrite(value, route[number])
            return [field_header(number, sum(map(len, inner))), *inner]
        content = self.replace(value)
        if self.aligns and route is _TENSOR and len(content) >= MIN_EMBEDDED_BYTES:
            return [_Aligned(content)]
        return [field_header(number, len(content)), content]

    def _delimited_fields(self, message: memoryview) -> Iterator[tuple[int, int, int, memoryview]]:
        """Each one's number, start, end and value, up to the first thing that is not plainly a field."""
        cursor = Cursor(message)
        try:
            while cursor.remaining and self._fields_left:
                self._fields_left -= 1
                start, (number, kind) = cursor.position, divmod(cursor.varint(), 8)
                if kind == _LENGTH_DELIMITED:
                    value = cursor.view(cursor.varint())
                    yield number, start, cursor.position, value
                elif kind == _VARINT:
                    cursor.varint()
                else:
                    cursor.view(_FIXED_SIZES[kind])
        except (ValueError, KeyError):
            return


@attrs.frozen
class HollowPlan:
    """A serialized plan of either form, with tokens in place of its large parts."""

    message: bytes
    parts: Mapping[bytes, memoryview]
    is_aligned: bool

    @classmethod
    def of(cls, content: Bytes) -> "HollowPlan":
        parts = {}

        def cut_out(value: memoryview) -> Bytes:
            if len(value) < MIN_EMBEDDED_BYTES:
                return value
            parts[token := os.urandom(16)] = value
            return token

        rewriter = _Rewriter(cut_out)
        message = b"".join(rewriter.pieces(content, {**_WEIGHTS, **_GRAPHS}))
        return cls(message, parts, rewriter.has_met_padding)

    def value(self, field: bytes) -> Bytes:
        """What a field of the parsed message really holds."""
        return self.parts.get(field, field)

    def filled(self, message: bytes) -> list[Bytes]:
        """The pieces of a plan that was made from this one's fields, with the large parts back in their places."""
        rewriter = _Rewriter(lambda field: self.value(bytes(field)), aligns=self.is_aligned)
        return rewriter.pieces(message, {**_WEIGHTS, **_GRAPHS})


def serialize_plan(plan: plan_pb2.ClientOnlyPlan | plan_pb2.Plan) -> bytes:
    """The plan as a plain protobuf in which each large constant input starts at a multiple of 64 bytes.

    One without such inputs gets the bytes of `SerializeToString(deterministic=True)`.
    """
    try:
        pieces = _Rewriter(lambda value: value, aligns=True).pieces(
            plan.SerializeToString(deterministic=True), _WEIGHTS
        )
    except EncodeError:
        pieces = None
    if pieces is None or sum(map(len, pieces)) > MAX_MESSAGE_BYTES:
        raise InvalidArgumentError(f"The plan {TOO_LARGE}.")
    return b"".join(pieces)
