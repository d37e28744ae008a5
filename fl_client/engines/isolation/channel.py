"""Messages between the host and its child: a kind, a number and some bytes.

Only the child unpickles, because the host cannot trust a process that has run a plan.
"""

import enum
import socket
import struct
from pathlib import Path
from typing import NamedTuple

import attrs

from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interface import Engine
from fl_client.engines.options import RunOptions
from fl_client.plan.workspace import Workspace

_HEADER = struct.Struct("<BQQ")
OUT_OF_MEMORY_EXIT_CODE = 86
ERRORS = (ComputationError, InvalidArgumentError)


class Kind(enum.IntEnum):
    START = 0
    """With a pickled `Start`."""
    RUN = 1
    """With the pickled arguments of `Session.run`. Its results and the files written come back, then DONE."""
    OPEN = 2
    """With an iterator's number and a selector. It has no reply."""
    NEXT = 3
    CLOSE = 4
    EXAMPLE = 5
    END = 6
    ERROR = 7
    """From the host, a store's, which it has recorded itself. From the child, with its position in `ERRORS`."""
    FILE = 8
    """With the length of a path, then the path and the content."""
    OUTPUT = 9
    DONE = 10


@attrs.frozen
class Start:
    """What the child needs to open a session."""

    engine: Engine
    graph: SerializedGraph
    options: RunOptions
    workspace: Workspace
    token: bytes
    """By which the graph will ask for its examples."""


class Message(NamedTuple):
    kind: int
    number: int
    content: bytes


class Channel:
    def __init__(self, connection: socket.socket, most_bytes: int) -> None:
        self._connection, self._most_bytes = connection, most_bytes
        self._incoming = connection.makefile("rb")

    def send(self, kind: Kind, number: int = 0, content: bytes = b"") -> None:
        # A host may not be ignoring SIGPIPE.
        self._connection.sendall(_HEADER.pack(kind, number, len(content)) + content, getattr(socket, "MSG_NOSIGNAL", 0))

    def send_file(self, path: Path, content: bytes) -> None:
        self.send(Kind.FILE, len(bytes(path)), bytes(path) + content)

    def receive(self) -> Message:
        """The next message. Raises ConnectionError if the other side is gone or talks nonsense."""
        kind, number, size = _HEADER.unpack(self._exactly(_HEADER.size))
        return Message(kind, number, self._exactly(size))

    def close(self) -> None:
        self._incoming.close()
        self._connection.close()

    def _exactly(self, size: int) -> bytes:
        if size > self._most_bytes or len(data := self._incoming.read(size)) < size:
            raise ConnectionError
        return data
