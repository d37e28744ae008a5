"""The files of one run: a private scratch folder, and the inputs that the host gave it.

The graph writes only to scratch. The runner publishes the result, and only after a success.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fl_client import checkpoints
from fl_client.errors import CheckpointError, KernelError
from fl_client.files import reason
from fl_client.tensors import Tensor


class Workspace:
    """Paths arrive as a graph computed them, and may come from examples: errors do not quote them."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._inputs: list[Path] = []
        self._checkpoints: dict[bytes, Mapping[str, Tensor]] = {}
        self._unwritten_input: Mapping[str, Tensor] | None = None
        self.input_checkpoint = scratch / "input.ckp"
        self.output_checkpoint = scratch / "update.ckp"
        self.output_directory = scratch / "output"

    @classmethod
    @contextlib.contextmanager
    def create(cls) -> Iterator["Workspace"]:
        with tempfile.TemporaryDirectory(prefix="fl-client-", ignore_cleanup_errors=True) as scratch:
            yield cls(Path(scratch).resolve())

    def allow_reading(self, path: Path) -> Path:
        self._inputs.append(path.resolve())
        return self._inputs[-1]

    def set_input_checkpoint(self, tensors: Mapping[str, Tensor]) -> None:
        """It stays in memory unless something needs it as a file."""
        self._checkpoints[bytes(self.input_checkpoint)] = self._unwritten_input = tensors

    def write_input_checkpoint(self) -> None:
        if self._unwritten_input is not None:
            self.input_checkpoint.write_bytes(checkpoints.encode(self._unwritten_input))
            self._unwritten_input = None

    def read_checkpoint(self, path: bytes) -> Mapping[str, Tensor]:
        if path in self._checkpoints:
            return self._checkpoints[path]
        try:
            tensors = checkpoints.decode(self.read(path), "the file")
        except CheckpointError as error:
            raise KernelError(str(error)) from None
        # A plan restores tensor by tensor, so the latest file is worth keeping.
        self._forget_checkpoints()
        self._checkpoints[path] = tensors
        return tensors

    def read(self, path: bytes) -> bytes:
        with self._open(path, "read") as file:
            return file.read_bytes()

    def write(self, path: bytes, content: bytes) -> None:
        with self._open(path, "write") as file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def append(self, path: bytes, content_at: Callable[[int], bytes]) -> None:
        """`content_at` gets the offset at which its result will start."""
        with self._open(path, "write") as file, file.open("ab") as stream:
            stream.write(content_at(stream.tell()))

    def delete_file(self, path: bytes) -> None:
        with self._open(path, "delete") as file, contextlib.suppress(OSError):
            file.unlink()

    def delete_directory(self, path: bytes, *, recursively: bool) -> None:
        with self._open(path, "delete") as directory, contextlib.suppress(OSError):
            if recursively:
                shutil.rmtree(directory)
            else:
                directory.rmdir()

    def _forget_checkpoints(self) -> None:
        kept = bytes(self.input_checkpoint)
        self._checkpoints = {path: tensors for path, tensors in self._checkpoints.items() if path == kept}

    @contextlib.contextmanager
    def _open(self, path: bytes, action: str) -> Iterator[Path]:
        target = Path(os.path.realpath(os.fsdecode(path)))
        in_scratch = self._scratch in target.parents
        if not (in_scratch or (action == "read" and any(map(target.is_relative_to, self._inputs)))):
            raise KernelError(f"a plan may not {action} files outside those of its run")
        try:
            if target == self.input_checkpoint:
                self.write_input_checkpoint()
            if action != "read":
                self._forget_checkpoints()
                if target == self.input_checkpoint:
                    self._checkpoints.clear()
            yield target
        except OSError as error:
            raise KernelError(f"cannot {action} the file: {reason(error)}") from None
