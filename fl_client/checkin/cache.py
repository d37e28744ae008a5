"""Resources that the server allows a device to keep."""

import contextlib
import hashlib
import logging
import os
import struct
import time
from pathlib import Path

import attrs

from fl_client.checkpoints.encoding import masked_crc32c
from fl_client.common import mapping
from fl_client.common.files import atomic_writer, reason
from fl_client.common.limits import Limits
from fl_client.common.mapping import Bytes
from fl_client.plan.loading import Plan, load_plan

FOLDER = "cache"
SIZE_LIMIT_BYTES = 4 << 30
_MAGIC, _FIRST_MAGIC = b"fl-client cache 2\n", b"fl-client cache 1\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sI64s42x")
"""The format's name and version, a checksum, and a plan's hash. Its 128 bytes leave the content aligned."""
_FIRST_HEADER_SIZE = len(_FIRST_MAGIC) + 32
_LONGEST_SECONDS = 365 * 24 * 3600
_log = logging.getLogger(__name__)


@attrs.frozen
class Entry:
    content: Bytes
    plan_sha256: str = ""
    """If it is a plan, its hash. Computing that takes far longer than a checksum."""

    def plan(self, limits: Limits) -> Plan:
        return attrs.evolve(load_plan(self.content, limits=limits), known_sha256=self.plan_sha256)


@attrs.frozen
class ResourceCache:
    """A file for each, with a header and the content. Its mtime is its expiry."""

    folder: Path
    server: str
    """One server's ids mean nothing to another."""
    size_limit: int = SIZE_LIMIT_BYTES

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(repr((self.server, name)).encode()).hexdigest()

    def get(self, name: str, renew_for: float) -> Entry | None:
        """None for what is absent, expired or damaged. A large entry is mapped."""
        with contextlib.suppress(OSError), self._path(name).open("rb") as file:
            if (status := os.fstat(file.fileno())).st_mtime <= time.time():
                return None
            is_large = status.st_size >= mapping.MIN_MAPPED_BYTES
            if entry := _checked(mapping.map_file(file.fileno(), may_change=False) if is_large else file.read()):
                _expire_in(file.fileno(), renew_for)
                return entry
        return None

    def put(self, name: str, content: Bytes, keep_for: float, plan_sha256: str = "") -> None:
        if keep_for <= 0 or len(content) > self.size_limit:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.prune(room_for=len(content))
            with atomic_writer(self._path(name)) as file:
                file.writelines(mapping.windows(_header(content, plan_sha256.encode()), content))
                file.flush()
                _expire_in(file.fileno(), keep_for)  # before it has a name, or another round would prune it
        except OSError as error:
            _log.warning("Cannot write to the cache %s: %s. The round goes on without it.", self.folder, reason(error))

    def prune(self, room_for: int = 0) -> None:
        """Drops what has expired, and then what would expire first."""
        with contextlib.suppress(OSError):
            entries, size = [(path.stat(), path) for path in self.folder.glob("[0-9a-f]*")], room_for
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                if (size := size + status.st_size) > self.size_limit or status.st_mtime <= time.time():
                    path.unlink(missing_ok=True)


def erase(state_dir: Path) -> int:
    """Removes the cache's files and no others. Returns how many there were."""
    paths = list((state_dir / FOLDER).glob("[0-9a-f]" * 64))
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)


def _header(content: Bytes, plan_sha256: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, masked_crc32c(plan_sha256, content), plan_sha256)


def _checked(stored: Bytes) -> Entry | None:
    if stored[: len(_FIRST_MAGIC)] == _FIRST_MAGIC:
        content = stored[_FIRST_HEADER_SIZE:]
        is_whole = stored[len(_FIRST_MAGIC) : _FIRST_HEADER_SIZE].hex() == mapping.sha256(content)
        return Entry(content) if is_whole else None
    if len(stored) < _HEADER.size:
        return None
    content, plan_sha256 = stored[_HEADER.size :], _HEADER.unpack_from(stored)[2].rstrip(b"\0")
    return Entry(content, plan_sha256.decode()) if stored[: _HEADER.size] == _header(content, plan_sha256) else None


def _expire_in(file: Path | int, seconds: float) -> None:
    os.utime(file, (time.time(), time.time() + min(seconds, _LONGEST_SECONDS)))
