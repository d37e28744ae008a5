"""Varints and masked checksums, as TensorFlow's file formats use them."""

import google_crc32c
import numpy as np

from fl_client.common.mapping import Bytes, windows

ALIGNMENT = 64
"""Where we start a large tensor in a file, so that it can be mapped: on a cache line."""


def encode_varint(number: int) -> bytes:
    if number <= 0x7F:
        return bytes((number,))
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field_header(number: int, size: int) -> bytes:
    """What precedes `size` bytes in a protobuf message."""
    return encode_varint(number << 3 | 2) + encode_varint(size)


class Cursor:
    """Reads a buffer from front to back. Raises ValueError instead of reading past the end."""

    def __init__(self, buffer: Bytes, position: int = 0) -> None:
        self._buffer = memoryview(buffer)
        self.position = position

    @property
    def remaining(self) -> int:
        return len(self._buffer) - self.position

    def take(self, count: int) -> bytes:
        return bytes(self.view(count))

    def view(self, count: int) -> memoryview:
        """Like `take`, without the copy."""
        if count > self.remaining:
            raise ValueError("a record runs past the end of the data")
        self.position += count
        return self._buffer[self.position - count : self.position]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            if self.position >= len(self._buffer):
                raise ValueError("a record runs past the end of the data")
            byte = self._buffer[self.position]
            self.position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a length is malformed")


def masked_crc32c(*parts: Bytes) -> int:
    crc = 0
    for part in parts:
        if isinstance(part, bytes):
            crc = google_crc32c.extend(crc, part)
            continue
        for window in windows(part):  # the library takes an array, but no memoryview
            crc = google_crc32c.extend(crc, np.frombuffer(window, np.uint8))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
