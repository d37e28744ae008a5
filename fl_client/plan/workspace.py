"""The files that a graph can reach: its own, which are held in memory, and the inputs that the host gave it.

Nothing that a graph writes touches the disk, so no run can leave a file behind, however it ends. The runner publishes
the result, and only after a success.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fl_client import checkpoints
from fl_client.checkpoints.stored import SavedFile
from fl_client.common.errors import CheckpointError, KernelError
from fl_client.common.files import reason
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor

ROOT = Path("/fl-client-run")
"""Where a graph believes its files to be."""
INPUT_CHECKPOINT, OUTPUT_CHECKPOINT, OUTPUT_DIRECTORY = ROOT / "input.ckp", ROOT / "update.ckp", ROOT / "output"
_LONGEST_PATH = 4096
_BYTES_PER_ENTRY = 256
"""What a file or folder counts for beside its content, so that their number is bounded too."""


class Workspace:
    """One run's files. Paths arrive as a graph computed them, and may come from examples: errors do not quote them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._files: dict[Path, SavedFile | Mapping[str, Tensor]] = {}
        """A file's content or, for a checkpoint that the host gave, its tensors."""
        self._folders = {ROOT, OUTPUT_DIRECTORY}
        self._written: dict[Path, int] = {}
        self._written_bytes = self._slice_bytes = 0
        self._last_decoded: dict[Path, Mapping[str, Tensor]] = {}
        self.inputs: list[Path] = []
        """The host's files and folders that the graph may read."""

    # For the host.

    def allow_reading(self, path: Path) -> Path:
        self.inputs.append(path.resolve())
        return self.inputs[-1]

    def put(self, path: Path, content: bytes | SavedFile | Mapping[str, Tensor]) -> Path:
        """Leaves a file for the graph to find. A checkpoint's tensors are encoded only if the graph asks for bytes."""
        self._remove(path)
        self._files[path] = SavedFile(content) if isinstance(content, bytes) else content
        return path

    def put_slice(self, content: bytes) -> Path:
        """Leaves a slice under a name of its own, since a graph may hold several paths at once."""
        self._slice_bytes += len(content) + _BYTES_PER_ENTRY
        self._limits.check("checkpoint_bytes", self._slice_bytes, "The sum of the plan's slices", CheckpointError)
        return self.put(ROOT / f"slice-{os.urandom(8).hex()}", content)

    def take(self, path: Path) -> SavedFile | None:
        """Removes a file, and returns its content if there was one."""
        content = self._content(path) if path in self._files else None
        self._remove(path)
        return content

    def written(self) -> Iterator[tuple[Path, SavedFile]]:
        """The files that the graph has written."""
        return ((path, self._content(path)) for path in sorted(self._written))

    # For the graph.

    def read(self, path: bytes, limit: str = "tensor_bytes") -> bytes:
        if (own := _normalized(path)) in self._files:
            content = self._content(own)
            self._limits.check(limit, len(content), "the file", KernelError)
            return bytes(content)
        if ROOT in own.parents:
            raise KernelError("cannot read the file: there is no such file")
        real = Path(os.path.realpath(os.fsdecode(path)))
        if not any(map(real.is_relative_to, self.inputs)):
            raise KernelError("a plan may not read files outside those of its run")
        try:
            return self._limits.read(real, limit, "the file", KernelError)
        except OSError as error:
            raise KernelError(f"cannot read the file: {reason(error)}") from None

    def read_checkpoint(self, path: bytes) -> Mapping[str, Tensor]:
        name = INPUT_CHECKPOINT if path == bytes(INPUT_CHECKPOINT) else _normalized(path)  # once for each tensor
        if isinstance(given := self._files.get(name), Mapping):
            return given
        if (tensors := self._last_decoded.get(name)) is None:  # a plan restores tensor by tensor
            try:
                tensors = checkpoints.decode(self.read(path, "checkpoint_bytes"), "the file")
            except CheckpointError as error:
                raise KernelError(str(error)) from None
            self._last_decoded = {name: tensors}
        return tensors

    def write(self, path: bytes, content: bytes | SavedFile) -> None:
        self._store(_own(path, "write"), SavedFile(content) if isinstance(content, bytes) else content)

    def append(self, path: bytes, content_at: Callable[[int], bytes]) -> None:
        """Adds to a file. `content_at` gets the offset at which its result will start."""
        name = _own(path, "write")
        file = self._content(name) if name in self._files else SavedFile()
        self._store(name, SavedFile(*file.pieces, content_at(len(file))))

    def delete_file(self, path: bytes) -> None:
        self._remove(_own(path, "delete"))

    def delete_directory(self, path: bytes, *, recursively: bool) -> None:
        folder = _own(path, "delete")
        inside = [name for name in self._files if folder in name.parents]
        if recursively or not inside:
            deleted = {name for name in self._folders if name.is_relative_to(folder)}
            self._folders -= deleted
            self._written_bytes -= _BYTES_PER_ENTRY * len(deleted - {OUTPUT_DIRECTORY})
            for name in inside:
                self._remove(name)

    def _content(self, path: Path) -> SavedFile:
        stored = self._files[path]
        return SavedFile(checkpoints.encode(stored)) if isinstance(stored, Mapping) else stored

    def _store(self, path: Path, file: SavedFile) -> None:
        if path in self._folders or any(parent in self._files for parent in path.parents):
            raise KernelError("cannot write the file: a file and a folder would have the same name")
        new_folders = set(path.parents) - self._folders - {ROOT.parent}
        size = len(file) + _BYTES_PER_ENTRY
        total = self._written_bytes - self._written.get(path, 0) + size + _BYTES_PER_ENTRY * len(new_folders)
        self._limits.check("output_bytes", total, "what the plan writes", KernelError)
        self._folders |= new_folders
        self._files[path], self._written[path], self._written_bytes = file, size, total
        self._last_decoded.pop(path, None)

    def _remove(self, path: Path) -> None:
        self._files.pop(path, None)
        self._last_decoded.pop(path, None)
        self._written_bytes -= self._written.pop(path, 0)


def _normalized(path: bytes) -> Path:
    if b"\0" in path or len(path) > _LONGEST_PATH:
        raise KernelError("the path is not one that a file can have")
    return Path(os.path.normpath(os.fsdecode(path)))


def _own(path: bytes, action: str) -> Path:
    if ROOT not in (name := _normalized(path)).parents:
        raise KernelError(f"a plan may not {action} files outside those of its run")
    return name
