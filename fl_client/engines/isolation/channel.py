"""Messages between the host and its child: a kind, a number and some bytes.

Only the child unpickles, because the host cannot trust a process that has run a plan.
"""

import enum
import socket
import struct

_HEADER = struct.Struct("<BQQ")
OUT_OF_MEMORY_EXIT_CODE = 86


class Kind(enum.IntEnum):
    JOB = 0
    OPEN = 1
    """With an iterator's number and a selector. It has no reply."""
    NEXT = 2
    CLOSE = 3
    EXAMPLE = 4
    END = 5
    ERROR = 6
    """From the host, a store's, which it has recorded itself. From the child, the computation's."""
    OUTPUT = 7
    DONE = 8


class Channel:
    def __init__(self, connection: socket.socket, most_bytes: int) -> None:
        self._connection, self._most_bytes = connection, most_bytes
        self._incoming = connection.makefile("rb")

    def send(self, kind: Kind, number: int = 0, content: bytes = b"") -> None:
        # A host may not be ignoring SIGPIPE.
        self._connection.sendall(_HEADER.pack(kind, number, len(content)) + content, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> tuple[int, int, bytes]:
        """Raises ConnectionError if the other side is gone or talks nonsense."""
        kind, number, size = _HEADER.unpack(self._exactly(_HEADER.size))
        return kind, number, self._exactly(size)

    def close(self) -> None:
        self._incoming.close()
        self._connection.close()

    def _exactly(self, size: int) -> bytes:
        if size > self._most_bytes or len(data := self._incoming.read(size)) < size:
            raise ConnectionError
        return data
