"""Protocol buffers by field number, so that the test server shares no message definitions with the client."""

import collections
import struct

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


def _varint(number):
    number, out = number % (1 << 64), b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def encode(fields):
    """A dict is a message, a list a repeated field, and None an absent one."""
    out = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += _varint(number << 3) + _varint(value)
            elif value is not None:
                content = (
                    encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                )
                out += _varint(number << 3 | 2) + _varint(len(content)) + content
    return out


def decode(content):
    """The values of each field number, one level deep."""
    fields = collections.defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(content)):
        is_float = field.wire_type == 5
        fields[field.field_number].append(
            struct.unpack("f", struct.pack("I", field.data))[0] if is_float else field.data
        )
    return fields


def duration(seconds):
    return {1: int(seconds), 2: round(seconds % 1 * 1e9)}
