"""Messages between the host and its child: a kind, a number and some bytes.

Only the child unpickles, because the host cannot trust a process that has run a plan.
"""

import contextlib
import enum
import fcntl
import os
import pickle
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import attrs
import numpy as np

from fl_client.checkpoints.stored import SavedFile
from fl_client.common import mapping
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.files import reason
from fl_client.engines.interface import Engine
from fl_client.engines.options import RunOptions
from fl_client.plan.workspace import Workspace

_HEADER = struct.Struct("<BQQ")
_CHUNK = 1 << 18
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # a host may not be ignoring SIGPIPE
OUT_OF_MEMORY_EXIT_CODE = 86
ERRORS = (ComputationError, InvalidArgumentError)


class Kind(enum.IntEnum):
    START = enum.auto()
    """With a pickled `Start`. READY comes back."""
    READY = enum.auto()
    """The child waits for a session. The first time, with the names of its protections."""
    GRAPH = enum.auto()
    """With a pickled `SerializedGraph`."""
    OPEN_SESSION = enum.auto()
    """With a pickled `Opening`."""
    RUN = enum.auto()
    """With the pickled arguments of `Session.run`. Its results and the files written come back, then DONE.
    With None it ends the session."""
    OPEN = enum.auto()
    """With an iterator's number and a selector. It has no reply."""
    NEXT = enum.auto()
    """With an iterator's number and a count. That many examples come back, or fewer and then END or ERROR."""
    CLOSE = enum.auto()
    EXAMPLE = enum.auto()
    END = enum.auto()
    ERROR = enum.auto()
    """From the host, a store's, which it has recorded itself. From the child, with its position in `ERRORS`."""
    FILE = enum.auto()
    """With a size and a path. That many bytes of content follow."""
    OUTPUT = enum.auto()
    DONE = enum.auto()


@attrs.frozen
class Start:
    """What the child needs to load its libraries. Nothing in it comes from a plan."""

    engine: Engine
    options: RunOptions


@attrs.frozen
class Opening:
    """What is new in each session."""

    workspace: Workspace
    token: bytes
    """By which the graph will ask for its examples."""


class Message(NamedTuple):
    kind: int
    number: int
    content: bytes


class _Place(NamedTuple):
    """Where an array of a pickled object is: in one of the files that are sent, or else next in the stream."""

    file: int | None
    offset: int
    size: int


class Channel:
    """It reads without a buffer, which would lose the descriptors that come with a message."""

    def __init__(self, connection: socket.socket, most_bytes: int) -> None:
        self._connection, self._most_bytes = connection, most_bytes
        self._queued = bytearray()
        self.mapped_bytes = 0
        """The size of the files that have come as descriptors."""

    def send(self, kind: Kind, number: int = 0, content: bytes = b"") -> None:
        self.queue(kind, number, content)
        self.flush()

    def queue(self, kind: Kind, number: int = 0, content: bytes = b"") -> None:
        """Like `send`, but a small message may wait for the next, since waking the other side takes longest."""
        self._queued += _HEADER.pack(kind, number, len(content))
        self._queued += content
        if len(self._queued) >= _CHUNK:
            self.flush()

    def flush(self) -> None:
        self._connection.sendall(self._queued, _NO_SIGNAL)
        self._queued.clear()

    def receive(self) -> Message:
        """The next message. Raises ConnectionError if the other side is gone or talks nonsense."""
        kind, number, size = _HEADER.unpack(self._exactly(_HEADER.size))
        return Message(kind, number, self._exactly(size))

    def send_file(self, path: Path, file: SavedFile) -> None:
        self.send(Kind.FILE, len(file), bytes(path))
        self._write(*file.pieces)

    def receive_file(self, size: int) -> SavedFile:
        """What follows a FILE message. A large one goes to a nameless file, and is mapped from there."""
        if not mapping.MIN_MAPPED_BYTES <= size <= self._most_bytes:
            return SavedFile(self._exactly(size))
        with contextlib.ExitStack() as stack:
            with _holding_a_file():
                file = stack.enter_context(nameless_file())
            window = memoryview(bytearray(_CHUNK))
            for start in range(0, size, _CHUNK):
                self._read_into(chunk := window[: size - start])
                with _holding_a_file():
                    file.write(chunk)
            with _holding_a_file():
                file.flush()
                return SavedFile(mapping.map_file(file.fileno(), may_change=False))

    def send_object(self, kind: Kind, value: object) -> None:
        """Pickles without copying an array. Of a view of a mapped file, only the descriptor and the place are sent."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        views = [(view, mapping.file_of(view)) for view in map(pickle.PickleBuffer.raw, buffers)]
        files = list(dict.fromkeys(file for _, file in views if file is not None))
        places = [
            _Place(None, 0, len(view))
            if file is None
            else _Place(files.index(file), mapping.offset_in(file, view), len(view))
            for view, file in views
        ]
        self.send(kind, len(files), pickle.dumps((pickled, places)))
        for file in files:
            with _for_reading(file.descriptor) as descriptor:
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))
                self._connection.sendmsg([b"\0"], [rights], _NO_SIGNAL)
        self._write(*(view for view, file in views if file is None))

    def receive_object(self) -> Any:
        """For the child alone."""
        _, file_count, content = self.receive()
        pickled, places = pickle.loads(content)
        files = [self._receive_mapping() for _ in range(file_count)]
        buffers = []
        for file, offset, size in places:
            if file is None:
                buffers.append(np.empty(size, np.uint8).data)
                self._read_into(buffers[-1])
            else:
                buffers.append(files[file][offset : offset + size])
        return pickle.loads(pickled, buffers=buffers)

    def close(self) -> None:
        self._connection.close()

    def _receive_mapping(self) -> memoryview:
        _, (descriptor,), _, _ = socket.recv_fds(self._connection, 1, 1)
        view = mapping.map_file(descriptor, may_change=False)  # the host watches for changes
        os.close(descriptor)
        self.mapped_bytes += len(view)
        return view

    def _write(self, *pieces: mapping.Bytes) -> None:
        for window in mapping.windows(*pieces):
            self._connection.sendall(window, _NO_SIGNAL)

    def _exactly(self, size: int) -> bytes:
        if size > self._most_bytes:
            raise ConnectionError
        chunks = []
        while size:
            if not (chunk := self._connection.recv(min(size, _CHUNK))):
                raise ConnectionError
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def _read_into(self, view: memoryview) -> None:
        while view:
            if not (count := self._connection.recv_into(view)):
                raise ConnectionError
            view = view[count:]


@contextlib.contextmanager
def _for_reading(descriptor: int) -> Iterator[int]:
    """A download's descriptor is open for writing, which a sandbox would not take away from the child."""
    if sys.platform != "linux" or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        yield descriptor
        return
    with _holding_a_file():
        file = Path(f"/proc/self/fd/{descriptor}").open("rb")  # noqa: SIM115
    with file:
        yield file.fileno()


def nameless_file() -> IO[bytes]:
    """In memory where the system offers that, since what a graph writes is to stay off the disk."""
    return os.fdopen(os.memfd_create("fl-client"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


@contextlib.contextmanager
def _holding_a_file() -> Iterator[None]:
    """An OSError would be taken for the end of the other process."""
    try:
        yield
    except OSError as error:
        raise ComputationError(f"Cannot hold a file of the isolated computation: {reason(error)}.") from error
