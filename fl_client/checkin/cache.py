"""Resources that the server allows a device to keep."""

import contextlib
import hashlib
import logging
import os
import time
from pathlib import Path

import attrs

from fl_client.common.files import atomic_writer, reason

FOLDER = "cache"
SIZE_LIMIT_BYTES = 512 << 20
_MAGIC = b"fl-client cache 1\n"
_HEADER_SIZE = len(_MAGIC) + hashlib.sha256().digest_size
_LONGEST_SECONDS = 365 * 24 * 3600
_log = logging.getLogger(__name__)


@attrs.frozen
class ResourceCache:
    """A file for each: the format's name and version, the content's hash, the content. Its mtime is its expiry."""

    folder: Path
    server: str
    """One server's ids mean nothing to another."""
    size_limit: int = SIZE_LIMIT_BYTES

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(repr((self.server, name)).encode()).hexdigest()

    def get(self, name: str, renew_for: float) -> bytes | None:
        """None for what is absent, expired or damaged."""
        with contextlib.suppress(OSError), (path := self._path(name)).open("rb") as file:
            if path.stat().st_mtime > time.time() and file.read(_HEADER_SIZE) == _header(content := file.read()):
                _expire_in(path, renew_for)
                return content
        return None

    def put(self, name: str, content: bytes, keep_for: float) -> None:
        if keep_for <= 0 or len(content) > self.size_limit:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.prune(room_for=len(content))
            with atomic_writer(self._path(name)) as file:
                file.writelines([_header(content), content])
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


def _header(content: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(content).digest()


def _expire_in(file: Path | int, seconds: float) -> None:
    os.utime(file, (time.time(), time.time() + min(seconds, _LONGEST_SECONDS)))
